"""A finished dataset that a check has stopped, so that --accept-changes can publish it without building again."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from shardwriter.changes.published import Published
from shardwriter.engine.context import BuildContext
from shardwriter.format import checksums, durable, manifest
from shardwriter.format.dataset_info import INFO_NAME, parse_dataset_info

_VERSION = 1
_NAME = "held-back.json"


@dataclass(frozen=True)
class Finished:
    dataset: Published
    private_files: Collection[str]


def hold_back(build: BuildContext, finished: Finished) -> None:
    note = {
        "version": _VERSION,
        "digests": finished.dataset.digests,
        "private_files": sorted(finished.private_files),
        "for": _request(build),
    }
    durable.replace_file(build.store.scratch / _NAME, json.dumps(note))


def take_held_back(build: BuildContext, old: Published | None) -> Finished | None:
    """Return the build that a check held back, if it is asked for, whole, and made from today's inputs and code."""
    path, store = build.store.scratch / _NAME, build.store
    note = json.loads(path.read_bytes()) if path.exists() else {}
    path.unlink(missing_ok=True)
    if not (build.options.accept_changes and build.work.is_unchanged):
        return None
    if note.get("version") != _VERSION or note["for"] != _request(build):
        return None
    for name, digest in note["digests"].items():
        if (store.staged / name).is_file():
            if checksums.sha256_of(store.staged / name) != digest:
                return None
        elif build.holds_shards or not (store.holds(name, digest) or (old and digest in old.digests.values())):
            return None
    info = parse_dataset_info((store.staged / INFO_NAME).read_bytes(), INFO_NAME)
    built = manifest.parse_manifest((store.staged / manifest.NAME).read_bytes(), manifest.NAME)
    return Finished(Published(info.splits, info.file_format, built, note["digests"]), note["private_files"])


def _request(build: BuildContext) -> list[object]:
    options = build.options
    return [sorted(options.splits), options.max_examples_per_split, options.skip_bad, options.file_format]
