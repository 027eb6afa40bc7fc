"""GitHub integration: runner files and workflow commands, the event payload, and the REST API."""
