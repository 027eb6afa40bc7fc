"""`raghelm action`: the gate as a step of a GitHub Actions job."""
