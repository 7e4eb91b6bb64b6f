"""Every request to S3: the user's AWS settings, one connection pool for each process, and a deadline."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from shardwriter.errors import UsageError
from shardwriter.storage.object_store import retry
from shardwriter.storage.s3 import errors

_CHUNK_BYTES = 256 << 10
_MARKERS = {
    "list_objects_v2": ("ContinuationToken",),
    "list_multipart_uploads": ("KeyMarker", "UploadIdMarker"),
    "list_parts": ("PartNumberMarker",),
}
_connecting: dict[int, threading.Lock] = {}
# By process and settings. Sockets must not cross a fork, and the parent's client stays here so that a child
# never closes them.
_connections: dict[object, "_Connection"] = {}


class _Connection(NamedTuple):
    client: Any
    is_signed: bool


def request(operation: str, bucket: str, **parameters: Any) -> dict[str, Any]:
    """One S3 operation, by botocore's names. A response's `Body` comes as bytes."""
    place = f"s3://{bucket}/{parameters.get('Key') or parameters.get('Prefix', '')}"
    attempt = functools.partial(_try_once, operation, place, {"Bucket": bucket, **parameters})
    try:
        return retry.retrying(attempt)
    except retry.ObjectStoreError as error:
        if not error.needs_credentials:
            raise
    # botocore renews a role's credentials. Those in a file that another program renews are read only on connecting.
    _connections.pop(_settings(), None)
    return retry.retrying(attempt)


def pages(operation: str, bucket: str, **parameters: Any) -> Iterator[dict[str, Any]]:
    """The pages of a listing, each fetched when it is wanted."""
    while True:
        yield (page := request(operation, bucket, **parameters))
        if not page.get("IsTruncated"):
            return
        parameters |= {marker: page[f"Next{marker}"] for marker in _MARKERS[operation]}


def listed(operation: str, bucket: str, kind: str, **parameters: Any) -> Iterator[dict[str, Any]]:
    return (entry for page in pages(operation, bucket, **parameters) for entry in page.get(kind, ()))


def _try_once(operation: str, place: str, parameters: dict[str, Any]) -> dict[str, Any]:
    connection = _connection()
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError
    from urllib3.exceptions import HTTPError

    if os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester":
        parameters = {"RequestPayer": "requester", **parameters}
    try:
        response: dict[str, Any] = getattr(connection.client, operation)(**parameters)
        if body := response.get("Body"):
            response["Body"] = _read_in_time(body)
        return response
    except ClientError as error:
        raise errors.refused(error, place, signed=connection.is_signed) from None
    except (OSError, BotoCoreError, ResponseParserError, HTTPError, RuntimeError) as error:
        raise errors.unanswered(error, place) from None


def _read_in_time(body: Any) -> bytes:
    chunks, began = [], time.monotonic()
    with contextlib.closing(body):
        for chunk in body.iter_chunks(_CHUNK_BYTES):
            chunks.append(chunk)
            retry.require_in_time(began, len(chunks) * _CHUNK_BYTES)
    return b"".join(chunks)


def _settings() -> object:
    return os.getpid(), *sorted((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


def _connection() -> _Connection:
    settings = _settings()
    with _connecting.setdefault(os.getpid(), threading.Lock()):
        return _connections.get(settings) or _connections.setdefault(settings, _connect())


def _connect() -> _Connection:
    try:
        import botocore.session
    except ImportError:
        raise UsageError("S3 needs the package botocore. Install shardwriter with its s3 extra.") from None
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    config: dict[str, Any] = {
        "max_pool_connections": retry.CONNECTIONS,
        "connect_timeout": retry.SILENT_SECONDS,
        "read_timeout": retry.SILENT_SECONDS,
        # botocore doesn't retry a body that is cut. `request` does, and two layers of retries would multiply.
        "retries": {"total_max_attempts": 1},
        # We send Content-MD5 and check what we read. The newer checksums fail on many S3-compatible servers.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
    }
    try:
        session = botocore.session.Session()
        session.register("before-sign.s3", _send_body_at_once)
        if region := os.environ.get("AWS_REGION"):  # botocore knows only AWS_DEFAULT_REGION. `aws` prefers this one.
            session.set_config_variable("region", region)
        unsigned = os.environ.get("AWS_NO_SIGN_REQUEST", "").lower() in ("1", "true", "yes")
        if unsigned or session.get_credentials() is None:
            config["signature_version"] = botocore.UNSIGNED
        return _Connection(session.create_client("s3", config=Config(**config)), "signature_version" not in config)
    except (BotoCoreError, ClientError, ValueError) as error:
        raise UsageError(f"The AWS settings are wrong: {error}. Check AWS_PROFILE and AWS_ENDPOINT_URL.") from None


def _send_body_at_once(request: Any, **_: Any) -> None:
    """Waiting for "100 Continue" costs each upload a round trip."""
    del request.headers["Expect"]
