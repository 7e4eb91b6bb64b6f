"""Elements and keys as bytes."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import cloudpickle

DIGEST_BYTES = 16


def to_bytes(element: Any) -> bytes:
    """Bytes that `pickle.loads` turns back into the element."""
    try:
        return pickle.dumps(element, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        data: bytes = cloudpickle.dumps(element)  # Slower, but it takes lambdas and local classes.
        return data


def key_digest(key: Any) -> bytes:
    """Beam takes two keys for equal if its deterministic coder does: 1 and 1.0 differ, and a dict's order is lost."""
    return hashlib.blake2b(_key_encoder()(key), digest_size=DIGEST_BYTES).digest()


@functools.cache
def _key_encoder() -> Callable[[Any], bytes]:
    coder = beam.coders.FastPrimitivesCoder().as_deterministic_coder("GroupByKey")
    encode: Callable[[Any], bytes] = coder.get_impl().encode
    return encode
