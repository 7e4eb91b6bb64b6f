"""Rows in the shapes that real builders yield, with one config for each. A few are made up, and then repeated."""

import itertools
import random

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets import features

_DISTINCT_ROWS = 512
_WORDS = ["the", "robot", "puts", "a", "cup", "on", "shelf", "naïve", "while", "turning", "slowly", "1987"]
_CLASSES = [f"class{number}" for number in range(80)]


def words(draw, count):
    return " ".join(draw.choices(_WORDS, k=count))


def floats(draw, count, dtype=np.float32):
    return np.array([draw.random() for _ in range(count)], dtype)


def questions(draw):
    answers = draw.randint(1, 3)
    return {
        "context": words(draw, 120),
        "question": words(draw, 10),
        "answers": {"text": [words(draw, 3)] * answers, "start": [draw.randrange(600)] * answers},
    }


def objects(draw):
    box = features.BBox(0.1, 0.2, draw.uniform(0.3, 1), draw.uniform(0.3, 1))
    one = {"box": box, "label": draw.choice(_CLASSES), "area": draw.randrange(10**5), "is_crowd": False}
    return {"file": words(draw, 2), "objects": [one] * draw.randrange(15)}


def steps(draw):
    def step(number):
        return {"state": floats(draw, 17), "action": floats(draw, 6), "reward": draw.random(), "is_last": number == 49}

    return {"steps": list(map(step, range(50)))}


def columns(prefix, count, value):
    return {f"{prefix}{number}": value() for number in range(count)}


STEP = {
    "state": features.Tensor(shape=(17,), dtype=np.float32),
    "action": features.Tensor(shape=(6,), dtype=np.float32),
    "reward": np.float32,
    "is_last": np.bool_,
}
OBJECT = {
    "box": features.BBoxFeature(),
    "label": features.ClassLabel(names=_CLASSES),
    "area": np.int64,
    "is_crowd": np.bool_,
}
ANSWER = {"text": features.Text(), "start": np.int32}

# For each shape: its count of rows, its features, and a function that makes a row.
SHAPES = {
    "questions": (
        300_000,
        {"context": features.Text(), "question": features.Text(), "answers": features.Sequence(ANSWER)},
        questions,
    ),
    "translations": (
        500_000,
        {"pair": features.Translation(["de", "en"])},
        lambda draw: {"pair": {"de": words(draw, 25), "en": words(draw, 25)}},
    ),
    "sentences": (
        100_000,
        {"tokens": features.Sequence(features.Sequence(features.Text()))},
        lambda draw: {"tokens": [words(draw, 12).split() for _ in range(8)]},
    ),
    "objects": (200_000, {"file": features.Text(), "objects": features.Sequence(OBJECT)}, objects),
    "steps": (20_000, {"steps": features.Dataset(STEP)}, steps),
    "token_lists": (
        100_000,
        {"tokens": features.Sequence(np.int32)},
        lambda draw: {"tokens": draw.choices(range(50_000), k=draw.randrange(1024))},
    ),
    "embeddings": (
        100_000,
        {"id": np.int64, "vector": features.Tensor(shape=(768,), dtype=np.float32)},
        lambda draw: {"id": np.int64(draw.randrange(10**9)), "vector": floats(draw, 768)},
    ),
    "numpy_scalars": (
        200_000,
        columns("count", 13, lambda: np.int32) | columns("measure", 26, lambda: np.float32),
        lambda draw: (
            columns("count", 13, lambda: np.int32(draw.randrange(1000)))
            | columns("measure", 26, lambda: np.float32(draw.random()))
        ),
    ),
    "numbers_as_text": (
        200_000,
        columns("count", 8, lambda: np.int32) | columns("measure", 20, lambda: np.float64),
        lambda draw: (
            columns("count", 8, lambda: str(draw.randrange(1000))) | columns("measure", 20, lambda: str(draw.random()))
        ),
    ),
    "missing_values": (
        300_000,
        columns("count", 12, lambda: features.Scalar(np.int64, optional=True)),
        lambda draw: columns("count", 12, lambda: draw.choice([None, draw.randrange(1000)])),
    ),
    "ragged_tensors": (
        100_000,
        {
            "points": features.Tensor(shape=(None, 3), dtype=np.float32),
            "names": features.Tensor(shape=(None,), dtype=np.str_),
        },
        lambda draw: {"points": floats(draw, 3 * draw.randint(1, 60)).reshape(-1, 3), "names": words(draw, 9).split()},
    ),
}


def rows_of(shape):
    count, _, make_row = SHAPES[shape]
    draw = random.Random(0)
    return itertools.islice(itertools.cycle([make_row(draw) for _ in range(_DISTINCT_ROWS)]), count)


class RowShapes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=name) for name in SHAPES)

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=features.FeaturesDict(SHAPES[self.builder_config.name][1]))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield from enumerate(rows_of(self.builder_config.name))
