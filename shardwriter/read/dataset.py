"""Random access to the examples of a split."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsIndex, overload

import numpy as np

from shardwriter.codec.decode.batch import finished, map_columns, with_varying
from shardwriter.read.examples import Example, OnError
from shardwriter.read.features import StoredFeatures, stored_features
from shardwriter.read.locate import PathArgument, find_dataset
from shardwriter.read.views.opening import Reader, open_reader, varying_fields
from shardwriter.storage.cache import cache_at


def open_dataset(
    path: PathArgument,
    *,
    split: str = "train",
    data_dir: PathArgument | None = None,
    fields: Sequence[str] | None = None,
    decode: bool = True,
    on_error: OnError = "raise",
    cache_dir: PathArgument | None = None,
    cache_size: int | str | None = None,
    build: str | None = None,
    windows: Mapping[str, Iterable[int]] | None = None,
    blocks: Mapping[str, int] | None = None,
) -> "Dataset":
    """Open a split, or a slice of one, for `len`, indexing and iteration. Examples are dicts of NumPy values.

    path: a dataset's folder, its s3:// or gs:// address, or a name[/config][:version] in `data_dir`.
    fields: the only fields to read, such as ["image", "objects/label"].
    decode: False leaves images, audio files and packed tensors as the bytes that are stored.
    on_error: "substitute" gives a sound example for a damaged one, and marks it with `_substituted`.
    cache_dir, cache_size: where data from a bucket is kept, and how much. By default ~/.cache/shardwriter and "10G".
    build: the id of the build to read, which may be one that `--keep` has kept. By default the present one.
    windows: one example for each step of an episode, with these fields at these offsets: {"steps/action": range(8)}.
    blocks: one example for each run of so many values of a field, cut across the stored examples: {"tokens": 2048}.
    """
    folder = find_dataset(path, data_dir, cache_at(cache_dir, cache_size), build)
    return Dataset(open_reader(folder, split, fields, decode, on_error, windows, blocks))


class Dataset:
    """What `shardwriter.open` returns. It is a PyTorch map-style dataset and a Grain source as it stands."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    @property
    def path(self) -> Path | str:
        """The version folder, or its address in a bucket."""
        return self._reader.selection.folder.path

    @property
    def build(self) -> str | None:
        """The id of the build that is read. None for a dataset from stock TFDS."""
        return self._reader.build

    @property
    def features(self) -> StoredFeatures:
        """The features of the opened fields, by name. `write` takes them, or some of them, as `features=`."""
        return stored_features(self._reader.selection.folder, self._reader.features)

    @property
    def label_names(self) -> dict[str, list[str]]:
        """The class names of each field that has them."""
        return self._reader.label_names()

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it changes with the data, and with nothing else.
        build = self.build or self._reader.selection.fingerprint()
        return f"<shardwriter dataset {self._reader.description}, {len(self)} examples, build {build}>"

    def __len__(self) -> int:
        return self._reader.count

    @overload
    def __getitem__(self, index: SupportsIndex) -> Example: ...
    @overload
    def __getitem__(self, index: slice | Iterable[SupportsIndex]) -> list[Example]: ...
    def __getitem__(self, index: Any) -> Example | list[Example]:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        if isinstance(index, str):
            raise TypeError(f"A dataset is indexed by number. To read one field, open it with fields=[{index!r}].")
        if isinstance(index, Iterable) and getattr(index, "ndim", None) != 0:
            return self.__getitems__(index)
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Example]:
        """A batch in one call. PyTorch's DataLoader looks for this name."""
        return self._reader.examples(np.array(list(map(self._number, indices)), np.int64))

    def batch(self, indices: slice | Iterable[SupportsIndex]) -> Example:
        """These examples by column: one array for each field, or a list where its values are bytes or vary in shape."""
        indices = range(len(self))[indices] if isinstance(indices, slice) else indices
        numbers = np.array(list(map(self._number, indices)), np.int64)
        batch = with_varying(self._reader.read_batch(numbers), varying_fields(self._reader))
        return dict(map_columns(finished, batch))

    def __iter__(self) -> Iterator[Example]:
        return self._reader.all_examples()

    def _number(self, index: SupportsIndex) -> int:
        if isinstance(index, bool | np.bool_):
            raise TypeError("A dataset is indexed by number, not by a mask. Pass numpy.flatnonzero(mask).")
        number, count = operator.index(index), self._reader.count
        if not -count <= number < count:
            raise IndexError(f"There is no example {number} among {count}.")
        return number % count
