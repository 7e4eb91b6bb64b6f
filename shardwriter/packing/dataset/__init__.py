"""Stored records as a source: whole datasets, and loose TFRecord files."""
