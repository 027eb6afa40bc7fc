"""The `raghelm bisect` workflow."""
