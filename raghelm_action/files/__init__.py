"""Reading users' files: path resolution, size limits, line numbers and errors with hints."""
