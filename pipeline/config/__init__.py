"""The job and its file."""
