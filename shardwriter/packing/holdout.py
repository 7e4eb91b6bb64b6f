"""Moving a share of `train` to other splits, so that an example stays where it is as data is added."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import xxhash

from shardwriter.errors import UsageError
from shardwriter.writing.split_names import TRAIN, require_split_name


@dataclass(frozen=True)
class Holdout:
    shares: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, shares: Mapping[str, float]) -> "Holdout":
        for name, share in shares.items():
            if require_split_name(name) == TRAIN:
                raise UsageError("--holdout takes its examples from train. Name another split, such as validation.")
            if not isinstance(share, int | float) or not 0 < share < 1:
                raise UsageError(f"--holdout {name}={share}: the share must lie between 0 and 1, such as 0.1.")
        if sum(shares.values()) >= 1:
            raise UsageError("The --holdout shares leave nothing for train. Make their sum less than 1.")
        return cls(tuple(shares.items()))

    def origins(self, found: Collection[str]) -> dict[str, str]:
        """Return, for each split of the dataset, the split of the source that its examples come from."""
        for name, _ in self.shares:
            if name in found:
                raise UsageError(f"The source has a split {name} already. Give --holdout another name.")
            if TRAIN not in found:
                raise UsageError(f"--holdout takes its examples from train, but the source has {', '.join(found)}.")
        return {name: name for name in found} | {name: TRAIN for name, _ in self.shares}

    def divides(self, origin: str) -> bool:
        return origin == TRAIN and bool(self.shares)

    def split_of(self, origin: str, identity: str) -> str:
        """This must never change: a later release would move people's test examples into their training data."""
        if self.divides(origin):
            place = xxhash.xxh3_64_intdigest(identity.encode(errors="surrogatepass")) / 2**64
            for name, share in self.shares:
                if place < share:
                    return name
                place -= share
        return origin

    def require_examples(self, counts: Mapping[str, int]) -> None:
        if self.shares:
            for name in (TRAIN, *dict(self.shares)):
                if not counts[name]:
                    raise UsageError(f"--holdout leaves no example in {name}. Change the share, or add data.")
