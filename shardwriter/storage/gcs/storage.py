"""A `gs://bucket/key` address. An object's version is its generation, and every condition is a precondition on that."""

import io
import os
import re
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from typing_extensions import Self

from shardwriter.format.checksums import sha256_of
from shardwriter.storage.gcs.client import call, last_headers
from shardwriter.storage.interface import Answer, Stamp
from shardwriter.storage.object_store import retry
from shardwriter.storage.object_store.files import Content, checked_content
from shardwriter.storage.object_store.retry import ObjectStoreError, unless_absent
from shardwriter.storage.object_store.storage import TOKEN, Head, ObjectStorage
from shardwriter.storage.object_store.uploads import Upload, Uploads
from shardwriter.units import MIB

_CHUNK_BYTES = 16 * MIB  # A multiple of 256 KiB, as GCS demands.
_TOKEN = re.compile("[0-9a-f]{32}")
_LISTED_FIELDS = "nextPageToken,prefixes,items(name,size,generation)"


class GcsStorage(ObjectStorage):
    scheme = "gs"
    endpoint_variable = "STORAGE_EMULATOR_HOST"

    def _call(self, request: Callable[[Any], Answer], token: str = "") -> Answer:
        """Make one request. `request` is given this object's Blob."""

        def with_blob(bucket: Any) -> Answer:
            blob = bucket.blob(self.key)
            if token:
                blob.metadata = {TOKEN: token}
            return request(blob)

        return call(with_blob, self.bucket, self)

    def head(self) -> Head | None:
        def request(blob: Any) -> Head:
            blob.reload(**_once())
            age = parsedate_to_datetime(last_headers()["Date"]) - blob.time_created
            return Head(_stamp(blob), age.total_seconds(), (blob.metadata or {}).get(TOKEN, ""))

        return unless_absent(lambda: self._call(request))

    def get(self, span: tuple[int, int] | None = None, version: int | str | None = None) -> Content:
        def request(blob: Any) -> tuple[bytes, str | None, int | None]:
            first, last = (span[0], sum(span) - 1) if span else (None, None)
            received = _Received()
            blob.download_to_file(
                received,
                start=first,
                end=last,
                raw_download=True,
                if_generation_match=version or None,
                checksum=None,
                **_once(),
            )
            return received.getvalue(), last_headers().get("Content-Range"), blob.generation

        data, content_range, generation = self._call(request)
        found = str(generation or version or _generation(self.stamp()))
        return checked_content(self, data, content_range, found, span, version)

    def put(self, content: bytes, *, replaces: str | None = None, token: str = "") -> str:
        def request(blob: Any) -> str:
            settings = _once(len(content)) | {"if_generation_match": _condition(replaces), "checksum": "crc32c"}
            blob.upload_from_string(content, "application/octet-stream", **settings)
            return str(blob.generation)

        return self._call(request, token)

    def put_file(self, path: Path, token: str) -> str:
        """Upload a file of any size to a key of its own. Returns the object's generation."""

        def request(blob: Any) -> str:
            from google.cloud.storage.retry import DEFAULT_RETRY

            # The client tries a chunk again by itself, so that a failure does not cost the whole file.
            settings = _once(_CHUNK_BYTES) | {
                "retry": DEFAULT_RETRY.with_delay(retry.FIRST_PAUSE).with_timeout(retry.SILENT_SECONDS)
            }
            blob.chunk_size = _CHUNK_BYTES
            blob.upload_from_filename(path, "application/octet-stream", checksum="crc32c", **settings)
            return str(blob.generation)

        return self._call(request, token)

    def delete(self, version: str | None = None) -> None:
        try:
            self._call(lambda blob: blob.delete(if_generation_match=version, **_once()))
        except ObjectStoreError as error:
            if not error.unmet:
                raise

    def copy_to(self, target: Self, replaces: str | None = None, mark: str = "") -> None:
        """Copy the object. Within one location and storage class, this is one request that moves no bytes."""
        token = None

        def request(blob: Any) -> Any:
            source = blob.client.bucket(self.bucket, blob.user_project).blob(self.key)
            return blob.rewrite(source, token, if_generation_match=_condition(replaces), **_once())[0]

        while token := target._call(request, mark):
            pass

    def listed(self, prefix: str, *, deep: bool = True, page: int = 1000) -> Iterator[tuple[str, Stamp | None]]:
        token = None

        def request(bucket: Any) -> tuple[list[tuple[str, Stamp | None]], Any]:
            query = {"prefix": prefix, "delimiter": None if deep else "/", "fields": _LISTED_FIELDS}
            listing = bucket.list_blobs(page_size=page, page_token=token, **query, **_once())
            found = next(listing.pages)
            entries = [*((blob.name, _stamp(blob)) for blob in found), *((folder, None) for folder in found.prefixes)]
            return entries, listing.next_page_token

        while True:
            entries, token = call(request, self.bucket, self.at(prefix))
            yield from entries
            if not token:
                return

    def uploads(self, journal: Path) -> Uploads:
        return _GcsUploads(self, journal)

    def open_uploads(self) -> Iterator[tuple[Self, int]]:
        for key, stamp in self.listed(self.prefix):
            folder, _, name = key.rpartition("/")
            if stamp and folder.endswith(".uploads") and _TOKEN.fullmatch(name):
                yield self.at(folder.removesuffix(".uploads")), stamp.size


class _GcsUploads(Uploads):
    """Each waits as an object in `VERSION.uploads`, and is committed by a copy within the server."""

    def __init__(self, folder: GcsStorage, journal: Path) -> None:
        super().__init__(journal)
        self._folder, self._waiting = folder, folder.with_suffix_added(".uploads")

    def send(self, name: str, path: Path) -> None:
        token = os.urandom(16).hex()
        self._note(Upload(name, token, token))
        generation = (self._waiting / token).put_file(path, token)
        self._note(Upload(name, token, token, sha256_of(path), 1, generation))

    def copy(self, name: str, source: GcsStorage, sha256: str) -> None:
        token = os.urandom(16).hex()
        self._note(Upload(name, token, token))
        source.copy_to(waiting := self._waiting / token, mark=token)
        self._note(Upload(name, token, token, sha256, 1, _generation(waiting.stamp())))

    def is_whole(self, upload: Upload) -> bool:
        return bool(upload.etags) and _generation((self._waiting / upload.id).stamp()) == upload.etags

    def commit(self, upload: Upload, replaces: str) -> None:
        try:
            (self._waiting / upload.id).copy_to(self._folder / upload.name, replaces)
        except ObjectStoreError as error:
            if not error.unmet:
                raise

    def discard_others(self) -> None:
        ours = {upload.id for upload in self.by_name.values()}
        self._waiting.delete_files(name for name in self._waiting.files().keys() - ours if _TOKEN.fullmatch(name))


class _Received(io.BytesIO):
    def __init__(self) -> None:
        self._began = time.monotonic()

    def write(self, data: Any) -> int:
        retry.require_in_time(self._began, self.tell() + len(data))
        return super().write(data)


def _once(size: int = 0) -> dict[str, Any]:
    """The settings for one try at sending so many bytes. Sending counts against the timeout for connecting."""
    return {"retry": None, "timeout": (retry.deadline_for(size), retry.SILENT_SECONDS)}


def _stamp(blob: Any) -> Stamp:
    return Stamp(blob.size, str(blob.generation), 0)


def _generation(stamp: Stamp | None) -> str:
    return str(stamp.version) if stamp else ""


def _condition(replaces: str | None) -> str | None:
    """Return the generation that a write must find. To GCS, generation 0 means that the key is free."""
    return "0" if replaces == "" else replaces
