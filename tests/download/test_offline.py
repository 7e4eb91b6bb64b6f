"""The contract with the private names by which TFDS is kept away from its cloud bucket."""

import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from shardwriter.compat.tfds_builders import stay_offline
from shardwriter.errors import BuildError

pytestmark = pytest.mark.quick


def test_the_switch_keeps_tfds_from_looking_in_its_bucket(monkeypatch, tmp_path):
    looked_at = []
    monkeypatch.setattr(gcs_utils, "exists", looked_at.append)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda info: looked_at.append("metadata"))

    def use_tfds():
        looked_at.clear()
        tfds.builder("mnist", data_dir=tmp_path)
        gcs_utils.is_dataset_on_gcs("mnist")
        return len(looked_at)

    assert use_tfds() == 2
    stay_offline()
    assert use_tfds() == 0


@pytest.mark.parametrize(
    ("owner", "name"), [(gcs_utils, "_is_gcs_disabled"), (tfds.core.DatasetInfo, "initialize_from_bucket")]
)
def test_a_name_that_has_gone_stops_the_build(monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(BuildError, match=name):
        stay_offline()
