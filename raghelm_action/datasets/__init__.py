"""Readers for suites and recorded results in the supported file formats."""
