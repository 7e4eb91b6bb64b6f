"""gcp-storage-emulator, behind a layer that enforces the rules in Google's documentation that it ignores.

They are: generation preconditions, pages of a listing, the generation header, 416, a rewrite in several calls or with
new metadata, and the status of a resumable upload that is empty or finished.
"""

import http.client
import json
import logging
import re
from urllib.parse import quote

from gcp_storage_emulator.server import create_server
from werkzeug.wrappers import Response

from tests.storage.server import Server


class GcsServer(Server):
    scheme = "gs"

    def __init__(self):
        logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
        self._emulator = create_server("127.0.0.1", 0, in_memory=True)
        self._emulator.start()
        self._port = self._emulator._api._httpd.server_port
        self._begun, self._finished = set(), {}
        super().__init__()

    def stop(self):
        super().stop()
        self._emulator.stop()

    def create_bucket(self, name):
        self._emulator.wipe()  # It writes out all that it holds after each change.
        bucket = {"name": name, "softDeletePolicy": {"retentionDurationSeconds": "0"}}
        self._send("POST", "/storage/v1/b", json.dumps(bucket), {"Content-Type": "application/json"})

    def refusal(self, status, code, message):
        return Response(json.dumps({"error": {"code": status, "message": message}}), status)

    def _send(self, method, target, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(method, target, body, headers or {})
            answer = connection.getresponse()
            return Response(answer.read(), answer.status, answer.getheaders())
        finally:
            connection.close()

    def _object(self, bucket, name):
        found = self._send("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}")
        return found.json if found.status_code == 200 else None

    def line_of(self, request):
        """A small upload has its object's name in the body."""
        line = super().line_of(request)
        if request.args.get("uploadType") in ("multipart", "resumable") and request.method == "POST":
            body = request.get_data()
            line += " " + json.JSONDecoder().raw_decode(body[body.index(b"{") :].decode(errors="replace"))[0]["name"]
        return line

    def answer(self, request):
        query, body, session = request.args, request.get_data(), request.args.get("upload_id")
        bucket, name = re.fullmatch(r".*/b/([^/]+)/o/?(.*)", request.path).groups()
        name = name or query.get("name")
        if request.method == "POST" and not name:
            name = json.JSONDecoder().raw_decode(body[body.index(b"{") :].decode(errors="replace"))[0]["name"]
        if self._send("GET", f"/storage/v1/b/{bucket}").status_code == 404:
            return self.refusal(404, "", "The specified bucket does not exist.")
        if session in self._finished:
            return Response(self._finished[session])
        found = self._object(bucket, name) if name else None
        if request.method in ("GET", "DELETE") and name and not found:
            return self.refusal(404, "", f"No such object: {bucket}/{name}")
        if query.get("ifGenerationMatch") not in (None, found["generation"] if found else "0"):
            return self.refusal(412, "", "Precondition failed")
        if request.range and request.range.ranges[0][0] >= int(found["size"]):
            return self.refusal(416, "", "Range not satisfiable")
        if "/rewriteTo/" in request.path and "tfrecord" in name and "rewriteToken" not in query:
            return Response(
                json.dumps({"done": False, "rewriteToken": "more", "totalBytesRewritten": 1, "objectSize": 2})
            )
        if (
            session
            and session not in self._begun
            and re.fullmatch(r"bytes \*/[1-9]\d*", request.headers["Content-Range"])
        ):
            return Response(status=308)
        response = self._send(request.method, request.environ["RAW_URI"], body, dict(request.headers))
        if "/rewriteTo/" in request.path and (metadata := json.loads(body or "{}").get("metadata")):
            place, as_json = f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}", {"Content-Type": "application/json"}
            self._send("PATCH", place, json.dumps({"metadata": metadata}), as_json)
        if session:
            self._begun.add(session)
            if response.status_code == 200:
                self._finished[session] = response.data
        if query.get("alt") == "media":
            response.headers["x-goog-generation"] = found["generation"]
        return response if name else _page(response.json, query)


def _page(listing, query):
    entries = sorted(
        [*((each["name"], each) for each in listing["items"]), *((each, None) for each in listing["prefixes"])]
    )
    entries = [entry for entry in entries if entry[0] > query.get("pageToken", "")]
    size = min(int(query["maxResults"]), 7)  # A server may give fewer than were asked for.
    page = {
        "items": [item for _, item in entries[:size] if item],
        "prefixes": [name for name, item in entries[:size] if not item],
        "nextPageToken": entries[size - 1][0] if len(entries) > size else None,
    }
    return Response(json.dumps({name: value for name, value in page.items() if value}))
