"""Mounts that lack a call on which building and publishing rest, such as those of a bucket."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from shardwriter.errors import BuildError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOLCK, errno.EXDEV, errno.EPERM)


@contextlib.contextmanager
def needed_to(action: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise BuildError(
            f"The file system of {folder} can't {action} ({error.strerror}), so a build there would not be safe. "
            "If it is a mounted bucket, give its gs:// or s3:// address as --data-dir. If it is Lustre or NFS, mount "
            "it with locks (-o flock, or without nolock). Or build on a local disk, and copy the result."
        ) from None
