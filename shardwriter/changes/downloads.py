"""A builder's downloads, as dependencies. A checksum says what a file is. Without one, only its server can."""

from collections.abc import Iterable, Iterator
from typing import Any

from shardwriter.changes.digest import digest_values
from shardwriter.changes.files import file_state
from shardwriter.compat import tfds_downloads
from shardwriter.download.remote import Interrupted, Refused, served_tag
from shardwriter.download.transfer import RetryPolicy
from shardwriter.download.wanted import Obtained
from shardwriter.format.recipe import Dependency, Kind
from shardwriter.options import DownloadSettings
from shardwriter.owners import Owner, owner_of_file


def download_dependencies(builder: Any, files: Iterable[Obtained]) -> Iterator[Dependency]:
    for file in files:
        if not (file.verified or file.by_hand):
            yield Kind.DOWNLOAD, file.wanted.url, file.tag
        elif not file.verified:
            yield Kind.NAMED, str(file.path), file_state(str(file.path))
    checksums = tfds_downloads.checksums_file(builder)
    if checksums and checksums.exists() and owner_of_file(str(checksums)) is Owner.USER:
        yield Kind.NAMED, str(checksums), file_state(str(checksums))


def digest_unchecked(files: Iterable[Obtained]) -> str:
    return digest_values(sorted((file.wanted.url, file.identity.sha256) for file in files if not file.verified))


def served_state(settings: DownloadSettings, url: str) -> str | None:
    try:
        return served_tag(url, RetryPolicy().timeout, settings.verify_ssl)
    except (Refused, Interrupted):
        return None
