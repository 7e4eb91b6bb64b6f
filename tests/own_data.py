"""TensorFlow judges every result. `written` and `packed` build with the real engine, and decode the shards."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

import shardwriter
from shardwriter.compat import frameworks
from shardwriter.events import Message
from shardwriter.preparation.display import Display
from shardwriter.runtime import forking
from tests.stock_dataset import pets


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda self: None)


def as_python(value):
    """Text is decoded where it can be, and ragged tensors become lists."""
    if isinstance(value, dict):
        return {name: as_python(member) for name, member in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return [as_python(row) for row in value]
    if isinstance(value, tf.Tensor):
        value = value.numpy()
    if isinstance(value, bytes):
        return value.decode() if value.decode(errors="replace").encode() == value else value
    return [as_python(each) for each in value] if isinstance(value, np.ndarray) and value.dtype == object else value


@pytest.fixture
def load():
    def load(result, split="train", **settings):
        name = result.name.removesuffix(":1.0.0")
        config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = tfds.load(name, split=split, data_dir=result.data_dir, download=False, read_config=config, **settings)
        return list(map(as_python, dataset))

    return load


@dataclass
class Decoded:
    features: object
    records: dict
    warnings: list
    printed: str
    skipped: list

    def split(self, name):
        records = tf.data.Dataset.from_tensor_slices(tf.constant(self.records[name], tf.string))
        return list(map(as_python, records.map(self.features.deserialize_example)))

    @property
    def rows(self):
        return self.split("train")

    def column(self, name, split="train"):
        return [np.asarray(row[name]).tolist() for row in self.split(split)]

    def stored(self, name, split="train"):
        examples = map(tf.train.Example.FromString, self.records[split])
        return [list(each.features.feature[name].bytes_list.value) for each in examples]


def _built_by(entry, tmp_path_factory):
    def call(*arguments, uses_array_record=False, **settings):
        folder, messages, show = tmp_path_factory.mktemp("built"), [], Display.show

        def note(display, event):
            if isinstance(event, Message):
                messages.append(event.text)
            show(display, event)

        with pytest.MonkeyPatch.context() as patch:
            # These builds run no TensorFlow, so they may be forks of this process, which saves a second a case.
            patch.setattr(frameworks, "has_tensorflow_started", lambda: False)
            if not uses_array_record:
                patch.setattr(forking, "_HAZARDS", [each for each in forking._HAZARDS if each[0] != "ArrayRecord"])
            patch.setattr(Display, "show", note)
            defaults = {"name": "own", "data_dir": folder, "shuffle": False, "workers": 1, "quiet": True}
            result = entry(*arguments, **defaults | settings)
        path = Path(result.path)
        records = {split: _records_in(sorted(path.glob(f"own-{split}.tfrecord-*"))) for split in result.splits}
        lists = folder.glob("own/*.private/*skipped*")
        skipped = [json.loads(line)["reason"] for each in lists for line in each.read_text().splitlines()]
        features = tfds.features.FeatureConnector.from_config(path)
        shutil.rmtree(folder)
        return Decoded(features, records, result.warnings, "\n".join(messages), skipped)

    return call


def _records_in(shards):
    return [record for shard in shards for record in tf.compat.v1.io.tf_record_iterator(str(shard))]


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    return _built_by(shardwriter.pack, tmp_path_factory)


@pytest.fixture(scope="session")
def write(tmp_path_factory):
    return _built_by(shardwriter.write, tmp_path_factory)


@pytest.fixture(scope="session")
def written(write):
    """Takes examples, in place of a function and its inputs."""

    def call(examples, **settings):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("shardwriter.writing.sample._SECONDS", 60)
            return write(examples.__getitem__, range(len(examples)), **settings)

    return call


@pytest.fixture(scope="session")
def stock_pets(tmp_path_factory):
    return pets(tmp_path_factory.mktemp("pets"))
