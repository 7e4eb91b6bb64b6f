"""--clean-downloads: deletes the archives and extracted files of a dataset that is published whole."""

import json
import os
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shardwriter.download import disk
from shardwriter.download.claims import Claim
from shardwriter.storage.lock import lock_file


@dataclass
class Cleaned:
    bytes: int = 0
    kept_for: set[str] = field(default_factory=set)  # the datasets that need some of the files


def builder_name(dataset: str) -> str:
    return re.split("[/:]", dataset)[0]


def clean(claim: Claim, download_dir: Path, extract_dir: Path, protected: Iterable[Path]) -> Cleaned:
    """Nothing is deleted that is, or holds, one of `protected`."""
    cleaned = Cleaned()
    if not claim.read().fetched:
        return cleaned
    with claim.lock():
        use, others = claim.read(), claim.others()
        name = builder_name(use.dataset)
        # The configs and versions of one builder share their files, so those that are built hold nothing back.
        rivals = [other for other in others if not other.finished or builder_name(other.dataset) != name]
        supplied = [path.resolve() for path in {*protected}.union(*(each.supplied for each in (use, *others)))]
        holding_supplied = {place for path in supplied for place in (path, *path.parents)}
        strangers = _downloads_of_others(download_dir, name)
        for path in sorted(use.fetched):
            real = path.parent.resolve() / path.name
            # A claim is stored text, so it is not trusted to lead only into our folders.
            is_inside = any(root.resolve() in real.parents for root in (download_dir, extract_dir))
            if not is_inside or path.name == ".." or real in holding_supplied or not path.exists():
                continue
            users = {other.dataset for other in rivals if path in other.fetched} or _named_in_info(path) - {name}
            if not users and path.parent == extract_dir:
                users = strangers.get(path.name.partition(".")[2], set())
            cleaned.kept_for |= users
            if not users:
                cleaned.bytes += _delete(path, extract_dir)
        claim.drop()
    return cleaned


def _downloads_of_others(download_dir: Path, name: str) -> dict[str, set[str]]:
    """Return, by file name, the other datasets that hold such a download. They share its extraction, claimed or not."""
    users: dict[str, set[str]] = {}
    for info in download_dir.glob("*/*.INFO"):
        if info.parent.name != name:
            users.setdefault(info.stem, set()).add(info.parent.name)
    return users


def _info_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.INFO")


def _named_in_info(path: Path) -> set[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return set(json.loads(_info_of(path).read_bytes())["dataset_names"])
    return set()


def _delete(path: Path, extract_dir: Path) -> int:
    size = path.lstat().st_size
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        _info_of(path).unlink(missing_ok=True)
    else:
        size = sum(Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names)
        # A half-deleted extraction would pass for a whole one. Under this name, the next run removes what is left.
        trash = extract_dir / "shardwriter" if extract_dir in path.parents else path.parent
        trash.mkdir(exist_ok=True)
        doomed = trash / f"{uuid.uuid4().hex}.part"
        with lock_file(doomed.with_suffix(".lock"), lambda: None):
            disk.remove(path.rename(doomed))
    if path.parent.parent == extract_dir / "shardwriter":
        with suppress(OSError):
            path.parent.rmdir()
    return size
