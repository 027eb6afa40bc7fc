"""The `raghelm run` workflow, from loading the config to writing the bundle."""
