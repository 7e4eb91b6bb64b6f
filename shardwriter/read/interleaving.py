"""Which source each position of a mix draws from, as a pure function.

Positions count on through the epochs. Before any position, the number of draws from each source follows from the
weights by arithmetic alone. Within a block of positions, the draws that fall to it are shuffled.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from shardwriter.read.order import scramble
from shardwriter.read.records import Numbers, equal_runs

_BLOCK = 1024  # Saved positions rest on this number.


@dataclass(frozen=True)
class Interleaving:
    weights: tuple[int, ...]
    count: int  # Of an epoch.
    seed: int

    def drawn_before(self, epoch: int, position: int = 0) -> list[int]:
        """Each source takes its share of what the earlier ones left, so the counts add up and never go down."""
        left, weight_left, counts = epoch * self.count + position, sum(self.weights), []
        for weight in self.weights:
            counts.append(left * weight // weight_left if weight else 0)
            left, weight_left = left - counts[-1], weight_left - weight
        return counts

    def draws(self, epoch: int, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Return, for each position, its source, and how many draws from that source came before it in this epoch."""
        sources, draws = np.empty_like(positions), np.empty_like(positions)
        blocks, within = np.divmod(positions, _BLOCK)
        for run in equal_runs(blocks):
            sources[run], draws[run] = self._block(epoch, int(blocks[run.start]))[:, within[run]]
        return sources, draws

    def _block(self, epoch: int, block: int) -> Numbers:
        start, stop = block * _BLOCK, min((block + 1) * _BLOCK, self.count)
        at_epoch, at_start, at_stop = (np.array(self.drawn_before(epoch, each), object) for each in (0, start, stop))
        counts, earlier = (at_stop - at_start).astype(np.int64), (at_start - at_epoch).astype(np.int64)
        key = int.from_bytes(hashlib.sha256(f"mix {self.seed} {epoch} {block}".encode()).digest()[:8], "big")
        places = np.arange(stop - start)
        in_turn = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
        sources = in_turn[scramble(places.astype(np.uint64) + np.uint64(key)).argsort()]
        draws = np.empty_like(places)
        draws[sources.argsort(kind="stable")] = places + (earlier - np.cumsum(counts) + counts)[in_turn]
        return np.stack([sources, draws])
