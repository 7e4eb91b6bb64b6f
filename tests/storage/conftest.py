import itertools
import os

import pytest

for package in ("botocore", "moto.server", "google.cloud.storage", "gcp_storage_emulator"):
    pytest.importorskip(package, reason=f"{package} is not installed")

from shardwriter.storage.backends import storage_at  # noqa: E402
from shardwriter.storage.object_store import retry  # noqa: E402
from tests.storage.gcs_server import GcsServer  # noqa: E402
from tests.storage.s3_server import S3Server  # noqa: E402
from tests.storage.seaweed_server import SeaweedServer  # noqa: E402

_buckets = itertools.count()


@pytest.fixture(scope="session")
def running_servers():
    seaweed = os.environ.get("SEAWEEDFS_PROGRAM")
    servers = {"s3": SeaweedServer(seaweed) if seaweed else S3Server(), "gs": GcsServer()}
    yield servers
    for server in servers.values():
        server.stop()


@pytest.fixture
def backend():
    """A test asks for others with `parametrize("backend", ...)`."""
    return "s3"


@pytest.fixture
def server(running_servers, backend, monkeypatch, tmp_path):
    """None for a disk. The settings that keep metadata look-ups on loopback stay as they are."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_", "GOOGLE_")) and "EC2_METADATA" not in name:
            monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": running_servers["s3"].url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "STORAGE_EMULATOR_HOST": running_servers["gs"].url,
        "API_ENDPOINT_OVERRIDE": running_servers["gs"].url,
        "CLOUDSDK_CONFIG": str(tmp_path / "gcloud"),
        "NO_PROXY": "127.0.0.1",
        "XDG_CACHE_HOME": str(tmp_path / "user-cache"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retry, "FIRST_PAUSE", 0.001)
    yield running_servers.get(backend)
    for server in running_servers.values():
        server.troubles.clear()
        server.log.clear()


@pytest.fixture
def bucket(server, tmp_path):
    """An empty bucket, or for a disk a folder."""
    if server is None:
        return storage_at(tmp_path / "bucket")
    name = f"bucket-{next(_buckets)}"
    server.create_bucket(name)
    return storage_at(f"{server.scheme}://{name}")
