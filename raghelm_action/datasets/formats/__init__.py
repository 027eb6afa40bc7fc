"""Readers that convert other tools' files into tables, for use as results or as a suite."""
