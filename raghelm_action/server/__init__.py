"""`raghelm serve`: the metrics API, the badge and the dashboard."""
