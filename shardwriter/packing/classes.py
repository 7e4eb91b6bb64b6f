"""The names of classes, and their numbers."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from shardwriter.errors import BuildError, UsageError
from shardwriter.writing.values import files
from shardwriter.writing.values.kinds import Unstorable
from shardwriter.writing.values.text import decoded_text


def class_name(text: str) -> str:
    """TFDS keeps a class's name as one stripped line of a UTF-8 file."""
    name = " ".join(text.split()) if not text.isprintable() else text.strip()
    return unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def read_labels(given: "str | os.PathLike[str] | Iterable[str]") -> tuple[str, ...]:
    """Read class names from a file with a name on each line, or from a list."""
    if isinstance(given, str | os.PathLike):
        try:
            given = decoded_text(files.read(files.absolute(given)), "utf-8", os.fspath(given)).strip().splitlines()
        except (OSError, Unstorable) as error:
            raise UsageError(f"--labels: {error}") from None
    names = tuple(class_name(str(name)) for name in given)
    if not names or not all(names):
        raise UsageError("--labels is empty, or has an empty name before its last. Give one name for each number.")
    if len(set(names)) < len(names):
        raise UsageError(f"--labels names {next(it for it in names if names.count(it) > 1)!r} twice. Give each once.")
    return names


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold().rstrip("."))


def spellings(found: Collection[str], labels: Sequence[str] | None) -> dict[str, str]:
    """The label of each class that the labels spell otherwise, such as cat for Cat."""
    if labels is None:
        return {}
    by_fold: dict[str, list[str]] = {}
    for label in labels:
        by_fold.setdefault(_folded(label), []).append(label)
    others = {name: by_fold.get(_folded(name), []) for name in set(found) - set(labels)}
    if unknown := sorted(name for name, alike in others.items() if len(alike) != 1):
        raise BuildError(f"--labels lacks the classes {', '.join(map(repr, unknown[:20]))}. Add them at its end.")
    return {name: alike[0] for name, alike in others.items()}


def in_class_order(names: Collection[str]) -> tuple[str, ...]:
    """Sort class names as text, as other loaders do, but whole numbers by value, so that 10 comes after 9."""
    are_numbers = all(re.fullmatch("-?[0-9]{1,18}", name) for name in names)
    return tuple(sorted(sorted(names), key=int) if are_numbers else sorted(names))


def lookalikes(by_split: Mapping[str, Collection[str]]) -> Iterator[tuple[str, bool]]:
    """Find pairs of classes that may be one typed in two ways. Yield what to say, and whether some split has both."""
    seen: dict[str, str] = {}
    for name in sorted(set().union(*by_split.values())):
        if (first := seen.setdefault(_folded(name), name)) == name:
            continue
        if any(first in names and name in names for names in by_split.values()):
            yield f"{first!r} and {name!r} are stored as two classes. If they are one, spell it one way.", True
        else:
            remedy = "Give --labels FILE, with one of the names to join them, or with both to keep them apart."
            yield f"The classes {first!r} and {name!r} may be one, since no split has both. {remedy}", False
        return
