"""Exact statistics of a dataset's fields."""
