"""File systems that lack a call, or refuse one. The errors are injected, as their makers document them."""

import errno
import fcntl
import functools
import os
import pathlib
import stat

import pytest

from tests.harness import Toy


def refuse(code):
    raise OSError(code, os.strerror(code))


def without_locks():
    fcntl.flock = lambda *_: refuse(errno.ENOSYS)


def without_folder_sync():
    sync = os.fsync
    os.fsync = lambda number: refuse(errno.EINVAL) if stat.S_ISDIR(os.fstat(number).st_mode) else sync(number)


def without_folder_renames():
    rename = pathlib.Path.rename
    pathlib.Path.rename = lambda path, to: refuse(errno.ENOTSUP) if path.is_dir() else rename(path, to)


@pytest.mark.parametrize(
    ("mount", "lack"),
    [
        (without_locks, "lock a file"),
        (without_folder_sync, "sync a folder"),
        (without_folder_renames, "rename a folder"),
    ],
)
def test_a_mount_that_lacks_a_call_is_found_before_the_build(tmp_path, mount, lack):
    toy = Toy(tmp_path).define("log('ran')\nyield 0, {'n': 0}")
    error = toy.run(status=1, before=mount).err
    assert f"can't {lack}" in error and "gs://" in error
    assert toy.take_log() == []


def in_a_lower_layer(folder):
    from shardwriter.format import durable

    rename, durable.exchange = os.rename, lambda *_: False
    os.rename = lambda source, to: refuse(errno.EXDEV) if str(source) == str(folder) else rename(source, to)


def test_a_dataset_in_a_lower_layer_is_replaced_and_the_users_files_stay(tmp_path):
    toy = Toy(tmp_path).define("yield 0, {'n': 1}")
    toy.run()
    (toy.version / "notes.txt").write_text("mine")
    toy.define("yield 0, {'n': 2}").run(before=functools.partial(in_a_lower_layer, toy.version))
    assert toy.values() == [2]
    assert (toy.version / "notes.txt").read_text() == "mine"
