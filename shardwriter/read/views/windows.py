"""One example for each step of an episode, with the steps around it."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwriter.codec.decode.batch import transpose_stored
from shardwriter.codec.decode.example import feature_getter, nested_decoder, stack
from shardwriter.codec.decode.media import decode_image_into
from shardwriter.codec.decode.message import parse_lists
from shardwriter.codec.decode.stored import Getter
from shardwriter.codec.schema import Feature, Group, Leaf, child_path, is_within, leaves, numpy_dtype, sequences
from shardwriter.errors import DamageError, UsageError
from shardwriter.read.examples import Example, ExampleReader, has_open_shape, is_in_steps
from shardwriter.read.measures import Field, shared_shape
from shardwriter.read.records import Fetched, Numbers, bytes_in, one_by_one
from shardwriter.read.views.kept_frames import KeptFrames
from shardwriter.read.views.view import Held, View, hold, nested

OUTSIDE = "_outside"
_FETCHED_AT_ONCE = 8  # Each is held twice for a moment: as it is stored, and parsed.
_Episode = dict[str, Any]  # By path. Frames are still the bytes of their files.


class _Compiled(NamedTuple):
    getters: dict[str, Getter]
    decoders: dict[str, Callable[..., Any]]  # For the fields that are decoded only where they are used.


class Windows(View):
    def __init__(self, records: ExampleReader, windows: Mapping[str, Any], decode: bool) -> None:
        self._offsets, self._decode = _parse(windows), decode
        self._steps = _steps_of(records.features, list(self._offsets))
        self._fields = {each[0]: each for each in leaves(records.features) if is_within(each[0], self._steps)}
        self._listed = {path: name for path in self._fields for name in self._offsets if is_within(path, name)}
        for name in self._offsets.keys() - self._listed.values():
            inner = any(is_within(path, name) for path in self._fields)
            problem = "overlaps another of them" if inner else f"is none of {', '.join(self._fields)}"
            raise UsageError(f"windows names {name!r}, which {problem}.")
        described = ", ".join(f"{name} {offsets.tolist()}" for name, offsets in self._offsets.items())
        super().__init__(records, min(self._fields.values(), key=_cost_to_count), False, f"windows of {described}")
        self.count, self.decompresses = int(self.starts[-1]), records.decompresses

    @property
    def identity(self) -> str:
        return f"each of {self._steps}"

    @functools.cached_property
    def open_shapes(self) -> dict[str, tuple[int, ...] | None]:
        shapes = {}
        for field in leaves(self.features):
            path, leaf, lengths = field
            is_step = path in self._fields
            if has_open_shape(leaf, lengths[is_step:], self._decode) and (
                is_step or not is_in_steps(self.features, path)
            ):
                shapes[path] = shared_shape(self.selection, field, of_steps=is_step)
        return shapes

    def layout_of(self, path: str) -> str:
        return f"windows of {len(self._offsets[self._listed[path]])}" if path in self._listed else "single steps"

    def first_examples(self) -> Numbers:
        return self.starts

    @functools.cached_property
    def _compiled(self) -> _Compiled:
        compiled = _Compiled({}, {})
        for path, leaf, lengths in self._fields.values():
            is_put_off = self._decode and leaf.encoding in ("file", "zlib")
            compiled.getters[path] = feature_getter(leaf, path, lengths, self._decode and not is_put_off)
            if is_put_off:
                compiled.decoders[path] = functools.partial(nested_decoder(leaf), len(lengths) - 1)
        for path, feature in _own_fields(self.features, "", self._steps).items():
            compiled.getters[path] = feature_getter(feature, path, (), self._decode)
        return compiled

    def _episodes_of(self, numbers: Numbers) -> Numbers:
        return self.starts.searchsorted(numbers, "right") - 1

    def load(self, numbers: Numbers, lanes: Numbers | None, held: Held) -> tuple[Any, int]:
        records, episodes = self._episodes_of(numbers), dict(held.values())
        missing = sorted(set(records.tolist()) - episodes.keys())
        size = 0
        for start in range(0, len(missing), _FETCHED_AT_ONCE):
            some = missing[start : start + _FETCHED_AT_ONCE]
            size += bytes_in(fetched := self.selection.fetch(np.array(some)))
            episodes.update(zip(some, map(self._parsed, some, one_by_one(fetched)), strict=True))
        hold(held, lanes, records, episodes)
        return [episodes[record] for record in records.tolist()], size

    def _parsed(self, record: int, fetched: Fetched) -> _Episode | DamageError:
        if isinstance(fetched, DamageError):
            return fetched
        try:
            lists = parse_lists(fetched)
            episode = {path: get(lists) for path, get in self._compiled.getters.items()}
            columns = (
                episode[path]["value"] if type(episode[path]) is dict else episode[path] for path in self._fields
            )
            if set(map(len, columns)) != {self.starts[record + 1] - self.starts[record]}:
                raise ValueError(f"the fields of {self._steps} differ in length")
        except MemoryError:
            raise
        except Exception as error:
            return DamageError(f"{self.selection.place(record)}: episode {record} doesn't decode ({error}).")
        return episode

    def _assemble(self, numbers: Numbers, loaded: list[Any], kept: KeptFrames) -> Example:
        for episode in loaded:
            if isinstance(episode, DamageError):
                raise episode
        records = self._episodes_of(numbers)
        steps, last = numbers - self.starts[records], (self.starts[records + 1] - self.starts[records] - 1)[:, None]
        wanted = {name: steps[:, None] + offsets for name, offsets in self._offsets.items()}
        rows = {name: each.clip(0, last) for name, each in wanted.items()}

        def of_steps(path: str, leaf: Leaf) -> Any:
            its_rows = rows[self._listed[path]] if path in self._listed else steps
            columns = [episode[path] for episode in loaded]
            if path not in self._compiled.decoders:
                return _gather_stored(columns, its_rows)
            if all(leaf.shape) and len(self._fields[path][2]) == 1:
                return self._gather_frames(leaf, path, columns, records, its_rows, kept)
            return self._gather_of_open_shape(leaf, path, columns, its_rows)

        by_path = {path: of_steps(path, leaf) for path, leaf, _ in self._fields.values()}
        for path, feature in _own_fields(self.features, "", self._steps).items():
            by_path[path] = transpose_stored(feature, [copy.deepcopy(episode[path]) for episode in loaded])
        return dict(nested(self.features, by_path)) | {OUTSIDE: {name: wanted[name] != rows[name] for name in rows}}

    def _gather_frames(
        self, leaf: Leaf, path: str, columns: list[Any], records: Numbers, rows: Numbers, kept: KeptFrames
    ) -> NDArray[Any]:
        """Decode a field of one shape into one array. `rows` has a step, or a row of steps, for each episode."""
        table, decode = rows.reshape(len(rows), -1), self._compiled.decoders[path]
        shape: Any = leaf.shape
        frames = np.empty((*table.shape, *shape), numpy_dtype(leaf.dtype))
        for window, column, record, steps in zip(frames, columns, records.tolist(), table.tolist(), strict=True):
            for at, step in enumerate(steps):
                key = id(self), path, record, step
                if (known := kept.take(key)) is not None:
                    window[at] = known
                    continue
                if leaf.kind == "image":
                    decode_image_into(column[step], window[at])
                else:
                    window[at] = decode(column[step])
                if len(steps) > 1:
                    kept.keep(key, window[at], uses=len(steps) - 1)
        return frames.reshape(*rows.shape, *shape)

    def _gather_of_open_shape(self, leaf: Leaf, path: str, columns: list[Any], rows: Numbers) -> list[Any]:
        decode, table = self._compiled.decoders[path], rows.reshape(len(rows), -1).tolist()

        def frame(column: Any, step: int) -> Any:
            return (
                decode(column["value"][step], column["shape"][step]) if type(column) is dict else decode(column[step])
            )

        decoded = [[frame(column, step) for step in steps] for column, steps in zip(columns, table, strict=True)]
        if rows.ndim == 1:
            return [each[0] for each in decoded]
        dtype = numpy_dtype(leaf.dtype)
        return [stack(each, dtype, leaf.shape) if isinstance(each[0], np.ndarray) else each for each in decoded]


def _gather_stored(columns: list[Any], rows: Numbers) -> list[Any]:
    """Copy out the steps of a field that needs no more decoding."""
    if all(isinstance(column, np.ndarray) for column in columns):
        return [*map(_copied, map(operator.getitem, columns, rows))]
    return [copy.deepcopy(_take(column, row)) for column, row in zip(columns, rows.tolist(), strict=True)]


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _take(column: Any, rows: int | list[int]) -> Any:
    if isinstance(rows, list):
        return [_take(column, row) for row in rows]
    return {name: each[rows] for name, each in column.items()} if type(column) is dict else column[rows]


def _parse(windows: Mapping[str, Any]) -> dict[str, Numbers]:
    try:
        offsets = {name: np.array(list(map(operator.index, each)), np.int64) for name, each in sorted(windows.items())}
        if all(len(each) and np.abs(each).max() < 2**40 for each in offsets.values()):
            return offsets
    except (AttributeError, TypeError, OverflowError):
        pass
    raise UsageError(f'windows is {windows!r}. Give each field its offsets, as in {{"steps/action": range(8)}}.')


def _steps_of(features: Feature, names: list[str]) -> str:
    """The sequence whose items are the examples."""
    found = dict(sequences(features))
    holders = [path for path in found if all(is_within(name, path) for name in names)]
    holders = [path for path in holders if names or found[path].as_steps]
    if len(holders) != 1:
        fields = [path for path, _, lengths in leaves(features) if lengths]
        raise UsageError(
            f"windows must name fields of one sequence of steps, and fields= must include them. "
            f"The fields in sequences are: {', '.join(fields) or 'none'}."
        )
    return holders[0]


def _own_fields(feature: Feature, path: str, steps: str) -> dict[str, Feature]:
    if not isinstance(feature, Group):
        return {} if path == steps else {path: feature}
    children = (_own_fields(child, child_path(path, name), steps) for name, child in feature.children.items())
    return {name: each for found in children for name, each in found.items()}


def _cost_to_count(field: Field) -> tuple[object, ...]:
    _, leaf, lengths = field
    return leaf.kind == "custom", None in leaf.shape, len(lengths), leaf.encoding != "none", leaf.dtype == "string"
