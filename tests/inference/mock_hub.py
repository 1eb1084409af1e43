"""A Hugging Face hub on a loopback port."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import PurePosixPath


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` by name. `server.body`, if set, replaces the content of each."""

    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        self.server.tokens.append(token := self.headers["Authorization"])
        status = 401 if self.server.is_private and not token else self.server.status
        self.send_response(
            self.server.first_statuses.pop(0) if self.server.first_statuses else status
        )
        self.send_header("Retry-After", "7")
        self.send_header("X-Repo-Commit", self.path.split("/")[4])
        self.send_header("ETag", '"tag"')
        self.send_header("Content-Length", str(len(self.get_content())))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.get_content() if self.server.body is None else self.server.body)

    def get_content(self):
        return self.server.files[PurePosixPath(self.path).name]

    def log_message(self, *_):
        pass


@contextmanager
def run_mock_hub(files):
    """Yield a running server of `files`, a dictionary of names and contents."""
    with HTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files, server.body, server.status, server.is_private = files, None, 200, False
        server.requests, server.tokens, server.first_statuses = [], [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
