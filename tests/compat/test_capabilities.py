"""A private name that has gone costs one feature, and no more."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

from shardwriter.codec.encoder import Encoder
from shardwriter.compat import tfds_features
from shardwriter.compat.capability import tfds_capability
from shardwriter.errors import BuildError
from tests.harness import Toy


@pytest.mark.parametrize("name", ["registered:_gone", "gone:name", "dataset_info:DatasetInfo.gone"])
def test_a_refusal_names_the_feature_the_name_and_a_release_that_has_it(name):
    capability = tfds_capability("Juggling", "registered:DatasetNotFoundError", name)
    assert not capability and tfds_capability("Juggling", "registered:DatasetNotFoundError")
    with pytest.raises(BuildError, match=f"Juggling needs .*{name.replace(':', '.')}.* tensorflow-datasets 4"):
        capability.require()


def test_a_feature_whose_attributes_have_moved_is_encoded_by_its_own_method(monkeypatch):
    features = tfds.features.FeaturesDict({"x": tfds.features.Tensor(shape=(2,), dtype=np.int64), "y": np.float32})
    expected = Encoder(features).encode({"x": [1, 2], "y": 0.5})
    monkeypatch.setattr(tfds_features, "tensor_spec", lambda feature: feature._moved)
    assert Encoder(features).encode({"x": [1, 2], "y": 0.5}) == expected


def test_without_the_hook_on_gfile_nothing_is_taken_for_unchanged(tmp_path):
    top = "import shardwriter.compat.gfile_events as events\nevents._MODULE = 'gone'\nfrom tensorflow import Graph"
    toy = Toy(tmp_path).define("yield 0, {'n': 0}", top=top)
    toy.run()
    assert "tf.io.gfile" in toy.run("--if-changed").err
