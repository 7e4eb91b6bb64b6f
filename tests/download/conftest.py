import hashlib
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import tensorflow_datasets as tfds

from shardwriter.download.claims import Claim
from shardwriter.download.manager import make_download_manager
from shardwriter.download.transfer import RetryPolicy
from tests.download.loopback import Loopback


@pytest.fixture(autouse=True)
def server(tmp_path_factory, monkeypatch):
    loopback = Loopback(tmp_path_factory.mktemp("ca"))
    for name, value in loopback.environment.items():
        monkeypatch.setenv(name, value)
    yield loopback
    loopback.close()


class Downloads:
    """A download folder, with a registry of checksums, on which to make our managers and stock TFDS's."""

    def __init__(self, folder):
        self.downloads, self.manual, self.checksums = folder / "downloads", folder / "by hand", folder / "checksums.tsv"
        self.manual.mkdir()
        self.checksums.touch()
        self.events = []

    def register(self, url, body, filename=None):
        fields = [url, str(len(body)), hashlib.sha256(body).hexdigest(), *([filename] if filename else [])]
        with open(self.checksums, "a") as file:
            print(*fields, sep="\t", file=file)

    def ours(self, instructions=None, timeout=20, connections=None, name="things", **options):
        builder = SimpleNamespace(
            name=name,
            url_infos=tfds.core.download.checksums.load_url_infos(self.checksums),
            _checksums_path=self.checksums,
            MANUAL_DOWNLOAD_INSTRUCTIONS=instructions,
            MAX_SIMULTANEOUS_DOWNLOADS=connections,
        )
        defaults = {"register_checksums": False, "skip_checksums": False, "splits": (), "manual_dir": self.manual}
        defaults["claim"] = Claim(self.downloads, "data", "things:1.0.0")
        defaults["retries"] = RetryPolicy(timeout=timeout, tries=3, first_pause=0.001)
        return make_download_manager(
            builder,
            download_dir=self.downloads,
            extract_dir=None,
            workers=2,
            report=self.events.append,
            **defaults | options,
        )

    def stock(self, **options):
        url_infos = tfds.core.download.checksums.load_url_infos(self.checksums)
        return tfds.download.DownloadManager(
            download_dir=self.downloads, url_infos=url_infos, dataset_name="things", **options
        )

    def start_process(self, code):
        """Another process, in which `manager` works on the same folders."""
        setup = f"""
            import pathlib, signal
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job is started with it ignored.
            from tests.download.conftest import Downloads
            site = Downloads.__new__(Downloads)
            site.downloads, site.manual, site.checksums = map(pathlib.Path, {self._folders()})
            site.events = []
            manager = site.ours()
        """
        return subprocess.Popen([sys.executable, "-c", textwrap.dedent(setup) + code], cwd=_ROOT)

    def said(self):
        return "\n".join(event.text for event in self.events if hasattr(event, "text"))

    def leftovers(self):
        suffixes = (".part", ".part.json", ".lock", ".draft")
        return [path.name for path in self.downloads.rglob("*") if path.name.endswith(suffixes)]

    def _folders(self):
        return [str(path) for path in (self.downloads, self.manual, self.checksums)]


_ROOT = __file__.rpartition("/tests/")[0]


@pytest.fixture
def site(tmp_path):
    yield Downloads(tmp_path)
    # Stock TFDS adds a manager's checksums to a registry that lasts as long as the process.
    tfds.core.download.checksums.get_all_url_infos.cache_clear()
