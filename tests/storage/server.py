"""A server on loopback that logs requests and can make trouble. Subclasses put a real S3 or GCS server behind it."""

import logging
import re
import socket
import threading
from dataclasses import dataclass
from urllib.parse import unquote

from werkzeug.serving import make_server
from werkzeug.wrappers import Request


@dataclass
class Trouble:
    pattern: str  # Searched for in "METHOD /path?query".
    action: object  # A status, a (status, code, message), "cut", "lost" (done, but unanswered), or a function to call.
    times: float
    after: int


class Server:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.troubles, self.log, self.bytes_received = [], [], 0
        self._lock = threading.RLock()  # A real bucket checks a condition and writes in one step.
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def trouble(self, pattern, action, times=float("inf"), after=0):
        self.troubles.append(Trouble(pattern, action, times, after))

    def sizes(self, pattern):
        """The size of the answer to each matching request."""
        return [size for line, size in self.log if re.search(pattern, line)]

    def _action(self, line):
        with self._lock:
            for trouble in self.troubles:
                if trouble.times and re.search(trouble.pattern, line):
                    trouble.after -= 1
                    if trouble.after < 0:
                        trouble.times -= 1
                        return trouble.action

    def line_of(self, request):
        return f"{request.method} {unquote(request.full_path)}"

    def _serve(self, environ, start_response):
        request = Request(environ)
        line = self.line_of(request)
        action = self._action(line)
        if callable(action):
            action = action(environ) or None
            request.args = Request(environ).args  # It may have changed them.
        if isinstance(action, int):
            action = action, {403: "AccessDenied", 503: "SlowDown"}[action], "No"
        if isinstance(action, tuple):
            request.get_data()
            response = self.refusal(*action)
        else:
            with self._lock:
                response = self.answer(request)
            response.headers.pop("Date", None)  # The HTTP server adds its own.
        self.bytes_received += request.content_length or 0
        self.log.append((line, len(response.data)))
        if action in ("cut", "lost"):
            return self._cut(response, environ, start_response, action == "cut")
        return response(environ, start_response)

    def _cut(self, response, environ, start_response, midway):
        start_response(response.status, response.headers.to_wsgi_list())
        if midway:
            yield response.data[: len(response.data) // 2]
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
