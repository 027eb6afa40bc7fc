"""The page of `raghelm view`. It contains user text, so unlike the other reports it must not be published."""
