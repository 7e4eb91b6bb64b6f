"""Guesses, from the keys that a builder gives its URLs, which files belong only to splits nobody asked for.

A wrong guess costs time and never data, since a file that is put off is fetched when the builder first uses it.
"""

import re
from collections.abc import Sequence

Keys = tuple[object, ...]

_SPLIT_WORDS = {"train", "validation", "test"}
_SYNONYMS = {
    "training": "train",
    "testing": "test",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
}


def of_other_splits(keys: Sequence[Keys], splits: Sequence[str]) -> list[bool]:
    """Say, for each file, whether its keys name a split and none of `splits`.

    All false unless each of those is named.
    """
    labels = [_words(" ".join(key for key in path if isinstance(key, str))) for path in keys]
    asked = [_words(split) for split in splits]
    if not asked or not all(any(split <= label for label in labels) for split in asked):
        return [False] * len(keys)
    return [
        bool(label & _SPLIT_WORDS) and not any(split <= label or label <= split for split in asked) for label in labels
    ]


def keyed_by_split(keys: Sequence[Keys], splits: Sequence[str]) -> bool:
    """Whether the keys are the splits' very names: better evidence than `train_images`, which lvis uses for all."""
    return all(any(split in path for path in keys) for split in splits)


def _words(text: str) -> set[str]:
    return {_SYNONYMS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", text.lower())}
