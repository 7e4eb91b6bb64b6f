"""TFDS's download folder: where a URL's file goes, and whether it is there already."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from shardwriter.compat import tfds_downloads
from shardwriter.compat.tfds_downloads import Identity
from shardwriter.download import disk
from shardwriter.download.claims import RECORDS_FOLDER
from shardwriter.download.remote import Interrupted, Refused, served_tag
from shardwriter.download.thread_pool import ThreadPool
from shardwriter.download.transfer import Part, RetryPolicy, Transfer
from shardwriter.download.wanted import Obtained, Wanted
from shardwriter.options import DownloadSettings
from shardwriter.storage.lock import lock_file


class DownloadFolder:
    """A file whose checksum is registered is named after that checksum, and any other after its URL.

    TFDS trusts the first kind of name and checks the .INFO file of the second. So a file that only
    --skip-checksums let through gets the second kind, and TFDS never takes it for the registered one.
    """

    def __init__(
        self, root: Path, dataset: str, registering: bool, settings: DownloadSettings, retries: RetryPolicy
    ) -> None:
        self.root = root
        self._dataset = dataset
        self._own_folder = tfds_downloads.dataset_folder(root, dataset)
        self._registering = registering
        self._settings = settings
        self._retries = retries
        self._outdated: set[Wanted] = set()

    def part(self, wanted: Wanted) -> Part:
        return Part.beside(self._folder(wanted) / wanted.unique_name)

    def is_current(self, file: Obtained, threads: ThreadPool) -> bool:
        """Whether the server still has this file. If not, it is downloaded again."""
        url = file.wanted.url
        try:
            tag = served_tag(url, self._retries.timeout, self._settings.verify_ssl)
        except (Refused, Interrupted) as error:
            threads.say(f"{url} can't be had now ({error}), so the earlier download of it is used.", warning=True)
            return True
        if tag is None or tag != file.tag:
            self._outdated.add(file.wanted)
        return file.wanted not in self._outdated

    def find(self, wanted: Wanted) -> Obtained | None:
        # Older versions of TFDS kept the files of all datasets in one folder.
        folders = (self._folder(wanted), self.root / wanted.subfolder)
        registered = wanted.registered
        names = [tfds_downloads.download_name(wanted.url, registered.sha256)] if registered else []
        for path in (folder / name for name in (*names, wanted.unique_name) for folder in folders):
            identity = tfds_downloads.read_info(path)
            if identity is None and path.name in names and tfds_downloads.info_file(path).exists():
                identity = registered
            if identity is None or not path.is_file() or path.stat().st_size != identity.size:
                continue
            if tfds_downloads.info_file(path).stat().st_mtime < self._settings.not_before:
                continue
            if registered and self._registering and not identity.same_bytes(registered):
                continue
            if not wanted.objection(path, identity):
                tag = None if wanted.required else self._stored_tag(wanted, identity)
                return Obtained(wanted, path, identity, tfds_downloads.method_for_path(path), tag=tag)
        return None

    def tidy(self, wanted: Wanted) -> None:
        """Drop the part left by a killed run, now that the file has come some other way."""
        part = self.part(wanted)
        if part.data.exists() or part.note.exists() or part.lock.exists():
            disk.remove_if_abandoned(part.lock, part.data, part.note)

    def download(self, wanted: Wanted, threads: ThreadPool) -> Obtained:
        part = self.part(wanted)
        with lock_file(part.lock, lambda: threads.wait_for_other_run(wanted.url)):
            found = None if wanted in self._outdated else self.find(wanted)
            obtained = found or self._transfer(wanted, part, threads)
            part.discard()
        threads.downloading.set(wanted.url, obtained.identity.size, obtained.identity.size)
        return obtained

    def _transfer(self, wanted: Wanted, part: Part, threads: ThreadPool) -> Obtained:
        transfer = Transfer(wanted, part, self._retries, self._settings.verify_ssl, threads)
        identity = transfer.run()
        if objection := wanted.objection(part.data, identity):
            part.discard()
            raise Refused(objection)
        path = self._folder(wanted) / self._name(wanted, identity)
        # A file that came again as it was stays, and so does what was extracted from it.
        if not (wanted in self._outdated and path.is_file() and identity.same_bytes(tfds_downloads.read_info(path))):
            # In this order, a kill can't leave one file under the description of another.
            path.unlink(missing_ok=True)
            disk.write_json(
                tfds_downloads.info_file(path), tfds_downloads.info_contents(wanted.url, self._dataset, identity)
            )
            disk.publish(part.data, path)
        if tag := None if wanted.required else transfer.tag:
            self._tag_file(wanted).parent.mkdir(parents=True, exist_ok=True)
            disk.write_json(self._tag_file(wanted), {identity.sha256: tag})
        return Obtained(wanted, path, identity, tfds_downloads.method_for_path(path), tag=tag)

    def _tag_file(self, wanted: Wanted) -> Path:
        name = hashlib.sha256(f"{self._dataset} {wanted.url}".encode(errors="replace")).hexdigest()[:20]
        return self.root / RECORDS_FOLDER / "revisions" / name

    def _stored_tag(self, wanted: Wanted, identity: Identity) -> str | None:
        with suppress(OSError, ValueError, KeyError):
            return str(json.loads(self._tag_file(wanted).read_bytes())[identity.sha256])
        return None

    def _name(self, wanted: Wanted, identity: Identity) -> str:
        by_checksum = self._registering or identity.same_bytes(wanted.registered)
        return tfds_downloads.download_name(wanted.url, identity.sha256 if by_checksum else None)

    def _folder(self, wanted: Wanted) -> Path:
        return self._own_folder / wanted.subfolder
