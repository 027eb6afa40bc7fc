"""`raghelm generate --safety`: derives safety cases from a suite, with no model."""
