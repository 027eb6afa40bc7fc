"""The user's project: its config, its policy and its git repository."""
