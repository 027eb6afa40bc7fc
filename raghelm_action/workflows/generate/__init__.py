"""`raghelm generate`: generates cases from documents."""
