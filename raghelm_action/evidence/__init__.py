"""Evidence bundles on disk, and the private text that is stored next to them."""
