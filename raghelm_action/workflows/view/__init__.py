"""`raghelm view` and `raghelm labels import`: reading answers in a browser, and applying the marks."""
