"""The transfer metric: domains whose gradients differ."""
