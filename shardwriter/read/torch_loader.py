"""The DataLoader behind `shardwriter.loader`, which counts epochs and batches itself."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from shardwriter.compat import accelerate
from shardwriter.read.epochs import Batches, Stream
from shardwriter.read.positions import Progress
from shardwriter.read.prefetch import keep_freed_memory
from shardwriter.read.tensors import as_tensors, recent_buffers


def new_loader(stream: Stream, **options: Any) -> "Loader":
    if options.get("collate_fn"):
        return Loader(stream, batch_size=stream._layout.batch_size, **options)
    _ = stream._feed.varying  # Found here, and not by each worker.
    return Loader(Batches(stream, as_tensors), batch_size=None, **options | {"collate_fn": _unchanged})


class Loader(DataLoader):  # type: ignore[misc]
    def __init__(self, dataset: Stream | Batches, **options: Any) -> None:
        super().__init__(dataset, **options)
        self._stream = dataset._stream if isinstance(dataset, Batches) else dataset
        self._peeked_at: int | None = None
        self._accelerator: Any = None
        self._stream._is_divider_known = True
        self.sampler.set_epoch = functools.partial(_catch_up, self._stream)  # Where Lightning announces an epoch.

    @property
    def epoch(self) -> int:
        """The epoch being read, or after a finished pass the next one."""
        return self._stream.epoch

    def set_epoch(self, epoch: int) -> None:
        self._stream.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the job stands after the batches that were handed out. The same on all ranks, and fit for JSON."""
        return self._stream.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Ranks, workers and batch size may all have changed."""
        self._stream.restore(state)

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a restore: trainers subtract those that they have had."""
        return self._stream._schedule().steps(0)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that it starts no earlier than the first batch: Lightning sets the epoch after `iter`.
        stream, schedule = self._stream, self._stream._schedule()
        self._leave_unfinished_pass()
        stream._leave_finished_epoch()
        progress = Progress(stream.epoch, stream._next_start(0), schedule, counted_by_loader=True)
        stream._check_place()
        stream._check_remainder(schedule, progress.start)
        keep_freed_memory()
        try:
            with self._counting_metrics(progress):
                for step, batch in enumerate(self._start_workers(), 1):
                    progress.taken += schedule.batch_size
                    stream._progress, self.end_of_dataloader = progress, step == schedule.steps(progress.start)
                    yield self._on_device(batch)
        finally:
            recent_buffers.clear()
            if progress.taken == schedule.batch_size:  # After one look, the real pass still has its restored start.
                stream._shared.set_passes(None, 0)
        if stream._pass_epoch == progress.epoch:
            stream.set_epoch(progress.epoch + 1)

    def _start_workers(self) -> Iterator[Any]:
        """Start the loader's workers.

        Their copies of the stream must not move on: they may finish a pass that the trainer has broken off.
        """
        self._stream._has_outer_count = True
        try:
            batches: Iterator[Any] = super().__iter__()
            return batches
        finally:
            self._stream._has_outer_count = False

    def __getattr__(self, name: str) -> Any:
        """Tells `accelerator.prepare` to leave this loader as it is, and takes over its device and checkpoints."""
        if name != accelerate.PREPARED_MARK:
            raise AttributeError(f"'Loader' object has no attribute {name!r}")
        for accelerator in accelerate.callers("Accelerator"):
            self._accelerator = accelerator
            self.use_stateful_dataloader = accelerator.use_stateful_dataloader
        return True

    def _leave_unfinished_pass(self) -> None:
        """A broken-off pass counts as an epoch. A look at the first batch doesn't: only one rank may take it."""
        stream, last = self._stream, self._stream._progress
        if last and last.counted_by_loader:
            is_look = last.taken == last.schedule.batch_size and last.schedule.steps(last.start) > 1
            if is_look and self._peeked_at != last.epoch:
                self._peeked_at = last.epoch
                stream._move(last.epoch, last.start)
            else:
                stream.set_epoch(last.epoch + 1)

    def _counting_metrics(self, progress: Progress) -> contextlib.AbstractContextManager[None]:
        schedule = progress.schedule
        if self._accelerator is None or schedule.remainder != "pad":
            return contextlib.nullcontext()
        return accelerate.counting_metrics(
            self._accelerator, self, (schedule.count - progress.start) % schedule.step_size
        )

    def _on_device(self, batch: Any) -> Any:
        if self._accelerator is None or not self._accelerator.device_placement:
            return batch
        from accelerate.utils import send_to_device

        return send_to_device(batch, self._accelerator.device)


def _catch_up(stream: Stream, epoch: int) -> None:
    """Move the stream to an epoch, but only forwards: Lightning Fabric counts from 0 again in a resumed job."""
    if epoch > stream._pass_epoch:
        stream.set_epoch(epoch)


def _unchanged(batch: Any) -> Any:
    return batch
