"""Model clients for chat and embeddings, with budget tracking and a reply cache."""
