"""Read documents and split them into passages."""
