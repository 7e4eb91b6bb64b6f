"""A saved position: a small dict, fit for JSON, that says where a job stands in which order of which build."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardwriter.errors import BuildGoneError, UsageError
from shardwriter.read.feed import Feed, MixedFeed
from shardwriter.read.schedule import Schedule
from shardwriter.read.source import whole_number

_VERSION = 1
_OPTIONAL = {"build", "progress"}  # The first release saved neither.
LAST_EPOCH = 2**63 - 1


@dataclass
class Progress:
    """How far one process has come in a pass."""

    epoch: int
    start: int
    schedule: Schedule
    worker: int = 0
    workers: int = 1
    taken: int = 0  # Examples.
    counted_by_loader: bool = False  # `shardwriter.loader` counts for all of its workers.

    @property
    def layout(self) -> dict[str, int]:
        """All that must be the same for `taken` to mean the same examples."""
        return {
            "worker": self.worker,
            "num_workers": self.workers,
            "batch_size": self.schedule.batch_size,
            "world_size": self.schedule.world_size,
        }

    def save(self, feed: Feed) -> dict[str, Any]:
        """A plain position where one can say it. Otherwise it is the pass's start, with this worker's progress."""
        batches, spare = divmod(self.taken, self.schedule.batch_size)
        if spare and self.taken == self.schedule.examples(self.start, self.worker, self.workers):  # A short batch.
            batches, spare = batches + 1, 0
        if self.workers == 1 and not spare:
            return save_position(feed, self.epoch, min(self.start + batches * self.schedule.stride, feed.count))
        return save_position(feed, self.epoch, self.start) | {
            "progress": {"taken": batches * self.schedule.batch_size + spare, **self.layout}
        }


def save_position(feed: Feed, epoch: int, start: int) -> dict[str, Any]:
    build = feed.builds if isinstance(feed, MixedFeed) else feed.builds[0]
    return {"version": _VERSION, "epoch": epoch, "start": start, "build": build, **feed.identity}


def load_position(feed: Feed, position: Any) -> tuple[Feed, int, int]:
    """The feed on the position's own build, the epoch and the start."""
    if isinstance(position, Mapping) and position.get("version", _VERSION) != _VERSION:
        raise UsageError(f"The position has version {position['version']}. Upgrade shardwriter to restore it.")
    keys = {"version", "epoch", "start", *feed.identity}
    if not isinstance(position, Mapping) or position.keys() - _OPTIONAL != keys:
        raise UsageError(
            f"{position!r} is not a position of this stream. Pass what its position() or state_dict() returned."
        )
    builds = position.get("build")
    builds = builds if isinstance(builds, list) else [builds] * len(feed.sources)
    try:
        feed = feed if builds == feed.builds else feed.on_builds(builds)
    except BuildGoneError as error:
        # A rebuild that left these very shards as they were is no reason to stop.
        if any(position[name] != value for name, value in feed.identity.items() if name.endswith("dataset")):
            raise BuildGoneError(f"The position was saved on another build. {error}") from None
    for name, value in feed.identity.items():
        if position[name] != value:
            change = (
                "on another build or split"
                if name.endswith("dataset")
                else f"with {name} {position[name]}, not {value}"
            )
            raise UsageError(
                f"The position was saved {change}, "
                "so its examples came in another order. Undo the change, or start an epoch with set_epoch()."
            )
    epoch = whole_number("epoch", position["epoch"], 0, LAST_EPOCH)
    return feed, epoch, whole_number("start", position["start"], 0, feed.count)


def check_layout(saved: Mapping[str, int], progress: Progress) -> int:
    """The examples that the saved pass had taken, if this one is laid out in the same way."""
    for name, value in progress.layout.items():
        if saved[name] != value:
            raise UsageError(
                f"The state was saved within a batch or in a loader's worker, with {name} {saved[name]}, and now it is "
                f"{value}. Undo the change. The state of shardwriter.loader(stream) allows such changes."
            )
    return saved["taken"]
