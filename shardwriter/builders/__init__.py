"""TFDS builders: finding one, setting it up, and opening its splits."""
