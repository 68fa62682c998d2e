"""A partition in words and figures."""
