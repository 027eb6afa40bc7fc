"""Target implementations: one module for each kind of system under test."""
