"""Benchmarks that are too slow or too variable to be tests. Each prints a Markdown table."""
