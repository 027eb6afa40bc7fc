"""Calls out of this process: HTTP, child processes, retries, rate limiting and secret masking."""
