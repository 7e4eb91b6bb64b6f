"""The `dl_manager` that builders are given: TFDS's interface and folders, with our downloads and extraction."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import tensorflow_datasets as tfds
from etils import epath

from shardwriter.compat import tfds_downloads
from shardwriter.download import selection
from shardwriter.download.archives import NO_EXTRACT
from shardwriter.download.claims import Claim
from shardwriter.download.download_folder import DownloadFolder
from shardwriter.download.extract_folder import Archive, ExtractFolder
from shardwriter.download.fetcher import Fetcher, FileRequest
from shardwriter.download.kaggle import download_from_kaggle, kaggle_folder
from shardwriter.download.manual_folder import ManualFolder
from shardwriter.download.promised_path import PromisedPath
from shardwriter.download.shared_file import open_shared
from shardwriter.download.transfer import RetryPolicy
from shardwriter.download.wanted import Obtained, Wanted
from shardwriter.errors import DownloadError, UsageError
from shardwriter.events import Event, Message, Report
from shardwriter.options import DownloadSettings

# Each download holds three file descriptors, and a build must work under `ulimit -n 64`.
_CONNECTIONS = 8
_RETRIES = RetryPolicy()
_SETTINGS = DownloadSettings()


class ManualFilesMissing(DownloadError, AssertionError):
    """TFDS raises AssertionError for this, and a builder whose manual files are optional may catch it."""


def make_download_manager(
    builder: Any,
    *,
    download_dir: Path,
    extract_dir: Path | None,
    manual_dir: Path | None,
    register_checksums: bool,
    skip_checksums: bool,
    splits: Sequence[str],
    workers: int,
    report: Report,
    claim: Claim,
    require_checksums: bool = False,
    settings: DownloadSettings = _SETTINGS,
    retries: RetryPolicy = _RETRIES,
) -> "DownloadManager":
    """Make a builder's download manager. `splits` are the splits to be built; none means all."""
    download_dir = _absolute(download_dir)
    shared_manual_dir = download_dir / "manual"
    manual_dir = _absolute(manual_dir or shared_manual_dir)
    fetcher = Fetcher(
        DownloadFolder(download_dir, builder.name, register_checksums, settings, retries),
        ExtractFolder(_absolute(extract_dir or download_dir / "extracted")),
        ManualFolder(manual_dir, manual_dir != shared_manual_dir and not builder.MANUAL_DOWNLOAD_INSTRUCTIONS),
        claim,
        connections=settings.connections or min(builder.MAX_SIMULTANEOUS_DOWNLOADS or _CONNECTIONS, _CONNECTIONS),
        workers=max(workers, 1),
    )
    checksums_file = _writable_checksums_file(builder) if register_checksums else None
    return DownloadManager(builder, fetcher, checksums_file, skip_checksums, require_checksums, splits, report)


