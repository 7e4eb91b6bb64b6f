"""SeaweedFS's S3 server, as a second judge beside moto's. `make test-seaweed` runs the storage tests against it."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from werkzeug.wrappers import Response

from tests.storage.s3_server import S3Server
from tests.storage.server import Server

_HOP_HEADERS = {"connection", "transfer-encoding", "expect"}


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class SeaweedServer(Server):
    scheme = "s3"
    refusal = S3Server.refusal

    def __init__(self, program):
        self._folder = tempfile.mkdtemp()
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        self._port = ports["s3.port"]
        settings = ["-s3", "-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0", f"-dir={self._folder}"]
        settings += ["-master.volumeSizeLimitMB=64", "-volume.max=5000", *(f"-{n}={at}" for n, at in ports.items())]
        # The proxy in front of it changes the host, so requests arrive unsigned.
        identities = Path(self._folder, "identities.json")
        identities.write_text(json.dumps({"identities": [{"name": "anonymous", "actions": ["Admin"]}]}))
        self._process = subprocess.Popen(
            [program, "server", *settings, f"-s3.config={identities}"],
            env={"PATH": os.environ["PATH"]},
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._process.kill()
                raise RuntimeError("SeaweedFS did not start.")
            time.sleep(0.5)
        super().__init__()

    def _is_ready(self):
        with contextlib.suppress(ConnectionError):
            self._request("PUT", "/ready")
            return self._request("PUT", "/ready/yet", b"x" * 10_000).status_code == 200

    def stop(self):
        super().stop()
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def create_bucket(self, name):
        assert self._request("PUT", f"/{name}").status_code == 200

    def answer(self, request):
        unwanted = {*_HOP_HEADERS, "authorization"}
        headers = {name: value for name, value in request.headers if name.lower() not in unwanted}
        return self._request(request.method, request.environ["RAW_URI"], request.get_data(), headers)

    def _request(self, method, target, body=b"", headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request(method, target, body, headers or {})
            answer = connection.getresponse()
            response = Response(answer.read(), answer.status)
            response.headers.update({n: value for n, value in answer.getheaders() if n.lower() not in _HOP_HEADERS})
            return response
