"""`SHA256SUMS`: a digest of every other file in a dataset, in the form that `sha256sum -c` reads."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from shardwriter.errors import DamageError

NAME = "SHA256SUMS"


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def build_id(digests: Mapping[str, str]) -> str:
    """A build's identity, from the digests of the files that TFDS reads. Equal data gives an equal id."""
    content = {name: digest for name, digest in digests.items() if not name.startswith("shardwriter.")}
    return hashlib.sha256(format_checksums(content).encode()).hexdigest()[:16]


def format_checksums(digests: Mapping[str, str]) -> str:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(digests.items()))


def is_inside(name: str) -> bool:
    """Whether a name from stored metadata is a plain relative path, which can't lead out of its folder."""
    return "\0" not in name and not {"", ".", ".."}.intersection(name.split("/"))


def parse_checksums(content: bytes, place: str) -> dict[str, str]:
    """Digests by file name, relative to the dataset's folder."""
    digests = {}
    for number, line in enumerate(content.decode(errors="replace").splitlines(), 1):
        match = re.fullmatch(r"([0-9a-f]{64}) [ *](.+)", line)
        if not match:
            raise DamageError(f"{place}, line {number}: not a SHA-256 and a name. Copy or build the dataset again.")
        if not is_inside(match[2]):
            raise DamageError(
                f"{place}, line {number}: {match[2]} lies outside the folder. Copy or build the dataset again."
            )
        digests[match[2]] = match[1]
    return digests
