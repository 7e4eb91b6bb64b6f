"""Compare our examples with those that stock TFDS reads."""

import numpy as np


def plain(value):
    """TFDS's examples with ragged tensors and nested datasets as lists, which is how we give them."""
    import tensorflow as tf

    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return [plain(value[row]) for row in range(int(value.nrows()))]
    if isinstance(value, tf.Tensor):
        return value.numpy()
    if isinstance(value, bytes | np.ndarray | np.generic):
        return value
    return [plain(each) for each in value]


def stock_examples(folder, split="train", **options):
    """In stored order, which TFDS gives only when it interleaves no shards."""
    import tensorflow_datasets as tfds

    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    dataset = tfds.builder_from_directory(folder).as_dataset(split=split, read_config=in_order, **options)
    return [plain(example) for example in tfds.as_numpy(dataset)]


def assert_same(ours, theirs, jpeg=(), path=""):
    """Equal in type, dtype, shape and value. Fields in `jpeg` may differ as much as two JPEG decoders do."""
    assert type(ours) is type(theirs), path
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for name in theirs:
            assert_same(ours[name], theirs[name], jpeg, f"{path}/{name}".lstrip("/"))
    elif isinstance(theirs, list):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_same(our_item, their_item, jpeg, path)
    elif path in jpeg:
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), path
        assert np.abs(ours.astype(int) - theirs).mean() < 2, path
    else:
        np.testing.assert_array_equal(ours, theirs, path, strict=True)


def assert_batch_of(batch, values, path=""):
    """`batch` holds `values` by column: in a list, or stacked if they are numbers of one shape."""
    if isinstance(batch, dict):
        assert batch.keys() == values[0].keys(), path
        for name, column in batch.items():
            assert_batch_of(column, [value[name] for value in values], f"{path}/{name}")
        return
    numbers = all(isinstance(each, np.ndarray | np.generic) and each.dtype != object for each in values)
    alike = numbers and len({each.shape for each in values}) == 1
    assert_same(batch, np.stack(values) if alike and not isinstance(batch, list) else list(values), path=path)
