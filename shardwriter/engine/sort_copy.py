"""Carrying out the plan of phase 2: copy each range to its place, delete its buckets, and seal each complete file."""

import collections
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardwriter.engine import sort_plan as planning
from shardwriter.engine.checkpoints import StageJournal
from shardwriter.engine.context import BuildContext, ProgressTracker
from shardwriter.engine.standing_shards import Standing
from shardwriter.errors import DamageError
from shardwriter.format.index import index_name
from shardwriter.runtime.executor import Executor, Job, Lost, run_all
from shardwriter.sort import seal, shards
from shardwriter.sort.buckets import bucket_path
from shardwriter.sort.merge import MEMORY_FOR_EACH_RECORD
from shardwriter.sort.range_files import FileReaders, RangeOnDisk
from shardwriter.sort.ranges import Buckets
from shardwriter.units import MIB

_COPY_BYTES = 8 * MIB


class Copying:
    def __init__(
        self,
        context: BuildContext,
        split: str,
        stage: StageJournal,
        buckets: Buckets,
        plan: planning.Plan,
        names: list[str],
        executor: Executor,
        standing: dict[int, Standing],
    ) -> None:
        self._context = context
        self._stage = stage
        self._buckets = buckets
        self._plan = plan
        self._executor = executor
        self._converts = context.builder.info.file_format.value != "tfrecord"
        folder = stage.folder if self._converts else context.store.staged
        paths = [folder / name for name in names]
        # Which shards stand was settled when the files were made, since no range has been written to those.
        noted = (
            [*stage.noted("standing")][-1] if stage.consumed else {n: it.sha256 for n, it in standing.items()}.items()
        )
        self._standing = {names[number]: sha256 for number, sha256 in noted}
        if any(number not in standing or standing[number].sha256 != sha256 for number, sha256 in noted):
            raise DamageError("a shard that was to be kept from the last build has changed")
        unwritten = frozenset(folder / name for name in self._standing)
        self._layout = shards.Layout(paths, folder / index_name(split), plan.shard_records, plan.shard_bytes, unwritten)
        self._unwritten = {name: plan.shard_bytes[n + 1] - plan.shard_bytes[n] for n, name in enumerate(names)}
        self._sizes = {name: self._unwritten.pop(name) for name in self._standing}
        self._spans: dict[str, list[shards.Span]] = collections.defaultdict(list)
        self._seals: dict[str, seal.Seal] = {}
        # Each range's number in the plan, its place for `_readers`, and itself.
        self._to_copy: collections.deque[tuple[int, int, RangeOnDisk]] = collections.deque()
        self._to_seal: collections.deque[str] = collections.deque()
        self._to_delete: collections.deque[tuple[list[Path], int]] = collections.deque()  # with their range's size
        self._to_hand_over: collections.deque[str] = collections.deque()
        self._readers = FileReaders()
        self._in_flight = 0
        self._progress = ProgressTracker(context, f"{split}: sorting")
        beyond_buckets = max(0, buckets.bytes - buckets.stored) + 2 * planning.bytes_in_flight(buckets)
        is_elsewhere = stage.folder.stat().st_dev != context.store.staged.stat().st_dev
        context.bytes_to_come = min(buckets.bytes, buckets.bytes if is_elsewhere else beyond_buckets)

    def run(
        self, indexed: tuple[list[RangeOnDisk], FileReaders] | None, on_consumed: Callable[[], None]
    ) -> dict[str, seal.Seal]:
        """Copy all ranges into the shards. `indexed` holds all the ranges, if the plan was made just now."""
        stage, plan = self._stage, self._plan
        if not stage.consumed:
            for path in (*self._layout.shards, self._layout.index):
                path.unlink(missing_ok=True)  # It may be a link to a published file.
            stage.note("created", list(map(dataclasses.astuple, shards.create_files(self._layout))))
            numbers = {path.name: number for number, path in enumerate(self._layout.shards)}
            stage.note("standing", [(numbers[name], sha256) for name, sha256 in self._standing.items()])
            stage.consume()
        on_consumed()
        self._restore_seals()
        self._to_seal += [name for name, size in self._unwritten.items() if not size and name not in self._seals]
        copied = dict(stage.noted("copied"))
        for spans in [*stage.noted("created"), *copied.values()]:
            self._book([shards.Span(*span) for span in spans])
        for number in copied:
            self._count(number)
        left = [number for number in range(len(plan.bounds)) if number not in copied]
        if not indexed:
            left = [number for number in left if self._size_of(number)]
            indexed = planning.index_ranges(self._buckets, [plan.bounds[number] for number in left], self._executor)
        ranges, self._readers = indexed
        for place, (number, source) in enumerate(zip(left, ranges, strict=True)):
            if self._size_of(number):
                self._to_copy.append((number, place, source))
            else:
                self._release(place, source, 0)
        self._executor.run(self._next_job, self._take)
        if missing := self._unwritten.keys() - self._seals.keys():
            raise DamageError(f"the journal lacks a part of {min(missing)}")
        if not self._converts:
            index = self._layout.index
            self._seals[index.name] = seal.seal(index, self._spans[index.name])
        for name, sha256 in self._standing.items():
            self._seals[name] = seal.Seal(shards.Span(name, 0, self._sizes[name], 0), sha256)
            self._carry_over(name)
        self._progress.show(finished=True)
        return self._seals

    def _restore_seals(self) -> None:
        store = self._context.store
        self._seals = {span[0]: seal.Seal(shards.Span(*span), sha256) for span, sha256 in self._stage.noted("sealed")}
        for name in filter(self._is_published, self._seals):
            self._carry_over(name)
        holds = self._context.holds_shards
        unsent = [name for name, each in self._seals.items() if holds or not store.holds(name, each.sha256)]
        local = [self._seals[name].whole for name in unsent if not self._is_published(name)]
        jobs = (planning.call_job(shards.is_intact, store.staged, span, doing="checking a shard") for span in local)
        for span, is_intact in zip(local, run_all(self._executor, jobs), strict=True):
            if not is_intact:
                raise DamageError(f"{store.staged / span.file} is damaged")
            if not holds:
                store.hand_over(span.file)

    def _is_published(self, name: str) -> bool:
        """Whether the object store has this shard already, so that it need not be sent."""
        context = self._context
        return (
            context.store.place.remote
            and not context.holds_shards
            and self._seals[name].sha256 in context.published_files
        )

    def _carry_over(self, name: str) -> None:
        store, sha256 = self._context.store, self._seals[name].sha256
        if not store.holds(name, sha256):
            store.carry_over(name, store.place / self._context.published_files[sha256], sha256)

    def _size_of(self, number: int) -> int:
        return self._plan.size_of(number)[1]

    def _next_job(self) -> Job | None:
        plan = self._plan
        self._commit()
        if self._to_delete:  # This can take as long as the copy did, so it is no work for the build process.
            paths, size = self._to_delete.popleft()
            return planning.call_job(shards.delete_files, paths, doing="deleting buckets", note=size)
        if self._to_seal:
            name = self._to_seal.popleft()
            target, spans = self._context.store.staged / name, self._spans[name]
            call: tuple[Any, ...] = seal.seal, target, spans
            if self._converts:
                file_format = self._context.builder.info.file_format.value
                call = seal.seal_converted, self._stage.folder / name, spans, target, file_format
            return planning.call_job(*call, doing=f"sealing {name}", memory=_COPY_BYTES)
        room = planning.bytes_in_flight(self._buckets) * planning.SLACK - self._in_flight
        if not self._to_copy or (self._in_flight and self._size_of(self._to_copy[0][0]) > room):
            return None
        number, _, source = note = self._to_copy.popleft()
        records, size = plan.size_of(number)
        self._in_flight += size
        buffer = min(self._executor.buffer_bytes, _COPY_BYTES)
        first = plan.range_records[number]
        place = self._layout.around(first, first + records), first, plan.range_bytes[number]
        memory = records * MEMORY_FOR_EACH_RECORD + 2 * buffer + size // records
        call = shards.copy_range, source, *place, buffer, not self._converts
        return planning.call_job(*call, doing=planning.SORTING, memory=memory, note=note)

    def _take(self, job: Job, result: Lost | seal.Seal | list[shards.Span] | None) -> None:
        if isinstance(result, Lost):
            raise result.error
        if isinstance(result, seal.Seal):
            self._take_seal(result)
        elif result is None:
            self._in_flight -= job.note
        else:
            number, place, source = job.note
            self._stage.note("copied", [number, list(map(dataclasses.astuple, result))])
            for span in result:
                if span.sha256:
                    self._take_seal(seal.Seal(span, span.sha256))
            self._release(place, source, self._size_of(number))
            self._book(result)
            self._count(number)

    def _take_seal(self, sealed: seal.Seal) -> None:
        name = sealed.whole.file
        self._stage.note("sealed", dataclasses.astuple(sealed))
        self._seals[name] = sealed
        self._to_hand_over.append(name)

    def _commit(self) -> None:
        """One sync covers all the results since the last. Only then may what they replace be deleted."""
        self._stage.sync_notes()
        while self._to_hand_over:
            name = self._to_hand_over.popleft()
            (self._stage.folder / name).unlink(missing_ok=True)
            if self._is_published(name):
                self._carry_over(name)
            elif not self._context.holds_shards:
                self._context.store.hand_over(name)

    def _release(self, place: int, source: RangeOnDisk, size: int) -> None:
        """A range counts as in flight until the files that only it needed are gone."""
        paths = [bucket_path(source.folder, file) for file in self._readers.release(place)]
        paths += [source.folder / source.entries.name] if source.entries else []
        if paths:
            self._to_delete.append((paths, size))
        else:
            self._in_flight -= size

    def _book(self, spans: list[shards.Span]) -> None:
        for span in spans:
            self._spans[span.file].append(span)
            if span.file in self._unwritten:
                self._unwritten[span.file] -= span.size
                if not self._unwritten[span.file] and span.file not in self._seals:
                    self._to_seal.append(span.file)

    def _count(self, number: int) -> None:
        records, size = self._plan.size_of(number)
        self._progress.add(records, size, (self._progress.bytes + size) / self._plan.range_bytes[-1])
