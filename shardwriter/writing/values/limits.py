"""What `write` and `pack` refuse to go past."""

from shardwriter.units import MIB

ROW_BYTES = 64 * MIB
NESTING = 20  # TFDS can't read back a feature description that is much deeper.
FIELDS = 10_000
PIXELS = 250_000_000
TENSOR_BYTES = 2000 * MIB  # A record holds less than 2 GiB.
