"""The options of `tfds build` that act before or after a build, or in place of it."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from shardwriter.engine.factory import BuilderFactory
from shardwriter.errors import BuildError, DamageError
from shardwriter.events import Message, Report
from shardwriter.format import checksums
from shardwriter.options import Options
from shardwriter.preparation.dataset import DatasetBuild
from shardwriter.preparation.publishing import publish_staged
from shardwriter.read.metadata import INFO_NAME, Metadata, read_metadata
from shardwriter.result import Result, SplitResult
from shardwriter.storage.backends import open_folder, open_store, storage_at
from shardwriter.storage.folder import Folder
from shardwriter.storage.store import Store

_PRIVATE = re.compile(r"shardwriter\..+\.(provenance|tasks)")
# The fields of dataset_info.json that come from the builder's code, and say nothing about the stored records.
_DESCRIPTIVE = (
    *("description", "citation", "location", "redistributionInfo", "releaseNotes"),
    *("configDescription", "configTags", "supervisedKeys", "moduleName"),
)


def run(build: DatasetBuild, factory: BuilderFactory, options: Options, caller: int, report: Report) -> Result:
    """Run a build, with the steps that `tfds build`'s options add.

    `caller` is the process that another run is told about, if it finds a lock held.
    """
    if ignored := options.download_config.ignored:
        report(Message(f"These settings have no meaning here, and are ignored: {', '.join(ignored)}.", warning=True))
    steps = _Steps(build.builder, options, caller, report)
    if options.fail_if_exists and INFO_NAME in (store := steps.store(options.data_dir)).sizes():
        raise BuildError(f"{store.folder} exists, and --fail-if-exists was given.")
    if options.skip_if_published and options.publish_dir and steps.is_whole(options.publish_dir):
        result = steps.result(options.publish_dir)
    elif options.dry_run:
        result = build.run()
    else:
        result = steps.update_metadata() if options.update_metadata_only else build.run()
        if options.publish_dir and result.status != "downloaded":
            steps.publish(result)
    return dataclasses.replace(result, configs_left_out=list(factory.configs_left_out))


@dataclasses.dataclass
class _Steps:
    builder: Any
    options: Options
    caller: int
    report: Report

    def store(self, data_dir: str | None) -> Store:
        return open_store(str(data_dir), self.builder.info.full_name, self.options.work_dir)

    def is_whole(self, data_dir: str) -> bool:
        there = self._sound_dataset(self.store(data_dir))
        return there is not None and not there.shortfall

    def _sound_dataset(self, store: Store) -> Metadata | None:
        """Stock TFDS publishes file by file, so a folder that exists may be what is left of a run that was killed."""
        sizes = store.sizes()
        if INFO_NAME not in sizes:
            return None
        metadata = read_metadata(open_folder(store.place))
        shards = {shard for split in metadata.splits.values() for shard in split.shards}
        return metadata if shards <= sizes.keys() else None

    def result(self, data_dir: str) -> Result:
        place = self.store(data_dir).folder
        folder = open_folder(storage_at(place))
        metadata = read_metadata(folder)
        return Result(
            name=":".join(self.builder.info.full_name.rsplit("/", 1)),
            path=place,
            data_dir=data_dir,
            status="unchanged",
            file_format=metadata.file_format,
            splits={
                name: SplitResult(examples=split.examples, bytes=split.bytes, shards=len(split.shards))
                for name, split in metadata.splits.items()
            },
            partial=metadata.shortfall,
            build=folder.build,
        )

    @contextlib.contextmanager
    def _locked(self, store: Store) -> Iterator[None]:
        with store.lock(pid=self.caller, wait=self.options.wait, report=self.report):
            store.recover()
            yield

    def update_metadata(self) -> Result:
        store = self.store(self.options.data_dir)
        with self._locked(store):
            sizes = store.sizes()
            if INFO_NAME not in sizes:
                raise BuildError(f"--update-metadata-only found no dataset at {store.folder}. Build it first.")
            text = _updated_info(store.read(INFO_NAME), self.builder.info.as_proto)
            if checksums.NAME in sizes:
                publish_staged(store, self.builder, _stage_with_info(store, text), self.options.keep)
            else:
                (store.place / INFO_NAME).write_text(text)
        self.report(Message(f"Updated {store.folder}/{INFO_NAME}."))
        return self.result(str(self.options.data_dir))

    def publish(self, result: Result) -> None:
        source, target = open_folder(storage_at(result.path)), self.store(self.options.publish_dir)
        if target.folder == result.path:
            return
        if checksums.NAME in source:
            digests = checksums.parse_checksums(source.read(checksums.NAME), source.place(checksums.NAME))
        else:
            digests = {name: _copy(source, name, None) for name in source.location.files()}
        # In a dataset from an earlier release, these hold the paths and keys of its inputs.
        digests = {name: digest for name, digest in digests.items() if not _PRIVATE.fullmatch(name)}
        sums = checksums.format_checksums(digests)
        with self._locked(target):
            there = target.sizes()
            is_same = checksums.NAME in there and target.read(checksums.NAME) == sums.encode()
            if is_same and all(there.get(name) == source.size(name) for name in digests):
                return
            if not is_same:
                self._require_replaceable(target, result)
            target.discard_work()
            target.open_work()
            for name, digest in digests.items():
                if _copy(source, name, target.staged) != digest:
                    raise DamageError(f"{source.place(name)} is damaged, so it is not published. Pass --overwrite.")
            publish_staged(target, self.builder, digests, self.options.keep)
        self.report(Message(f"Published {result.name} to {target.folder}"))

    def _require_replaceable(self, target: Store, result: Result) -> None:
        options = self.options
        there = None if options.overwrite else self._sound_dataset(target)
        if there is None:
            return
        has_no_less = all(
            name in result.splits and result.splits[name].examples >= split.examples
            for name, split in there.splits.items()
        )
        is_asked = there.shortfall or options.if_changed or options.update_metadata_only
        if not is_asked or (result.partial and not has_no_less):
            raise BuildError(
                f"{result.name} is ready in {result.path}, but {target.folder} holds another build of it. "
                "Pass --overwrite to replace that, or --skip-if-published to keep it."
            )


def _updated_info(stored: bytes, from_code: Any) -> str:
    updates = {name: value for name, value in json_format.MessageToDict(from_code).items() if name in _DESCRIPTIVE}
    return json.dumps(json.loads(stored) | updates, indent=2, sort_keys=True)


def _stage_with_info(store: Store, text: str) -> dict[str, str]:
    """Stage the dataset with its own shards, so that info and checksum change in one step. Returns the digests."""
    digests = checksums.parse_checksums(store.read(checksums.NAME), f"{store.folder}/{checksums.NAME}")
    store.discard_work()
    store.open_work()
    for name in digests.keys() - {INFO_NAME}:
        store.carry_over(name)
    (store.staged / INFO_NAME).write_text(text, encoding="utf-8")
    digests[INFO_NAME] = checksums.sha256_of(store.staged / INFO_NAME)
    return digests


def _copy(source: Folder, name: str, folder: Path | None) -> str:
    """The file's SHA-256. It is copied into `folder`, if there is one."""
    digest, size = hashlib.sha256(), source.size(name)
    if folder:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with open(folder / name if folder else os.devnull, "wb") as file:
        for offset in range(0, size, source.block_bytes):
            block = source.read(name, offset, min(source.block_bytes, size - offset))
            digest.update(block)
            file.write(block)
    return digest.hexdigest()
