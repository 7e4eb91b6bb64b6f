"""`shardwriter.write`: a dataset from a function and its inputs."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shardwriter.preparation.supervisor import supervise
from shardwriter.result import Result
from shardwriter.writing.options import own_dataset_options

Place = str | os.PathLike[str]


def write(
    fn: Callable[..., Any],
    inputs: Iterable[Any] | Mapping[str, Iterable[Any]],
    *,
    name: str,
    features: Any = None,
    key: str | None = None,
    shuffle: bool = True,
    jpeg_quality: int | None = None,
    if_changed: bool = False,
    if_missing: bool = False,
    watch: Place | Iterable[Place] | None = None,
    batch_size: int | None = None,
    setup: Callable[[], Any] | None = None,
    **options: Any,
) -> Result:
    """Call `fn` on each input, on all cores, and store what it gives as a dataset that `tfds.load(name)` reads.

    Args:
        fn: Returns a dict, yields several, or returns None to drop the input. It may be called again for an input.
        inputs: A sequence or any iterable, for the split `train`, or a dict of them by split.
        name: Such as `my_data` or `my_data:2.0.0`.
        features: TFDS features. By default they are inferred and printed.
        key: A field with a unique value, which then decides the shuffled order in place of the input's position.
            With `ignore_duplicates=True`, of the examples that share a value only the first is kept.
        shuffle: False keeps the order of the inputs.
        jpeg_quality: Store colour images and uint8 arrays of shape ([frames,] height, width, 3) as JPEG.
        if_changed: Run only the inputs that have changed. This declares that a record depends only on the code, its
            input with the files that this names, `watch`, and the files that Python is seen to open.
        if_missing: Do nothing if the dataset is there.
        watch: Files and folders that `fn` reads in ways that can't be seen. An empty list says that there are none.
        batch_size: Give `fn` a list of this many inputs at a time. It returns a list of dicts, or yields them.
        setup: Called once in each worker, to load a model or a tokenizer. `fn` gets the result as a second argument.
        options: As for `prepare`, such as `data_dir`, `workers`, `memory` and `skip_bad`.

    If the records come out as they are stored, the dataset is left untouched, and the status is `unchanged`.
    """
    from shardwriter.writing.calls import Function
    from shardwriter.writing.factory import FunctionFactory
    from shardwriter.writing.inputs import gather_inputs

    parsed = own_dataset_options(options, if_changed=if_changed, if_missing=if_missing, watch=watch)
    factory = FunctionFactory(
        Function(fn, setup, batch_size), name, features, key, shuffle, jpeg_quality, parsed.ignore_duplicates
    )
    with contextlib.ExitStack() as stack:
        factory.inputs = gather_inputs(inputs, parsed, stack)
        return supervise(factory, parsed)
