"""`raghelm init`: creates the files of a new project."""
