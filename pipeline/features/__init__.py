"""From canonical rows to the arrays that a model takes."""
