"""Grading during a run, and calibration of a judge against human labels."""
