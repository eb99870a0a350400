"""A web server on loopback, with files, redirects and git's smart HTTP."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import TIMEOUT


class _Handler(SimpleHTTPRequestHandler):
    timeout = TIMEOUT

    def handle(self):
        with suppress(OSError):  # A client may refuse the certificate.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.requests.append((self.command, path))
        if path == "/redirect":
            self._answer(302, f"Location: {query}".encode(), b"")
        elif ".git/" in path:
            self._git(path, query)
        else:
            super().do_GET()

    def do_POST(self):
        self.do_GET()

    def _git(self, path, query):
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        said = subprocess.check_output(
            ["git", "http-backend"], input=self._body(), env=env, timeout=TIMEOUT
        )
        self._answer(200, *said.split(b"\r\n\r\n", 1))

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self, status, headers, body):
        form = b"HTTP/1.0 %d -\r\n%s\r\nContent-Length: %d\r\n\r\n%s"
        self.wfile.write(form % (status, headers, len(body), body))


class _Server(ThreadingHTTPServer):
    daemon_threads = False

    def verify_request(self, *_):
        self.connections += 1
        return True


@contextmanager
def served(directory, tls=None):
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=directory)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.directory, server.requests, server.connections = directory, [], 0
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join(TIMEOUT)
