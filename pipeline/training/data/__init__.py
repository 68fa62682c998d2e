"""From chunks of the log to each worker's batches."""
