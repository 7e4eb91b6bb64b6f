"""An `s3://bucket/key` address."""

import base64
import functools
import hashlib
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

from typing_extensions import Self

from shardwriter.storage.interface import Stamp
from shardwriter.storage.object_store.files import Content, checked_content
from shardwriter.storage.object_store.retry import ObjectStoreError, unless_absent
from shardwriter.storage.object_store.storage import TOKEN, Head, ObjectStorage
from shardwriter.storage.ownership import is_named_like_output
from shardwriter.storage.s3.client import listed, pages, request
from shardwriter.storage.s3.uploads import LARGEST_COPY, S3Uploads


class S3Storage(ObjectStorage):
    scheme = "s3"
    endpoint_variable = "AWS_ENDPOINT_URL"

    def request(self, operation: str, **parameters: Any) -> dict[str, Any]:
        return request(operation, self.bucket, Key=self.key, **parameters)

    def head(self) -> Head | None:
        try:
            found = unless_absent(lambda: self.request("head_object"))
        except ObjectStoreError as error:
            if error.status not in (301, 400, 403):
                raise
            # The refusal of a HEAD has no body. That of a GET names the cause, and renews expired credentials.
            unless_absent(lambda: self.get((0, 1)))
            found = unless_absent(lambda: self.request("head_object"))
        if found is None:
            return None
        age = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"]) - found["LastModified"]
        token = {name.lower(): value for name, value in found.get("Metadata", {}).items()}.get(TOKEN, "")
        return Head(_stamp(found["ContentLength"], found), age.total_seconds(), token)

    def get(self, span: tuple[int, int] | None = None, version: int | str | None = None) -> Content:
        wanted = {"Range": f"bytes={span[0]}-{sum(span) - 1}"} if span else {}
        found = self.request("get_object", **wanted, **({"IfMatch": f'"{version}"'} if version else {}))
        return checked_content(self, found["Body"], found.get("ContentRange"), found["ETag"].strip('"'), span, version)

    def put(self, content: bytes, *, replaces: str | None = None, token: str = "") -> str:
        extra: dict[str, Any] = {"Metadata": {TOKEN: token}} if token else {}
        if replaces is not None:
            extra |= {"IfMatch": f'"{replaces}"'} if replaces else {"IfNoneMatch": "*"}
        md5 = base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()
        return str(self.request("put_object", Body=content, ContentMD5=md5, **extra)["ETag"].strip('"'))

    def delete(self, version: str | None = None) -> None:
        """Many S3 servers know no conditional DELETE, so `version` is not checked."""
        self.request("delete_object")

    def copy_to(self, target: Self) -> None:
        source, stamp = {"Bucket": self.bucket, "Key": self.key}, self.stamp()
        if stamp is None or stamp.size <= LARGEST_COPY:
            target.request("copy_object", CopySource=source)
            return
        upload, parts = target.request("create_multipart_upload")["UploadId"], []
        for number, start in enumerate(range(0, stamp.size, LARGEST_COPY), 1):
            span = f"bytes={start}-{min(start + LARGEST_COPY, stamp.size) - 1}"
            copied = target.request(
                "upload_part_copy", UploadId=upload, PartNumber=number, CopySource=source, CopySourceRange=span
            )
            parts.append({"PartNumber": number, "ETag": copied["CopyPartResult"]["ETag"]})
        target.request("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts})

    def listed(self, prefix: str, *, deep: bool = True, page: int = 1000) -> Iterator[tuple[str, Stamp | None]]:
        shallow = {} if deep else {"Delimiter": "/"}
        for found in pages("list_objects_v2", self.bucket, Prefix=prefix, MaxKeys=page, **shallow):
            yield from ((entry["Key"], _stamp(entry["Size"], entry)) for entry in found.get("Contents", ()))
            yield from ((entry["Prefix"], None) for entry in found.get("CommonPrefixes", ()))

    def uploads(self, journal: Path) -> S3Uploads:
        return S3Uploads(self, journal)

    def open_uploads(self) -> Iterator[tuple[Self, int]]:
        for upload in listed("list_multipart_uploads", self.bucket, "Uploads", Prefix=self.prefix):
            place = self.at(upload["Key"])
            if is_named_like_output(place.name):
                parts = listed("list_parts", self.bucket, "Parts", Key=place.key, UploadId=upload["UploadId"])
                yield place.parent, unless_absent(functools.partial(sum, (part["Size"] for part in parts))) or 0


def _stamp(size: int, entry: dict[str, Any]) -> Stamp:
    return Stamp(size, entry["ETag"].strip('"'), int(entry["LastModified"].timestamp()))
