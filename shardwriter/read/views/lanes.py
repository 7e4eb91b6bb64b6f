"""An order for examples that lie many to a record: each record is read once, and neighbours come from different ones.

The records are shuffled, and so are the examples within each. That list is cut into lanes of equal length, and the
positions of the epoch go to the lanes in turn. A reader holds one record for each lane. Saved positions rest on this.
"""

import functools
from dataclasses import dataclass

import numpy as np

from shardwriter.codec.slices import starts_of
from shardwriter.read.order import Order, permute, scramble
from shardwriter.read.records import Numbers
from shardwriter.units import MIB

_HELD_BYTES = 256 * MIB
_MIN_LANES, _MAX_LANES = 16, 4096


def lane_count(records: int, size: int, wanted: int | None) -> int | None:
    """Return the number of lanes, or None if there are so few records that a reader holds them all.

    With a power of two, readers whose batches together are no larger than it never share a lane, and so a record.
    """
    lanes = wanted or 1 << (min(max(_HELD_BYTES * records // max(size, 1), _MIN_LANES), _MAX_LANES).bit_length() - 1)
    # A record that lies across the end of a lane is read twice. This keeps those to at most half.
    return lanes if records > 2 * lanes else None


@dataclass(frozen=True, eq=False)
class Lanes:
    order: Order  # For its seed, its epoch and the count.
    firsts: Numbers  # The first example of each record that has any, and then the count.
    count: int

    @functools.cached_property
    def _records(self) -> tuple[Numbers, Numbers]:
        """The records in this epoch's order, and where each starts in it."""
        numbers = np.arange(len(self.firsts) - 1)
        records = permute(numbers, len(numbers), self.order.keys("records", numbers))
        return records, starts_of(np.diff(self.firsts)[records])

    def numbers(self, positions: Numbers) -> Numbers:
        (shortest, longer), (turns, lanes) = divmod(self.order.count, self.count), np.divmod(positions, self.count)
        places = lanes * shortest + np.minimum(lanes, longer) + turns
        records, starts = self._records
        slots = starts.searchsorted(places, "right") - 1
        keys = scramble(self.order.keys("within", slots) + slots.astype(np.uint64))
        numbers: Numbers = self.firsts[records[slots]] + permute(
            places - starts[slots], starts[slots + 1] - starts[slots], keys
        )
        return numbers
