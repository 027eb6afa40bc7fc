"""Scores and their aggregates. Pure: no disk, network, clock or environment."""
