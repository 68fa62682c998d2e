"""Training state in files: checkpoints, restoring them, and the export."""
