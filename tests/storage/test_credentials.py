"""Credentials, regions and refusals. Every metadata service here is a stand-in on loopback."""

import datetime
import json
import re
import subprocess
import sys

import pytest
from werkzeug.wrappers import Response

from shardwriter.errors import ShardwriterError
from tests.harness import COMMAND, Toy
from tests.storage.server import Server


class MetadataService(Server):
    """Plays EC2's, ECS's and Compute Engine's. Each credential that it hands out has the next number."""

    issued, seconds = 0, 6 * 3600

    def answer(self, request):
        path, google = request.path, {"Metadata-Flavor": "Google"}
        if path.endswith(("/role", "/default/token")):
            self.issued += 1
            end = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=self.seconds)
            aws = {"AccessKeyId": f"ROLE{self.issued}", "SecretAccessKey": "dummy", "Token": "dummy"}
            aws["Expiration"] = end.strftime("%Y-%m-%dT%H:%M:%SZ")
            found = aws | {"access_token": f"ROLE{self.issued}", "expires_in": self.seconds}
        elif "universe" in path:
            return Response("googleapis.com", headers=google)
        elif "service-accounts" in path:
            found = {"email": "default", "scopes": []}
        else:
            return Response("role", headers=google)
        return Response(json.dumps(found), headers=google, content_type="application/json")


@pytest.fixture
def metadata(server, monkeypatch):
    """A machine with a role, and no other credentials."""
    service = MetadataService()
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
    for name in ("HTTPS_PROXY", "https_proxy"):  # Whatever else a library asks of a cloud ends on loopback too.
        monkeypatch.setenv(name, service.url)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
        monkeypatch.setenv(name, service.url.removeprefix("http://"))
    for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK", "STORAGE_EMULATOR_HOST", "AWS_ACCESS_KEY_ID"):
        monkeypatch.delenv(name)
    yield service
    service.stop()


@pytest.fixture
def place(bucket):
    (bucket / "file").put(b"content")
    return bucket / "file"


def headers_seen(server, name="AUTHORIZATION", refuse=lambda value: None):
    seen = []
    server.trouble("file", lambda environ: seen.append(environ.get(f"HTTP_{name}", "")) or refuse(seen[-1]))
    return seen


def roles(seen):
    return re.findall(r"ROLE\d+", " ".join(seen))


def test_an_instance_role_is_used_and_asked_for_again_once_s3_calls_it_expired(place, server, metadata):
    seen = headers_seen(server, refuse=lambda key: "ROLE1" in key and len(seen) > 1 and (400, "ExpiredToken", "Old"))
    assert [place.read_bytes(), place.stamp().size] == [b"content", 7]
    assert (roles(seen)[0], roles(seen)[-1]) == ("ROLE1", "ROLE2")


def test_a_role_is_renewed_before_it_expires(place, server, metadata, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{metadata.url}/role")
    metadata.seconds, seen = 60, headers_seen(server)
    assert [place.read_bytes(), place.read_bytes()] == [b"content"] * 2
    assert len(set(roles(seen))) == 2


def test_with_the_look_up_off_a_public_bucket_is_read_unsigned(place, server, metadata, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    seen = headers_seen(server)
    assert (place.read_bytes(), seen, metadata.log) == (b"content", [""], [])
    server.troubles.clear()
    server.trouble("file", 403)
    with pytest.raises(ShardwriterError, match="no AWS credentials were found"):
        place.read_bytes()


def test_aws_settings_reach_the_request(place, server, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-north-1")
    seen = headers_seen(server)
    place.read_bytes()
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "yes")
    place.read_bytes()
    assert ("/eu-north-1/s3/" in seen[0], seen[1]) == (True, "")
    server.troubles.clear()
    seen = headers_seen(server, "X_AMZ_REQUEST_PAYER")
    place.read_bytes()
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    place.read_bytes(), place.is_file(), place.put(b"new"), place.delete()
    assert seen == ["", *["requester"] * 4]


@pytest.mark.parametrize(
    ("backend", "refusal", "advice"),
    [
        ("s3", (400, "ExpiredToken", "The provided token has expired."), "credentials have expired"),
        ("s3", (301, "PermanentRedirect", "Use another endpoint."), "another region. Set AWS_REGION"),
        ("s3", (403, "RequestTimeTooSkewed", "Too large a difference."), "clock"),
        ("s3", (403, "AccessDenied", "Not authorized to perform: kms:Decrypt"), "KMS key must be enabled"),
        ("s3", (400, "KMS.DisabledException", "Disabled."), "KMS key must be enabled"),
        ("gs", (400, "", "Bucket is a requester pays bucket."), "GOOGLE_CLOUD_QUOTA_PROJECT"),
        ("gs", (403, "", "Permission denied on Cloud KMS key."), "KMS key must be enabled"),
        ("gs", (401, "", "Anonymous caller."), "No Google credentials were found"),
    ],
)
def test_a_refusal_names_its_cause(place, server, refusal, advice):
    server.trouble("file", refusal)
    for access in (place.read_bytes, place.stamp):
        with pytest.raises(ShardwriterError, match=advice):
            access()


@pytest.mark.parametrize("backend", ["gs"])
def test_a_project_that_pays_is_named_to_gcs(place, server, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "payer")
    assert (place.read_bytes(), server.sizes("userProject=payer")) == (b"content", [7])


@pytest.mark.parametrize("backend", ["gs"])
def test_a_machines_service_account_is_used_and_renewed(place, server, metadata):
    metadata.seconds, seen = 60, headers_seen(server)
    # In a new process, since google-auth reads the service's address when it is imported.
    script = f"import shardwriter.storage.backends as b; [b.storage_at('{place}').read_bytes() for _ in range(2)]"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert len(set(roles(seen))) == 2


def test_a_build_on_a_disk_asks_no_metadata_service_and_hides_none_from_its_builder(metadata, tmp_path):
    toy = Toy(tmp_path / "toy").define('assert "NO_GCE_CHECK" not in os.environ\nyield 0, {"n": 0}')
    subprocess.run([COMMAND, "prepare", toy.file, "--data-dir", toy.data, "--quiet"], check=True, timeout=120)
    assert metadata.log == []
