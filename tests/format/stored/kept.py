"""The builder of the datasets stored beside it."""

import numpy as np
import tensorflow_datasets as tfds


class Kept(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "number": np.int64,
            "image": tfds.features.Image(shape=(2, 2, 1)),
            "label": tfds.features.ClassLabel(names=["even", "odd"]),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(range(-1, 6)), "test": self._generate_examples(range(6, 8))}

    def _generate_examples(self, numbers):
        for number in numbers:
            image = np.full((2, 2, 1), number % 256, np.uint8)
            yield number, {"number": number, "image": image, "label": number % 2 if number >= 0 else "neither"}
