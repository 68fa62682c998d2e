"""Which columns, method and count to use, by cross-validation."""