class DownloadManager(tfds.download.DownloadManager):  # type: ignore[misc]
    """Replaces every public member of TFDS's class. Between calls it has no thread, lock or socket."""

    def __init__(
        self,
        builder: Any,
        fetcher: Fetcher,
        checksums_file: Path | None,
        skip_checksums: bool,
        require_checksums: bool,
        splits: Sequence[str],
        report: Report,
    ) -> None:
        self._fetcher = fetcher
        self._instructions: str | None = builder.MANUAL_DOWNLOAD_INSTRUCTIONS
        self._registered = tfds_downloads.registered_identities(builder)
        self._checksums_file = checksums_file
        self._enforced = not (skip_checksums or checksums_file)
        self._require_checksums = require_checksums and self._enforced
        self._splits = list(splits)
        self._deferred: list[FileRequest] = []
        self._wrong_guesses = 0
        self._said: set[str] = set()
        self._listener: Report | None = report
        self._listener_pid = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listener": None}

    def forbid_downloads(self) -> None:
        self._fetcher.may_download = False

    def ask_servers(self) -> None:
        self._fetcher.asks_servers = True

    def obtained(self) -> list[Obtained]:
        return list(self._fetcher.obtained.values())

    def download(self, url_or_urls: Any) -> Any:
        return self._get(url_or_urls, extract=False)

    def download_and_extract(self, url_or_urls: Any) -> Any:
        return self._get(url_or_urls, extract=True)

    def extract(self, path_or_paths: Any) -> Any:
        items = [item for _, item in tfds_downloads.leaves(path_or_paths)]
        archives = {n: self._archive(item) for n, item in enumerate(items) if not isinstance(item, PromisedPath)}
        paths = self._fetcher.extract((each for each in archives.values() if each.method != NO_EXTRACT), self._report)
        results = [
            epath.Path(paths.get(archives[n], archives[n].path)) if n in archives else item.then(self.extract)
            for n, item in enumerate(items)
        ]
        return tfds_downloads.shaped_like(path_or_paths, results)

    def iter_archive(self, resource: Any) -> Iterator[tuple[str, IO[bytes]]]:
        archive = self._archive(resource)
        if archive.method == NO_EXTRACT:
            raise DownloadError(f"{archive.path} is not named like an archive. Pass a Resource with an extract_method.")
        # Given a path, TFDS would import TensorFlow to open it. The file is left for the garbage collector to
        # close, because builders may read a member after the loop has ended.
        yield from tfds.download.iter_archive(open_shared(archive.path), tfds.download.ExtractMethod[archive.method])

    def download_checksums(self, checksums_url: str) -> None:
        (path,) = self._fetch([FileRequest(self._wanted(checksums_url), NO_EXTRACT)]).values()
        self._registered.update(tfds_downloads.read_checksums(path))

    def download_kaggle_data(self, competition_or_dataset: str) -> Any:
        fetcher = self._fetcher
        if not fetcher.may_download and not kaggle_folder(competition_or_dataset, fetcher.downloads.root).is_dir():
            raise DownloadError(f"the download of {competition_or_dataset} is gone.")
        return epath.Path(
            download_from_kaggle(competition_or_dataset, fetcher.downloads.root, fetcher.claim, self._report)
        )

    @property
    def download_dir(self) -> Any:
        # A builder that lists this folder itself would not find the deferred files, and we would not notice.
        self._stop_deferring()
        self._fetcher.downloads.root.mkdir(parents=True, exist_ok=True)
        return epath.Path(self._fetcher.downloads.root)

    @property
    def manual_dir(self) -> Any:
        folder = self._fetcher.manual.root
        if not self._instructions:
            raise DownloadError("A builder that reads dl_manager.manual_dir must set MANUAL_DOWNLOAD_INSTRUCTIONS.")
        if not folder.is_dir() or not any(folder.iterdir()):
            raise ManualFilesMissing(
                f"This dataset needs files that you supply, and there are none in {folder}. "
                "Put them there, or name their folder with --manual-dir. The builder says:\n"
                + textwrap.indent(textwrap.dedent(self._instructions).strip(), "  ")
            )
        return epath.Path(folder)

    @property
    def register_checksums(self) -> bool:
        return self._checksums_file is not None

    @property
    def downloaded_size(self) -> int:
        """Deferred files count too, so that a dataset built split by split records the whole size."""
        sizes = {
            request.wanted.url: request.wanted.registered.size
            for request in self._deferred
            if request.wanted.registered
        }
        sizes |= {wanted.url: file.identity.size for wanted, file in self._fetcher.obtained.items()}
        return sum(sizes.values())

    def _get(self, structure: Any, extract: bool) -> Any:
        found = tfds_downloads.leaves(structure)
        keys, items = [path for path, _ in found], [item for _, item in found]
        requests = [
            FileRequest(self._wanted(item), tfds_downloads.stated_method(item) if extract else NO_EXTRACT)
            for item in items
        ]
        for wanted in (request.wanted for request in requests):
            if self._require_checksums and not wanted.registered:
                raise DownloadError(
                    f"No checksum is registered for {wanted.url}, and --force-checksums-validation was given. "
                    "Run once with --register-checksums to record it."
                )
        self._fetcher.manual.expect(request.wanted for request in requests)
        paths = self._fetch(self._needed_now(keys, requests))
        lazy_join = selection.keyed_by_split(keys, self._splits)
        results = []
        for item, request in zip(items, requests, strict=True):
            if request not in paths:
                results.append(PromisedPath(partial(self._fetch_late, request), lazy_join))
                continue
            results.append(epath.Path(paths[request]))
            if extract and isinstance(item, tfds.download.Resource):
                item.path = epath.Path(self._fetcher.obtained[request.wanted].path)
        return tfds_downloads.shaped_like(structure, results)

    def _needed_now(self, keys: Sequence[selection.Keys], requests: Sequence[FileRequest]) -> list[FileRequest]:
        if not self._splits or not requests:
            return list(requests)
        # Files in a named subfolder are never deferred: a builder may find them by listing that folder.
        others = selection.of_other_splits(keys, self._splits)
        needed = {
            request: None
            for request, other in zip(requests, others, strict=True)
            if not other or request.wanted.subfolder
        }
        later = [request for request in dict.fromkeys(requests) if request not in needed]
        self._deferred += later
        splits = ", ".join(self._splits)
        if later:
            self._say(
                f"Fetching {len(needed)} of {len(needed) + len(later)} files: the rest are not named for {splits}."
            )
        else:
            self._say(f"Fetching every file: the builder does not show that {splits} can do without any.")
        return list(needed)

    def _fetch_late(self, request: FileRequest) -> Any:
        """Fetch a deferred file that the builder uses after all.

        One such file is common, since shared metadata often lies in one split's archive. After a second, the keys
        are no guide to what a split needs, and everything is fetched.
        """
        if request in self._deferred:
            self._wrong_guesses += 1
            if self._wrong_guesses > 1:
                self._stop_deferring()
            else:
                self._say(f"The builder also uses {request.wanted.url}, so that is fetched too.")
        return epath.Path(self._fetch([request])[request])

    def _stop_deferring(self) -> None:
        if self._deferred:
            self._say("Fetching every file after all: the builder uses those of other splits too.")
            self._fetch(self._deferred)
        self._splits = []

    def _fetch(self, requests: Sequence[FileRequest]) -> dict[FileRequest, Path]:
        try:
            paths = self._fetcher.fetch(requests, self._report)
        finally:
            if self._checksums_file:
                identities = {wanted.url: file.identity for wanted, file in self._fetcher.obtained.items()}
                tfds_downloads.add_checksums(self._checksums_file, identities)
        self._deferred = [request for request in self._deferred if request not in paths]
        return paths

    def _wanted(self, item: Any) -> Wanted:
        tfds_downloads.DOWNLOADING.require()
        is_resource = isinstance(item, tfds.download.Resource)
        url, subfolder = (item.url, tfds_downloads.subfolder_of(item)) if is_resource else (item, "")
        if not isinstance(url, str | os.PathLike):
            raise DownloadError(f"The builder asked to download {url!r}, which is not a URL.")
        return Wanted(os.fspath(url), os.fspath(subfolder), self._registered.get(os.fspath(url)), self._enforced)

    def _archive(self, item: Any) -> Archive:
        path = item.path if isinstance(item, tfds.download.Resource) else item
        return self._fetcher.archive(os.fspath(epath.Path(path)), tfds_downloads.stated_method(item))

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._report(Message(text))

    def _report(self, event: Event) -> None:
        if self._listener and os.getpid() == self._listener_pid:
            self._listener(event)


def _absolute(path: Path) -> Path:
    return Path(path).expanduser().absolute()


def _writable_checksums_file(builder: Any) -> Path:
    path = tfds_downloads.checksums_file(builder)
    if path is None:
        raise UsageError("--register-checksums needs a builder that is defined in a file, to write beside it.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"--register-checksums can't write {path}. Use --skip-checksums instead.")
    return path
