"""Gets a set of files onto the disk and extracts them, side by side, or says what to do about one that won't come."""

import shutil
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from shardwriter.compat import tfds_downloads
from shardwriter.download import disk
from shardwriter.download.archives import NO_EXTRACT, BadArchive
from shardwriter.download.claims import Claim
from shardwriter.download.download_folder import DownloadFolder
from shardwriter.download.extract_folder import Archive, ExtractFolder
from shardwriter.download.manual_folder import ManualFolder
from shardwriter.download.remote import Refused
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.download.wanted import Obtained, Wanted
from shardwriter.errors import DownloadError
from shardwriter.events import Message, Report
from shardwriter.units import format_size


@dataclass(frozen=True)
class FileRequest:
    """A file to get, and how to extract it. A method of None goes by the file's name."""

    wanted: Wanted
    method: str | None


@dataclass
class Fetcher:
    downloads: DownloadFolder
    extractions: ExtractFolder
    manual: ManualFolder
    claim: Claim
    connections: int
    workers: int
    may_download: bool = True
    asks_servers: bool = False  # whether a file without a checksum has changed since it was downloaded
    obtained: dict[Wanted, Obtained] = field(default_factory=dict)
    _by_path: dict[str, Obtained] = field(default_factory=dict)

    def fetch(self, requests: Sequence[FileRequest], report: Report) -> dict[FileRequest, Path]:
        """Each archive is extracted as soon as it is here, while the rest are still arriving."""
        files: dict[Wanted, list[FileRequest]] = {}
        for request in dict.fromkeys(requests):
            files.setdefault(request.wanted, []).append(request)
        self._find_on_disk([wanted for wanted in files if wanted not in self.obtained], report)
        self.extractions.sweep()
        missing = [wanted for wanted in files if wanted not in self.obtained]
        if missing and not self.may_download:
            raise DownloadError(f"the download of {missing[0].url} is gone.")
        self._check_space(missing, requests, report)
        if missing and self.manual.was_offered:
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            text = f"Nothing in {self.manual.root} stands for {missing[0].url}{more}, so downloading."
            report(Message(f"{text} To supply that file, name it {self.manual.place(missing[0]).name}"))

        threads, paths, to_come = ThreadPool(report), {}, set(missing)
        connections, workers = threading.Semaphore(self.connections), threading.Semaphore(self.workers)
        for wanted in missing:
            threads.downloading.set(wanted.url, 0, wanted.registered.size if wanted.registered else None)

        def get(wanted: Wanted) -> None:
            if wanted not in self.obtained:
                with connections:
                    self._download(wanted, threads)
                to_come.remove(wanted)
                if not to_come:
                    threads.downloading.finish()
            file = self.obtained[wanted]
            for request in files[wanted]:
                if (method := request.method or file.method) == NO_EXTRACT:
                    paths[request] = file.path
                else:
                    with workers:
                        paths[request] = self._extract(Archive(str(file.path), method, file), threads)

        threads.run((partial(get, wanted) for wanted in files), self.connections + self.workers)
        by_hand = {self.obtained[wanted].path for wanted in files if self.obtained[wanted].by_hand}
        self._claim({*paths.values(), *(self.obtained[wanted].path for wanted in files)} - by_hand, by_hand)
        return paths

    def archive(self, path: str, method: str | None) -> Archive:
        origin = self._by_path.get(path)
        return Archive(path, method or (origin.method if origin else tfds_downloads.method_for_path(path)), origin)

    def extract(self, archives: Iterable[Archive], report: Report) -> dict[Archive, Path]:
        self.extractions.sweep()
        threads, paths = ThreadPool(report), {}

        def get(archive: Archive) -> None:
            paths[archive] = self._extract(archive, threads)

        threads.run((partial(get, archive) for archive in dict.fromkeys(archives)), self.workers)
        self._claim(set(paths.values()), set())
        return paths

    def _claim(self, fetched: set[Path], by_hand: set[Path]) -> None:
        if fetched or by_hand:
            self.claim.add(fetched, {self.manual.root, *by_hand})

    def _find_on_disk(self, files: Sequence[Wanted], report: Report) -> None:
        threads = ThreadPool(report)

        def find(wanted: Wanted) -> None:
            try:
                file = self.manual.find(wanted, threads) or self.downloads.find(wanted)
            except OSError as error:
                raise DownloadError(f"Could not read the file of {wanted.url}: {error}") from error
            is_doubtful = file and self.asks_servers and not (file.by_hand or file.verified)
            if file and (not is_doubtful or self.downloads.is_current(file, threads)):
                self._keep(file)
                self.downloads.tidy(wanted)

        threads.run((partial(find, wanted) for wanted in files), self.workers)
        found = [self.obtained[wanted] for wanted in files if wanted in self.obtained]
        if by_hand := [file.path.name for file in found if file.by_hand]:
            names = ", ".join(by_hand) if len(by_hand) <= 4 else f"{len(by_hand)} files"
            report(Message(f"Using {names} from {self.manual.root} instead of downloading."))

    def _keep(self, file: Obtained) -> None:
        self.obtained[file.wanted] = self._by_path[str(file.path)] = file

    def _download(self, wanted: Wanted, threads: ThreadPool) -> None:
        threads.check()
        try:
            self._keep(self.downloads.download(wanted, threads))
        except Refused as error:
            raise DownloadError(
                f"Could not download {wanted.url}\n"
                f"  expected: {wanted.expectation()}\n"
                f"  got: {error}\n"
                f"Run the command again, or get the file another way and put it at {self.manual.place(wanted)}"
            ) from error
        except OSError as error:
            raise DownloadError(
                f"Could not store {wanted.url} in {self.downloads.root}: {error}\n"
                "Fix that and run the command again, or choose another folder with --download-dir."
            ) from error

    def _extract(self, archive: Archive, threads: ThreadPool) -> Path:
        try:
            return self.extractions.extract(archive, threads)
        except BadArchive as error:
            origin = archive.origin
            if origin is None or origin.by_hand:
                remedy = "Replace it with a sound copy."
            else:
                remedy = (
                    f"Delete it to have it downloaded again, or put a sound copy at {self.manual.place(origin.wanted)}"
                )
            source = f", the file of {origin.wanted.url}" if origin else ""
            size = f"{origin.identity.size:,} bytes that are" if origin else "a file that is"
            raise DownloadError(
                f"Could not extract {archive.path}{source}\n"
                f"  expected: a whole {archive.method} archive\n"
                f"  got: {size} cut short, damaged or of another kind ({error})\n{remedy}"
            ) from error
        except OSError as error:
            remedy = "" if isinstance(error, FileNotFoundError) else "\n--extract-dir chooses another folder."
            raise DownloadError(
                f"Could not extract {archive.path} into {self.extractions.root}: {error}{remedy}"
            ) from error

    def _check_space(self, missing: Sequence[Wanted], requests: Sequence[FileRequest], report: Report) -> None:
        """An archive is taken to unpack to its own size, which is about the least it can."""
        sizes = {wanted: wanted.registered.size for wanted in missing if wanted.registered}
        if not sizes:
            return
        to_download = sum(max(size - self.downloads.part(wanted).size(), 0) for wanted, size in sizes.items())
        to_extract = sum(
            sizes.get(request.wanted, 0)
            for request in set(requests)
            if (request.method or tfds_downloads.method_for_name(request.wanted.filename or ".zip")) != NO_EXTRACT
        )
        needs: Counter[int] = Counter()
        for folder, size, flag in (
            (self.downloads.root, to_download, "--download-dir"),
            (self.extractions.root, to_extract, "--extract-dir"),
        ):
            place = disk.nearest_existing(folder)
            device, free = place.stat().st_dev, shutil.disk_usage(place).free
            needs[device] += size
            if needs[device] > free:
                extracting = f" and at least {format_size(to_extract)} to extract" if to_extract else ""
                text = (
                    f"The registered files need {format_size(to_download)} to download{extracting}, but the disk of "
                    f"{folder} has {format_size(free)} free. Make room, or choose another disk with {flag}."
                )
                # Where checksums are not enforced, the files may be of any size.
                if all(wanted.enforced for wanted in sizes):
                    raise DownloadError(text)
                report(Message(text, warning=True))
                return
