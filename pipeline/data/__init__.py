"""Parquet logs as they really are, turned into one canonical kind of table."""
