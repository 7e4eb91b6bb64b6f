"""Epochs for distributed training: equal ranks, a repeatable order, and a position that can be saved."""

import contextlib
import copy
import dataclasses
import functools
import multiprocessing.context
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from shardwriter.codec.decode.batch import finished, map_columns
from shardwriter.compat import accelerate
from shardwriter.errors import UsageError
from shardwriter.read import launcher
from shardwriter.read.feed import Feed, Share
from shardwriter.read.positions import LAST_EPOCH, Progress, check_layout, load_position, save_position
from shardwriter.read.schedule import Layout, Schedule
from shardwriter.read.shared import Counters, SharedState
from shardwriter.read.source import whole_number


class Stream(launcher.TorchIterable):
    """What `shardwriter.stream` and `shardwriter.mix` return. A pass runs from its start to the end of its epoch.

    After a finished pass, a shuffled one goes on to the next epoch. The epoch and start may be set between passes, and
    reach persistent workers too.
    """

    def __init__(self, feed: Feed, layout: Layout) -> None:
        self._opened, self._layout, self._shared = feed, layout, SharedState(feed.builds)
        self._progress: Progress | None = None  # Of this process's latest pass since the stream was moved.
        self._loaded: Mapping[str, int] | None = None  # A loaded state's progress, for the next pass to skip.
        self._moved_by_user = False
        self._is_exhausted = False  # Whether this process has read a pass to its very end.
        self._has_outer_count = False  # In a worker of our own loader, which counts the epochs itself.
        self._is_divider_known = False  # Whether the process that hands the batches out has shown who divides them.
        self._find_place()
        self._check_size(self._own_schedule())

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is spawned sees neither this process's group nor its stack."""
        self._find_place()
        is_for_worker = multiprocessing.context.get_spawning_popen() is not None and not launcher.in_loader_worker()
        if is_for_worker:
            self._check_place()
        return vars(self) | {"_is_divider_known": self._is_divider_known or is_for_worker}

    def __repr__(self) -> str:
        place = f"rank {self._own_schedule().rank}, epoch {self.epoch}"
        return f"<shardwriter stream {self._feed.description}, build {self.build}, {place}>"

    def __len__(self) -> int:
        """The examples that the next pass gives this rank: the same on every rank."""
        schedule, taken = self._schedule(), self._loaded["taken"] if self._loaded else 0
        return max(0, schedule.examples(0 if self._is_finished else self._next_start(0)) - taken)

    def __iter__(self) -> Iterator[Any]:
        progress, share = self._begin_pass()
        return self._counted(self._feed.examples(share), progress, 1)

    def batches(self) -> "Batches":
        """The same examples in batches of `batch_size`, decoded by column, which is much faster for small records."""
        return Batches(self, finished)

    @property
    def epoch(self) -> int:
        """The one being read, or the next once this process has read a pass to its end."""
        return self._pass_epoch + (self._is_exhausted and self._is_finished)

    @property
    def _pass_epoch(self) -> int:
        """Return the epoch of the latest pass, which a loader's workers finish some batches before the trainer does."""
        return int(self._shared.memory.epoch)

    @property
    def _is_finished(self) -> bool:
        return bool(self._shared.memory.next_epoch > self._shared.memory.epoch)

    @property
    def build(self) -> Any:
        """The id of the build that is read, or None for a dataset from stock TFDS. A mix has a list of them."""
        return save_position(self._feed, 0, 0)["build"]

    @property
    def label_names(self) -> dict[str, list[str]]:
        """The class names of each field that has them. A mix has those on which its sources agree."""
        first, *others = (source.reader.label_names() for source in self._feed.sources)
        return {path: names for path, names in first.items() if all(each.get(path) == names for each in others)}

    def counters(self) -> Counters:
        """Where the time has gone: reading, decoding or the transform."""
        return self._shared.counters()

    def set_epoch(self, epoch: int) -> None:
        """Go to the beginning of another epoch. Naming the present one keeps a restored start."""
        epoch, loader = whole_number("epoch", epoch, 0, LAST_EPOCH), accelerate.loader_starting_a_pass()
        self._find_place()
        if loader is not None and self._moved_by_user:  # Accelerate's count doesn't know of a resumed job's epoch.
            epoch = self._pass_epoch
            accelerate.set_pass_count(loader, epoch)
        if epoch != self._pass_epoch:
            self._move(epoch, 0)
        self._shared.forget_finished(_own_row())
        self._progress, self._shared.memory.read_by_workers, self._moved_by_user = None, False, loader is None

    def set_start_iter(self, batches: int) -> None:
        """Start the present epoch after its first `batches` batches on each rank."""
        self._move(self.epoch, self._after("batches", batches, 0))

    def position(self, *, batches_taken: int) -> dict[str, Any]:
        """Where the job stands once each rank has taken this many batches from the present pass. Fit for JSON.

        The caller counts, because a DataLoader reads ahead of what has been trained on.
        """
        start = self._after("batches_taken", batches_taken, self._shared.memory.start)
        return save_position(self._feed, self._pass_epoch, start)

    def restore(self, position: Mapping[str, Any]) -> None:
        """Continue from a saved position, on its build. Ranks, loader workers and batch size may all have changed."""
        self._move(*self._open_position(position))
        self._loaded = position.get("progress")

    def state_dict(self) -> dict[str, Any]:
        """Where this process's latest pass stands. `StatefulDataLoader` asks each of its workers for this."""
        memory, progress = self._shared.memory, self._progress
        if memory.read_by_workers and not launcher.in_loader_worker() and not (progress and progress.counted_by_loader):
            raise UsageError(
                "The stream is read in a DataLoader's workers, so this process can't know how far they have come. Use "
                "loader = shardwriter.loader(stream, num_workers=...) and loader.state_dict(), or count the batches "
                "and call stream.position(batches_taken=...)."
            )
        if progress:
            return progress.save(self._feed)
        return save_position(self._feed, self._pass_epoch, memory.start) | (
            {"progress": self._loaded} if self._loaded else {}
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next pass continue from `state_dict()`."""
        (epoch, start), (worker, _) = self._open_position(state), launcher.loader_worker()
        # StatefulDataLoader loads only as a pass begins. If the state is of a finished epoch and the user has since set
        # the next one, that must stand. A worker's state may be some batches old, and can't show that it finished.
        is_over = launcher.in_loader_worker() or not self._schedule().steps(start)
        if is_over and epoch + 1 == self._pass_epoch and self._shared.passes(worker) <= 0:
            self._shared.set_passes(worker, -1)  # That loader begins two passes, and drops the first.
            return
        self._move(epoch, start, once=True)
        self._loaded = state.get("progress")

    @property
    def _feed(self) -> Feed:
        if self._shared.builds != self._opened.builds:  # Another process has restored a position.
            self._opened = self._opened.on_builds(self._shared.builds)
        return self._opened

    def _open_position(self, position: Mapping[str, Any]) -> tuple[int, int]:
        self._find_place()
        self._opened, epoch, start = load_position(self._feed, position)
        self._shared.builds = self._opened.builds
        return epoch, start

    def _move(self, epoch: int, start: int, *, once: bool = False) -> None:
        memory = self._shared.memory
        memory.epoch, memory.start, memory.start_once, memory.read_by_workers = epoch, start, once, False
        self._shared.set_passes(_own_row(), 0)
        self._shared.forget_finished(_own_row())
        self._progress, self._loaded, self._moved_by_user = None, None, True

    def _next_start(self, worker: int) -> int:
        memory = self._shared.memory
        return 0 if memory.start_once and self._shared.passes(worker) > 0 else int(memory.start)

    def _after(self, name: str, batches: int, start: int) -> int:
        schedule = self._schedule()
        batches = whole_number(name, batches, 0, schedule.steps(start))
        return min(start + batches * schedule.step_size, schedule.count)

    def _leave_finished_epoch(self) -> None:
        """Each of a loader's workers may do this, in any order, and all come to the same epoch."""
        memory = self._shared.memory
        if self._is_finished:
            memory.start, memory.epoch = 0, memory.next_epoch

    def _begin_pass(self) -> tuple[Progress, Share]:
        (worker, workers), schedule, shared = launcher.loader_worker(), self._schedule(), self._shared
        self._check_place()
        self._leave_finished_epoch()
        progress = Progress(self._pass_epoch, self._next_start(worker), schedule, worker, workers)
        progress.taken = check_layout(self._loaded, progress) if self._loaded else 0
        self._check_remainder(schedule, progress.start)
        shared.memory.start, shared.memory.read_by_workers = progress.start, launcher.in_loader_worker()
        shared.set_passes(worker, shared.passes(worker) + 1)
        self._progress, self._loaded, self._moved_by_user, self._is_exhausted = progress, None, False, False
        positions = functools.partial(schedule.positions, progress.start, worker, workers, progress.taken)
        pad, readers = schedule.remainder == "pad", workers * schedule.world_size
        has_padding = pad and not schedule.is_even(progress.start)
        return progress, Share(
            progress.epoch, positions, schedule.batch_size, pad, has_padding, readers, shared.row(worker)
        )

    def _counted(self, items: Generator[Any, None, None], progress: Progress, examples_each: int) -> Iterator[Any]:
        """A pass is finished with its last item, since a trainer that knows the length asks for no more."""
        total = progress.schedule.examples(progress.start, progress.worker, progress.workers)
        with contextlib.closing(items):
            if progress.taken >= total:
                self._finish(progress)
            for item in items:
                progress.taken += examples_each
                if progress.taken >= total:
                    self._finish(progress)
                yield item
        self._is_exhausted = True

    def _finish(self, progress: Progress) -> None:
        if self._has_outer_count or self._moved_by_user or self._shared.passes(progress.worker) <= 0:
            return
        if self._feed.shuffled and progress.epoch == self._pass_epoch:
            self._shared.note_finished(progress.epoch, progress.worker, progress.workers)

    def _own_schedule(self) -> Schedule:
        layout = self._layout
        remainder = layout.remainder or ("drop" if self._feed.shuffled else "keep")
        return Schedule(self._feed.count, layout.batch_size, *layout.place or (0, 1), remainder)

    def _schedule(self) -> Schedule:
        self._find_place()
        schedule, memory = self._own_schedule(), self._shared.memory
        if self._layout.told_by == "variables":
            launcher.check_variables(schedule.world_size)
        if memory.outer_batch_size:
            schedule = Schedule(
                schedule.count, memory.outer_batch_size, 0, memory.outer_ranks, schedule.remainder, True
            )
        self._check_size(schedule)
        return schedule

    def _find_place(self) -> None:
        """Find this process's rank and the world size.

        Asked again at each use, since a trainer may start its processes after the stream is made.
        """
        if (layout := self._layout).told_by == "variables":
            in_group = launcher.place_in_group()
            place = in_group or launcher.place_in_variables() or layout.place
            self._layout = dataclasses.replace(
                layout, place=place, told_by="a process group" if in_group else "variables"
            )
            if place and place != layout.place and place[1] > 1 and not launcher.in_loader_worker():
                self._shared = copy.copy(self._shared)  # Ranks that one process started would share their epoch.
        if outer := accelerate.outer_layout(self._layout.batch_size, (self._layout.place or (0, 1))[1]):
            self._shared.memory.outer_batch_size, self._shared.memory.outer_ranks = outer

    def _check_place(self) -> None:
        if self._layout.told_by != "the user" and (self._layout.place or (0, 1))[1] > 1:
            launcher.check_ranks_divide_data(self._is_divider_known or bool(self._shared.memory.outer_batch_size))

    def _check_remainder(self, schedule: Schedule, start: int) -> None:
        if schedule.is_even(start) or schedule.remainder == "drop":
            return
        uneven = f"{schedule.count - start} examples don't fill whole steps of {schedule.step_size}"
        if schedule.every_rank:
            raise UsageError(
                f"{uneven}, and Accelerate would count the padding as examples. "
                "Prepare shardwriter.loader(stream) with "
                'remainder="pad", give Trainer shardwriter.open(...) to evaluate on, or pass remainder="drop".'
            )
        if schedule.remainder == "keep" and schedule.world_size > 1:
            raise UsageError(
                f'{uneven} on {schedule.world_size} ranks. Pass remainder="pad" to get them all, with repeats that are '
                'marked by _padding, or remainder="drop" to leave the last ones out.'
            )

    def _check_size(self, schedule: Schedule) -> None:
        if schedule.steps(0) == 0:
            splits = ", ".join(source.arguments.split for source in self._feed.sources)
            raise UsageError(
                f"{schedule.count} examples of {splits} don't fill {schedule.world_size} x {schedule.batch_size}, "
                'one batch a rank. Use a smaller batch_size, or remainder="pad".'
            )


class Batches(launcher.TorchIterable):
    """What `stream.batches()` returns: a view, which shares the stream's epoch and position."""

    def __init__(self, stream: Stream, finish: Callable[[Any], Any]) -> None:
        self._stream, self._finish = stream, finish

    def __len__(self) -> int:
        return -(-len(self._stream) // self._stream._schedule().batch_size)

    def __iter__(self) -> Iterator[Any]:
        progress, share = self._stream._begin_pass()
        if progress.taken % share.batch_size:
            raise UsageError("The state was saved within a batch. Finish its epoch one example at a time.")
        batches = self._stream._counted(self._stream._feed.batches(share), progress, share.batch_size)
        return (map_columns(self._finish, batch) for batch in batches)

    def set_epoch(self, epoch: int) -> None:
        self._stream.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._stream.load_state_dict(state)


def _own_row() -> int | None:
    """A loader's worker speaks only for itself, and any other process for all of them."""
    return launcher.loader_worker()[0] if launcher.in_loader_worker() else None
