"""A file that a builder asks for, and the check that what arrived is that file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shardwriter.compat import tfds_downloads
from shardwriter.compat.tfds_downloads import Identity
from shardwriter.download.remote import is_google_drive, is_web_page

_NEVER_A_PAGE = re.compile(
    r"\.(zip|tar|t?gz|t?bz2?|tb2|xz|zst|7z|rar|np[yz]|h5|hdf5|mat|pkl|parquet|tfrecords?|jsonl?|[ct]sv"
    r"|jpe?g|png|wav|flac|mp[34])$",
    re.I,
)


@dataclass(frozen=True)
class Wanted:
    """A file that a builder asks for. `enforced` is false under --skip-checksums and --register-checksums."""

    url: str
    subfolder: str
    registered: Identity | None
    enforced: bool

    @property
    def required(self) -> Identity | None:
        return self.registered if self.enforced else None

    @property
    def filename(self) -> str:
        """The name that a browser would save it under, or "" if nothing tells."""
        if self.registered and self.registered.filename:
            return self.registered.filename
        name = os.path.basename(unquote(urlsplit(self.url).path))
        return name if Path(name).suffix else ""

    @property
    def unique_name(self) -> str:
        return tfds_downloads.download_name(self.url)

    def expectation(self) -> str:
        if self.required:
            return f"{self.required.size:,} bytes with SHA-256 {self.required.sha256}"
        size = f"{self.registered.size:,} bytes are registered" if self.registered else "no checksum is registered"
        return f"{self.filename or 'a file'} ({size})"

    def objection(self, path: Path, found: Identity) -> str | None:
        """Say what `path` is in place of the wanted file, for an error message. None if it is that file."""
        if found.same_bytes(self.registered):
            return None
        with open(path, "rb") as file:
            is_page = is_web_page(file.read(1024))
        if is_page and (self.required or self._cannot_be_a_page(found)):
            return f"an HTML page of {found.size:,} bytes"
        if self.required:
            return (
                f"{found.size:,} bytes with SHA-256 {found.sha256}. If that file is right, --skip-checksums accepts it"
            )
        return None

    def _cannot_be_a_page(self, found: Identity) -> bool:
        far_too_small = self.registered is not None and found.size * 10 < self.registered.size
        return far_too_small or is_google_drive(self.url) or bool(_NEVER_A_PAGE.search(self.filename))


@dataclass(frozen=True)
class Obtained:
    """A wanted file on the disk, with the name of the method that extracts it."""

    wanted: Wanted
    path: Path
    identity: Identity
    method: str
    by_hand: bool = False
    tag: str | None = None  # by which its server tells whether it has changed

    @property
    def verified(self) -> bool:
        return self.identity.same_bytes(self.wanted.registered)
