"""Every call to Google's client for GCS: its standard credentials, one pool for each process, and our errors."""

import functools
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shardwriter.compat.gcs import without_bucket_lookups
from shardwriter.errors import UsageError
from shardwriter.storage.object_store import retry
from shardwriter.storage.object_store.retry import ObjectStoreError, object_store_error

_Answer = TypeVar("_Answer")
_GOOGLE = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_SETTINGS = ("STORAGE_EMULATOR_HOST", "API_ENDPOINT_OVERRIDE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG")
_LOG_IN = "Run gcloud auth application-default login, set GOOGLE_APPLICATION_CREDENTIALS"
_connecting: dict[int, threading.Lock] = {}
_connections: dict[object, "_Connection"] = {}  # By process and settings, since sockets must not cross a fork.


_last = threading.local()


def call(request: Callable[[Any], _Answer], bucket: str, place: object) -> _Answer:
    """Make one request, with our retries and errors.

    `request` is given the client's Bucket. It should pass `retry=None`, since two layers would multiply.
    """
    return retry.retrying(functools.partial(_try_once, request, bucket, place))


def last_headers() -> Mapping[str, str]:
    """Return the headers of this thread's last answer.

    The client does not pass on the server's date, or the size behind a range.
    """
    headers: Mapping[str, str] = _last.response.headers
    return headers


def _try_once(request: Callable[[Any], _Answer], bucket: str, place: object) -> _Answer:
    settings = os.getpid(), *map(os.environ.get, _SETTINGS)
    for is_fresh in (False, True):
        with _connecting.setdefault(os.getpid(), threading.Lock()):
            connection = _connections.get(settings) or _connections.setdefault(settings, _Connection())
        try:
            return connection.send(request, bucket, place)
        except ObjectStoreError as error:
            if error.status != 401 or is_fresh:
                raise
        _connections.pop(settings, None)  # The token was withdrawn, or credentials have turned up since.
    raise AssertionError


class _Connection:
    def __init__(self) -> None:
        try:
            from google.cloud import storage
        except ImportError:
            raise UsageError("GCS needs google-cloud-storage. Install shardwriter with its gcs extra.") from None
        import requests
        from google.auth.credentials import AnonymousCredentials
        from google.auth.transport.requests import AuthorizedSession

        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        endpoint = (emulator or os.environ.get("API_ENDPOINT_OVERRIDE") or _GOOGLE).rstrip("/")
        endpoint = endpoint if "://" in endpoint else f"http://{endpoint}"
        found = None if emulator else _default_credentials()
        self._is_signed, credentials = found is not None, found or AnonymousCredentials()
        session = AuthorizedSession(credentials, refresh_status_codes=())
        session.mount(endpoint, requests.adapters.HTTPAdapter(pool_maxsize=retry.CONNECTIONS))
        session.hooks["response"].append(lambda response, **_: setattr(_last, "response", response))
        client = storage.Client(None, credentials, session, client_options={"api_endpoint": endpoint})
        self._client = without_bucket_lookups(client)

    def send(self, request: Callable[[Any], _Answer], bucket: str, place: object) -> _Answer:
        import urllib3
        from google.api_core.exceptions import GoogleAPIError
        from google.auth import exceptions
        from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

        try:
            return request(self._client.bucket(bucket, os.environ.get("GOOGLE_CLOUD_QUOTA_PROJECT") or None))
        except (GoogleAPIError, InvalidResponse) as error:
            raise _refused(getattr(error, "response", None) or _last.response, place, signed=self._is_signed) from None
        except DataCorruption:
            raise ObjectStoreError(
                f"{place} was damaged on its way to GCS. Check the network, and run again."
            ) from None
        except exceptions.RefreshError as error:
            text = f"{place}: Google gave no token for your credentials ({error}). They may have expired."
            text += f" {_LOG_IN} to a valid key, and check this machine's clock."
            raise object_store_error(text, transient=bool(error.retryable)) from None
        except (OSError, urllib3.exceptions.HTTPError, exceptions.TransportError) as error:
            # The error's own text may hold an upload's URL, which is as good as a password.
            text = f"{place}: no whole answer came ({type(error).__name__})."
            raise object_store_error(f"{text} Check the network and STORAGE_EMULATOR_HOST.", transient=True) from None


def _default_credentials() -> Any:
    """Having none is no error, since the bucket may be public. Naming some that don't work is one."""
    import google.auth.exceptions

    try:
        return google.auth.default([_SCOPE])[0]
    except google.auth.exceptions.GoogleAuthError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise UsageError(f"GOOGLE_APPLICATION_CREDENTIALS can't be used: {error}") from None
        return None


def _refused(response: Any, place: object, *, signed: bool) -> ObjectStoreError:
    status, path = response.status_code, response.url.partition("?")[0]
    try:
        said = str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        said = response.content[:300].decode(errors="replace")
    transient = status in retry.TRANSIENT_STATUSES
    no_bucket = status == 404 and (path.endswith("/o") or "bucket does not exist" in said)
    if transient:
        remedy = "Run again later."
    elif no_bucket:
        remedy = "Check the bucket's name, or create the bucket."
    elif "requester pays" in said.lower():
        remedy = "Set GOOGLE_CLOUD_QUOTA_PROJECT to the project that is to pay."
    elif "KMS" in said:
        remedy = "The bucket's KMS key must be enabled, and open to the project's Cloud Storage service agent."
    elif status in (401, 403) and not signed:
        remedy = f"No Google credentials were found, and this is not public. {_LOG_IN}, or use a service account."
    elif status in (401, 403):
        remedy = "Check your Google credentials, their role on the bucket, and the machine's access scopes."
    else:
        remedy = "Check the address."
    message = f"{place}: GCS answered {status} ({said.strip().rstrip('.')}). {remedy}"
    return object_store_error(message, status, transient=transient, absent=status == 404 and not no_bucket)
