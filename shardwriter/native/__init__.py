"""The native core: encoding, framing, hashing, PNG and parsing, a batch at a time.

Each of its jobs is also done in plain Python, which states what is right and takes over where it was not compiled.
"""

import contextlib
import os
from typing import TYPE_CHECKING

is_available = False
if TYPE_CHECKING or not os.environ.get("SHARDWRITER_PURE_PYTHON"):
    with contextlib.suppress(ImportError):
        import shardwriter.native.core as core

        is_available = True

__all__ = ["core", "is_available"]
