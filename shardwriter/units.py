"""Sizes and times as people type and read them."""

import re

from shardwriter.errors import UsageError

MIB = 1 << 20
GIB = 1 << 30


def parse_size(size: str | int) -> int:
    """Bytes in a size such as 4G, 512MiB or 1.5gb. Units are powers of 1024."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match:
        raise UsageError(f"{size!r} is not a size. Write it like 600M or 4G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 100 else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
