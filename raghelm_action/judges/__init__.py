"""Graders for metrics that have no formula: the LLM judge, the offline judge,
similarity and custom scorers.
"""
