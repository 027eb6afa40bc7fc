"""The command-line interface: parses arguments and returns exit codes."""
