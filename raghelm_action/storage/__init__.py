"""The database that holds evidence and applications: its engine, transactions and migrations."""
