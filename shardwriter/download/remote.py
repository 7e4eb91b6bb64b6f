"""One request for a file, or for the rest of it: HTTP, Google Drive, FTP, or a path that etils can open."""

import email.utils
import http.client
import os
import re
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import TYPE_CHECKING
from urllib.parse import urlencode, urljoin, urlsplit

from etils import epath

from shardwriter.compat import tfds_downloads
from shardwriter.units import MIB

if TYPE_CHECKING:
    import requests  # Most builds download nothing, and the import would take a tenth of their start-up.

_BLOCK = MIB // 4
_WORTH_ANOTHER_TRY = {408, 425, 429, 500, 502, 503, 504}
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)*<(!doctype html|html|head|body)", re.I | re.S
)


class Refused(Exception):
    """The file can't be had from this address, however often we ask."""


class Interrupted(Exception):
    """This try failed, and another may not."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class TimedOut(Interrupted):
    """The server sent nothing, or next to nothing, for too long."""


@dataclass(frozen=True)
class Revision:
    """What a server says of the file it is sending. Two parts fit together only if this is the same for both."""

    filename: str
    size: int | None = None
    validator: str | None = None

    @property
    def tag(self) -> str | None:
        """Differs once the file has changed. None if the server gives no way to tell."""
        return self.validator and f"{self.size} {self.validator}"


@dataclass(frozen=True)
class Body:
    """Where `end_is_marked` is false, a cut connection looks just like the end of the file."""

    revision: Revision
    start: int
    blocks: Iterator[bytes]
    end_is_marked: bool = True


def is_web_page(start: bytes) -> bool:
    return bool(_WEB_PAGE.match(start[:1024]))


def is_google_drive(url: str) -> bool:
    return urlsplit(url).hostname == "drive.google.com"


@contextmanager
def open_url(url: str, start: int, validator: str | None, timeout: float, verify_ssl: bool) -> Iterator[Body]:
    """Ask for the bytes from `start` on. The answer may begin at 0 instead."""
    with ExitStack() as stack:
        with _translated_errors(timeout):
            scheme = urlsplit(url).scheme
            if scheme in ("http", "https"):
                body = _open_http(stack, url, start, validator, timeout, verify_ssl)
            elif scheme == "ftp":
                response = stack.enter_context(urllib.request.urlopen(url, timeout=timeout))
                revision = Revision(tfds_downloads.served_name(response), _number(response.headers["Content-Length"]))
                body = Body(revision, 0, _blocks(response.read1, timeout), revision.size is not None)
            else:
                try:
                    file = stack.enter_context(epath.Path(url.removeprefix("file://")).open("rb"))
                except Exception as error:  # Each storage backend has errors of its own.
                    raise Refused(f"it can't be opened ({error})") from error
                body = Body(Revision(os.path.basename(url)), 0, _blocks(file.read, timeout))
        yield body


def served_tag(url: str, timeout: float, verify_ssl: bool) -> str | None:
    """The `tag` of the file that the server has now. Raises Refused or Interrupted if it can't be asked."""
    with open_url(url, 0, None, timeout, verify_ssl) as body:
        return body.revision.tag


def _open_http(stack: ExitStack, url: str, start: int, validator: str | None, timeout: float, verify_ssl: bool) -> Body:
    import requests

    session = stack.enter_context(requests.Session())
    # Ranges count bytes as they are sent, so the server must not compress them on the way.
    session.headers["Accept-Encoding"] = "identity"

    def get(address: str, start: int) -> requests.Response:
        headers = {"Range": f"bytes={start}-"} if start else {}
        if start and validator:
            headers["If-Range"] = validator
        response = session.get(address, headers=headers, stream=True, timeout=timeout, verify=verify_ssl)
        stack.enter_context(response)
        if start and (response.status_code == 416 or (response.status_code == 206 and _is_encoded(response))):
            response.close()
            return get(address, 0)
        _check_status(response)
        return response

    response = get(url, start)
    if is_google_drive(url) and "Content-Disposition" not in response.headers:
        if response.status_code == 206:
            response = get(url, 0)
        response = get(_confirmed_address(response), start)

    headers = response.headers
    first, size = 0, _number(headers.get("Content-Length"))
    if response.status_code == 206:
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", headers.get("Content-Range", ""))
        first, size = (int(match[1]), _number(match[2])) if match else (-1, None)
    tag = headers.get("ETag", "")
    current = tag if tag and not tag.startswith("W/") else headers.get("Last-Modified")
    name = tfds_downloads.served_name(response)
    revision = Revision(name) if _is_encoded(response) else Revision(name, size, current)
    blocks = _blocks(lambda most: response.raw.read1(most, decode_content=True), timeout)
    return Body(revision, first, blocks, size is not None or response.raw.chunked)


def _is_encoded(response: "requests.Response") -> bool:
    return response.headers.get("Content-Encoding", "identity").lower() != "identity"


def _number(header: str | None) -> int | None:
    return int(header) if header and header.isdecimal() else None


def _check_status(response: "requests.Response") -> None:
    if response.status_code not in (200, 206):
        answer = f"the server answered {response.status_code} {response.reason}".rstrip()
        if response.status_code in _WORTH_ANOTHER_TRY:
            raise Interrupted(answer, _retry_after(response.headers))
        raise Refused(answer)


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds seconds or a date. A date is by the server's clock, which ours may not agree with."""
    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return min(float(asked), 1e9)
    then, now = _timestamp(asked), _timestamp(headers.get("Date", "")) or time.time()
    return max(then - now, 0) if then else 0


def _timestamp(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        parts = email.utils.parsedate_tz(date)
        return email.utils.mktime_tz(parts) if parts else None
    return None


def _blocks(read: Callable[[int], bytes], timeout: float) -> Iterator[bytes]:
    with _translated_errors(timeout):
        while block := read(_BLOCK):
            yield block


@contextmanager
def _translated_errors(timeout: float) -> Iterator[None]:
    import requests
    import urllib3

    try:
        yield
    except (ValueError, requests.TooManyRedirects) as error:
        raise Refused(str(error)) from error
    except (OSError, EOFError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
        cause: BaseException = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            raise Refused(f"its certificate is not trusted ({cause}); REQUESTS_CA_BUNDLE names the CAs") from error
        if isinstance(cause, TimeoutError):
            raise TimedOut(f"the server was silent for {timeout:g} s") from error
        if isinstance(cause, http.client.IncompleteRead):
            raise Interrupted("the connection was cut") from error
        route = "the connection to the proxy" if isinstance(error, requests.exceptions.ProxyError) else "the connection"
        raise Interrupted(f"{route} failed ({cause})") from error


class _DrivePage(HTMLParser):
    """Google Drive puts a page with a form before any file that is too large for its virus scan."""

    def __init__(self) -> None:
        super().__init__()
        self.action = ""
        self.fields: dict[str, str] = {}
        self.title = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "form" and not self.action:
            self.action = values.get("action", "")
        elif tag == "input" and values.get("name"):
            self.fields[values["name"]] = values.get("value", "")

    def handle_data(self, data: str) -> None:
        if self.lasttag == "title" and not self.title:
            self.title = data.strip()


def _confirmed_address(response: "requests.Response") -> str:
    page = _DrivePage()
    page.feed(response.raw.read(MIB, decode_content=True).decode(errors="replace"))
    if not page.action:
        raise Refused(f"Google Drive sent a page ({page.title or 'untitled'}) with no way on to the file")
    query = ("&" if "?" in page.action else "?") + urlencode(page.fields) if page.fields else ""
    return urljoin(response.url, page.action + query)
