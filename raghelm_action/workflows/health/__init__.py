"""`raghelm cases`: finds the cases of a suite that need maintenance, with no call."""
