"""Files go to their final keys as multipart uploads that are left open, which no reader can see.

Completing one takes a single request, whatever its size.
"""

import base64
import hashlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from shardwriter.storage.object_store.retry import ObjectStoreError, unless_absent
from shardwriter.storage.object_store.storage import TOKEN, ObjectStorage
from shardwriter.storage.object_store.uploads import Upload, Uploads, lost_error
from shardwriter.storage.ownership import is_named_like_output
from shardwriter.storage.s3.client import listed, request
from shardwriter.units import GIB, MIB

LARGEST_COPY = 2 * GIB  # S3 copies at most 5 GB in one request.
_PART_BYTES = 8 * MIB
_MAX_PARTS = 10_000
_PARTS_AT_ONCE = 6


class S3Uploads(Uploads):
    def __init__(self, folder: ObjectStorage, journal: Path) -> None:
        super().__init__(journal)
        self._folder = folder
        self._room, self._parts = threading.Semaphore(_PARTS_AT_ONCE), ThreadPoolExecutor(_PARTS_AT_ONCE)

    def _request(self, operation: str, name: str, upload_id: str, **parameters: Any) -> dict[str, Any] | None:
        """Make one request about an upload. Return None if the upload is no longer open."""
        bucket, key = self._folder.bucket, self._folder.prefix + name
        return unless_absent(lambda: request(operation, bucket, Key=key, UploadId=upload_id, **parameters))

    def _stored_parts(self, upload: Upload) -> dict[int, str] | None:
        """ETags by part number, or None if the upload is no longer open."""
        place = self._folder / upload.name
        parts = listed("list_parts", place.bucket, "Parts", Key=place.key, UploadId=upload.id)
        return unless_absent(lambda: {part["PartNumber"]: part["ETag"] for part in parts})

    def _whole_parts(self, upload: Upload) -> list[str] | None:
        stored = self._stored_parts(upload) or {}
        etags = [stored.get(number + 1, "") for number in range(upload.parts)]
        return etags if _digest(etags) == upload.etags else None

    def is_whole(self, upload: Upload) -> bool:
        return self._whole_parts(upload) is not None

    def commit(self, upload: Upload, replaces: str) -> None:
        """A run that takes the lease aborts the uploads of the one that lost it, but MinIO does not list them all."""
        if etags := self._whole_parts(upload):
            parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]
            condition = {"IfMatch": f'"{replaces}"'} if replaces else {"IfNoneMatch": "*"}
            try:
                self._request(
                    "complete_multipart_upload", upload.name, upload.id, MultipartUpload={"Parts": parts}, **condition
                )
            except ObjectStoreError as error:
                if not error.unmet:
                    raise

    def send(self, name: str, path: Path) -> None:
        """Parts that an earlier run sent are not sent again."""
        place, upload = self._folder / name, self.by_name.get(name)
        stored = self._stored_parts(upload) if upload else None
        if upload is None or stored is None:
            self._discard_others_at(place.key)  # MinIO lists open uploads only by their whole key.
            token, stored = os.urandom(16).hex(), {}
            created = request("create_multipart_upload", place.bucket, Key=place.key, Metadata={TOKEN: token})
            upload = Upload(name, created["UploadId"], token)
        self._note(Upload(name, upload.id, upload.token))
        size, digest, sent = path.stat().st_size, hashlib.sha256(), list[Future[str]]()
        part_bytes, failed = max(_PART_BYTES, -(-size // _MAX_PARTS)), threading.Event()

        def finished(part: Future[str]) -> None:
            if part.exception():
                failed.set()
            self._room.release()

        with path.open("rb") as file:
            for number in range(1, max(1, -(-size // part_bytes)) + 1):  # An empty file is one empty part.
                content = file.read(part_bytes)
                digest.update(content)
                self._room.acquire()
                sent.append(self._parts.submit(self._send_part, upload, number, content, stored.get(number, "")))
                sent[-1].add_done_callback(finished)
                if failed.is_set():
                    break
        etags = [part.result() for part in sent]
        self._note(Upload(name, upload.id, upload.token, digest.hexdigest(), len(etags), _digest(etags)))

    def copy(self, name: str, source: ObjectStorage, sha256: str) -> None:
        place, token, stamp = self._folder / name, os.urandom(16).hex(), source.stamp()
        if stamp is None:
            raise lost_error(source)
        created = request("create_multipart_upload", place.bucket, Key=place.key, Metadata={TOKEN: token})
        self._note(upload := Upload(name, created["UploadId"], token))
        origin, etags = {"CopySource": {"Bucket": source.bucket, "Key": source.key}}, []
        for number, start in enumerate(range(0, stamp.size, LARGEST_COPY), 1):
            span = f"bytes={start}-{min(start + LARGEST_COPY, stamp.size) - 1}"
            part = {"PartNumber": number} | ({"CopySourceRange": span} if stamp.size > LARGEST_COPY else {})
            if not (copied := self._request("upload_part_copy", name, upload.id, **origin, **part)):
                raise lost_error(place)
            etags.append(copied["CopyPartResult"]["ETag"])
        etags = etags or [self._send_part(upload, 1, b"", "")]
        self._note(Upload(name, upload.id, token, sha256, len(etags), _digest(etags)))

    def _send_part(self, upload: Upload, number: int, content: bytes, stored_etag: str) -> str:
        md5 = hashlib.md5(content, usedforsecurity=False)
        if stored_etag.strip('"') == md5.hexdigest():
            return stored_etag
        part = {"PartNumber": number, "Body": content, "ContentMD5": base64.b64encode(md5.digest()).decode()}
        response = self._request("upload_part", upload.name, upload.id, **part)
        if response is None:
            raise lost_error(self._folder / upload.name)
        return str(response["ETag"])

    def discard_others(self) -> None:
        self._discard_others_at(self._folder.prefix)

    def _discard_others_at(self, prefix: str) -> None:
        """A user may be uploading a file of their own to this folder, so only names like a dataset's are touched."""
        ours, folder = {upload.id for upload in list(self.by_name.values())}, self._folder
        found = listed("list_multipart_uploads", folder.bucket, "Uploads", Prefix=prefix)
        others = [(each["Key"].removeprefix(folder.prefix), each["UploadId"]) for each in found]
        abandoned = [(name, each) for name, each in others if each not in ours and is_named_like_output(name)]
        folder.map(lambda upload: self._request("abort_multipart_upload", *upload), abandoned)


def _digest(etags: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(etag.strip('"') for etag in etags).encode()).hexdigest()[:16]
