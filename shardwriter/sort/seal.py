"""The last step for a file: reading it back against what was written, and taking its SHA-256."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardwriter.errors import DamageError
from shardwriter.format import durable, frames
from shardwriter.sort.convert import convert
from shardwriter.sort.shards import Span, blocks


@dataclass(frozen=True)
class Seal:
    whole: Span  # A CRC is far quicker to check again than the SHA-256.
    sha256: str


def seal(path: Path, spans: Sequence[Span]) -> Seal:
    """Check a finished shard against its spans, which must cover it, and return its digests."""
    sha256, size, whole = hashlib.sha256(), 0, 0
    if not path.exists():
        raise DamageError(f"{path} is missing")
    for span in sorted(spans, key=lambda span: (span.offset, span.size)):
        crc = 0
        for block in blocks(path, size, span.size):
            sha256.update(block)
            crc, whole, size = frames.crc32c(block, crc), frames.crc32c(block, whole), size + len(block)
        if (crc, size) != (span.crc, span.offset + span.size):
            raise DamageError(f"{path} is damaged after offset {span.offset}")
    if path.stat().st_size != size:
        raise DamageError(f"{path} is damaged after offset {size}")
    return Seal(Span(path.name, 0, size, whole), sha256.hexdigest())


def seal_converted(source: Path, spans: Sequence[Span], target: Path, file_format: str) -> Seal:
    """Convert a shard to another format, and seal it.

    Only TFRecord has fixed offsets, so a shard of another format is first sorted into such frames at `source`.
    """
    seal(source, spans)
    with durable.drafting(target) as draft:
        convert(source, draft, file_format)
    crc = 0
    for block in blocks(target):
        crc = frames.crc32c(block, crc)
    return seal(target, [Span(target.name, 0, target.stat().st_size, crc)])
