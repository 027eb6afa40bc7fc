"""Workflows for versioned applications: components, registry, promotion and invocation."""
