"""Downloads and extraction as a user of the command meets them: progress, kills and errors."""

import fcntl
import os
import pty
import random
import re
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import shardwriter
from tests.download.loopback import Reply, tar_of

URL = "https://files.example/texts.tar.gz"
TEXTS = {f"{number:02}.txt": random.Random(number).randbytes(30_000) for number in range(40)}
ARCHIVE = tar_of({"inner.tar.gz": tar_of(TEXTS)})
BUILDER = f"""
import os, sys, time
import tensorflow_datasets as tfds

def stop_halfway(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".part/20.txt"):
        time.sleep(600)

if "STOP_EXTRACTING" in os.environ:
    sys.addaudithook(stop_halfway)

class Texts(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = tfds.features.FeaturesDict({{"name": tfds.features.Text(), "body": tfds.features.Text()}})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        outer = dl_manager.download_and_extract("{URL}")
        return {{"train": self._generate_examples(dl_manager.extract(outer / "inner.tar.gz"))}}

    def _generate_examples(self, folder):
        for path in folder.iterdir():
            yield path.name, {{"name": path.name, "body": path.read_bytes()}}
"""


@pytest.fixture
def command(site, tmp_path):
    """The builder lies beside the site's checksums.tsv, and downloads into the site's folder."""
    site.register(URL, ARCHIVE, "texts.tar.gz")
    (tmp_path / "texts.py").write_text(BUILDER)
    program = Path(sys.executable).with_name("shardwriter")
    return [program, "prepare", tmp_path / "texts.py", "--data-dir", tmp_path, "--workers", "2"]


def run(command):
    return subprocess.run(command, capture_output=True, text=True)


def built_texts(data_dir):
    examples = shardwriter.open(data_dir / "texts/1.0.0", split="train")
    return {os.fsdecode(example["name"]): example["body"] for example in examples}


def stop_once_shown(command, bar, signal_number, **environment):
    """Runs the command on a terminal until it draws `bar`, then signals it alone, and returns its exit status."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    process = subprocess.Popen(command, stderr=theirs, env=os.environ | environment)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        try:
            while not re.search(bar, shown):
                shown += terminal.read(4096) or pytest.fail(shown.decode())
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal_number)
            with suppress(OSError):  # Linux reports the terminal's end as an error.
                while terminal.read(4096):
                    pass
            status = process.wait()
        finally:
            process.kill()
    while any(map(is_alive, children)):
        time.sleep(0.05)
    return status


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_download_shows_a_bar_and_goes_on_after_a_kill(command, site, server, tmp_path, signal_number, status):
    server.serve(URL, Reply(ARCHIVE, stop_at=len(ARCHIVE) * 3 // 4, then="stall"), ARCHIVE)
    assert stop_once_shown(command, rb"\| downloading: [1-9]\d\d[^\r]*KiB,", signal_number) == status
    (part,) = site.downloads.rglob("*.part")
    received = part.stat().st_size
    assert received
    again = run(command)
    assert again.returncode == 0, again.stderr
    assert server.ranges_asked[URL] == [0, received]
    assert re.search(r"downloading: .* done in .*extracting: .* done in ", again.stderr, re.DOTALL)
    assert built_texts(tmp_path) == TEXTS
    assert site.leftovers() == []


def test_an_extraction_shows_a_bar_and_is_done_again_after_a_kill(command, site, server, tmp_path):
    server.serve(URL, ARCHIVE)
    bar = rb"\| extracting: [5-6]\d\d[^\r]*KiB,"
    assert stop_once_shown(command, bar, signal.SIGKILL, STOP_EXTRACTING="1") == -9
    assert 0 < len(list(site.downloads.rglob("*.txt"))) < len(TEXTS)
    again = run(command)
    assert again.returncode == 0, again.stderr
    assert server.ranges_asked[URL] == [0]
    assert built_texts(tmp_path) == TEXTS
    assert site.leftovers() == []


def test_a_page_in_place_of_the_file_gets_a_remedy_that_works(command, server, tmp_path):
    page = b"<!DOCTYPE html><html>Sign in</html>"
    server.serve(URL, page)
    refused = run(command)
    assert refused.returncode == 1
    for words in (URL, f"{len(ARCHIVE):,} bytes", f"HTML page of {len(page)} bytes"):
        assert words in refused.stderr
    assert "Traceback" not in refused.stderr
    assert not (tmp_path / "texts/1.0.0").exists()
    place = Path(re.search(r"put it at (.*)", refused.stderr)[1])
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_bytes(ARCHIVE)
    assert run(command).returncode == 0
    assert built_texts(tmp_path) == TEXTS


def test_a_version_that_the_catalog_cannot_build_gets_the_remedy(command, server, tmp_path):
    refused = run([command[0], "prepare", "big_patent:1.0.0", "--data-dir", tmp_path])
    assert refused.returncode == 2
    assert "Leave the version out" in refused.stderr
    assert not server.ranges_asked


@pytest.mark.parametrize("etag", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_server_of_a_file_without_a_checksum_is_asked(command, site, server, tmp_path, etag):
    archives = {text: tar_of({"inner.tar.gz": tar_of({"a": text})}) for text in (b"monday", b"tuesday", b"friday")}

    def build(text, *flags):
        server.serve(URL, Reply(archives[text], etag=etag) if text else Reply(status=404))
        done = subprocess.run([*command, *flags], check=True, capture_output=True, text=True)
        return [each["body"] for each in shardwriter.open(tmp_path / "texts")], done.stderr

    site.checksums.write_text("")
    assert build(b"monday")[0] == build(b"tuesday")[0] == [b"monday"]
    assert build(b"tuesday", "--if-changed")[0] == [b"tuesday"]
    assert ("is there already" in build(b"tuesday", "--if-changed")[1]) == etag
    assert build(b"friday", "--overwrite")[0] == [b"friday"]
    stored, said = build(None, "--overwrite")
    assert (stored, "the earlier download of it is used" in said) == ([b"friday"], True)
