"""Knowledge bases: document ingestion and passage retrieval."""
