"""The names that a split may have."""

import re

from shardwriter.errors import UsageError

TRAIN = "train"


def require_split_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_]+", name) or name.lower() == "all":
        raise UsageError(f"{name!r} can't name a split. Use letters, digits and _, and not the word 'all'.")
    return str(name)
