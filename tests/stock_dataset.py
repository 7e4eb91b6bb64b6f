"""Small datasets that stock TFDS builds, as sources for others."""

from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from shardwriter.compat.tfds_builders import stay_offline
from tests.harness import records

F = tfds.features


def build_stock(folder, features, splits, file_format="tfrecord", shards=3, **info):
    class Stock(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features), **info)

        def _split_generators(self, dl_manager):
            return {name: self._generate_examples(examples) for name, examples in splits.items()}

        def _generate_examples(self, examples):
            yield from enumerate(examples)

    stay_offline()
    builder = Stock(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    )
    return Path(builder.data_dir)


def pets(folder, names=("cat", "dog"), ids=range(12), **settings):
    """Each example's labels follow from its id: see `name_of`."""
    features = {
        "id": np.int64,
        "image": F.Image(shape=(80, 80, 3), encoding_format="png"),
        "image/name": F.Text(),
        "label": F.ClassLabel(names=names),
        "good": np.bool_,
        "weights": F.Tensor(shape=(None, None), dtype=np.float32, encoding="zlib"),
        "about": {"note": F.Text(), "age": np.uint8},
        "objects": F.Sequence({"label": F.ClassLabel(names=names), "box": F.BBoxFeature()}),
        "nested": F.Sequence(F.Sequence(F.ClassLabel(names=names))),
        "steps": F.Dataset({"reward": np.float32}),
    }

    def example(n):
        name = name_of(n, names)
        return {
            "id": n,
            "image": np.random.default_rng(n).integers(0, 255, (80, 80, 3), np.uint8),
            "image/name": f"{n}.png",
            "label": name,
            "good": n % 2 == 0,
            "weights": np.full((2, 1 + n % 3), np.nan if n == 1 else n, np.float32),
            "about": {"note": "" if n % 2 else "fine", "age": n % 200},
            "objects": [{"label": name, "box": F.BBox(0.0, 0.0, 0.5, 1.0)}] * (n % 3),
            "nested": [[name, -1], []],
            "steps": [{"reward": n}, {"reward": 0.5}],
        }

    splits = {"train": list(map(example, ids)), "test": [example(1000 + n) for n in ids[:4]]}
    return build_stock(folder, features, splits, supervised_keys=("image", "label"), citation="@misc{pets}", **settings)


def name_of(number, names):
    return names[number % len(names)]


def stored_fields(source, split="train"):
    """From a folder, or from what `packed` or `write` gave. Equal if and only if the stored values are."""
    import tensorflow as tf

    if isinstance(source, Path):
        found = records(source, split)
    else:
        found = [tf.train.Example.FromString(record).features.feature for record in source.records[split]]
    return [{name: values.SerializeToString() for name, values in record.items()} for record in found]
