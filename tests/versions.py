"""What the TFDS of an older environment lacks."""

import inspect

import pytest
import tensorflow_datasets as tfds

HAS_OPTIONAL = "optional" in inspect.signature(tfds.features.Scalar).parameters
TFDS_VERSION = tuple(map(int, tfds.__version__.split("+")[0].split(".")[:3]))
IS_RECENT = TFDS_VERSION >= (4, 9, 8)
needs_recent_tfds = pytest.mark.skipif(not IS_RECENT, reason="stock TFDS is older than 4.9.8")
