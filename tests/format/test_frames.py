"""Checking frames in bulk, against TensorFlow's own framing and against checking them one by one."""

import random

import numpy as np
import pytest

from shardwriter.format import frames

pytestmark = pytest.mark.usefixtures("either_path")


def framed(records):
    sizes = np.array([len(record) + frames.OVERHEAD for record in records])
    ends = np.cumsum(sizes)
    return bytearray().join(frames.frame_parts(records)), ends - sizes, ends


def test_frames_from_tensorflow_pass(tmp_path):
    import tensorflow as tf

    records = [random.Random(size).randbytes(size) for size in [*range(300), *range(3000, 13_000, 97)]]
    with tf.io.TFRecordWriter(str(tmp_path / "shard")) as writer:
        for record in records:
            writer.write(record)
    _, starts, ends = framed(records)
    assert not len(frames.damaged_frames((tmp_path / "shard").read_bytes(), starts, ends))


def test_every_flipped_bit_is_laid_to_its_frame():
    buffer, starts, ends = framed([bytes([number]) * (number % 3) for number in range(70)])
    for bit in range(8 * len(buffer)):
        buffer[bit // 8] ^= 1 << bit % 8
        assert frames.damaged_frames(buffer, starts, ends).tolist() == [ends.searchsorted(bit // 8, "right")]
        buffer[bit // 8] ^= 1 << bit % 8


@pytest.mark.parametrize("seed", range(40))
def test_the_damaged_frames_are_those_that_fail_alone(seed):
    rng = random.Random(seed)
    least = rng.choice([0, 100, 2000])
    records = [rng.randbytes(least + rng.randrange(rng.choice([1, 20]))) for _ in range(rng.choice([3, 64, 400]))]
    buffer, starts, ends = framed(records)
    for _ in range(rng.choice([0, 1, 3])):
        first, second = rng.choices(ends.tolist(), k=2)
        if rng.random() < 0.5:
            buffer[first - 4 : first], buffer[second - 4 : second] = (
                buffer[second - 4 : second],
                buffer[first - 4 : first],
            )
        else:
            size = rng.randint(1, min(first, 200))
            buffer[first - size : first] = bytes(size)
    some = slice(rng.randrange(2), None, rng.choice([1, 1, 2]))
    starts, ends = starts[some], ends[some]
    alone = [frames.unframe(bytes(buffer[start:end])) is None for start, end in zip(starts, ends, strict=True)]
    assert frames.damaged_frames(buffer, starts, ends).tolist() == np.flatnonzero(alone).tolist()
