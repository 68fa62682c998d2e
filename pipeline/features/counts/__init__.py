"""Choosing and fitting the counts of ids and of pairs of columns."""
