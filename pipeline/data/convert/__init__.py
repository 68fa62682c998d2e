"""Any table, however it stores its values, as the canonical table."""
