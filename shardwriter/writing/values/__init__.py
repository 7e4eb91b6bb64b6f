"""From plain Python values to TFDS features: what kind a value is, and how each kind is stored."""
