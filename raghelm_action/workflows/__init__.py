"""The use cases. This is the only layer that combines the component packages."""
