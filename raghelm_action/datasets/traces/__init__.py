"""Readers for production traces: OTLP JSON, and Langfuse and LangSmith exports."""
