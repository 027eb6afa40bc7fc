"""Render the result of a run in each report format."""
