"""Listing and reading parquet files."""
