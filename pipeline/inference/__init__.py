"""Scores from an exported model: in one process, and over whole logs."""
