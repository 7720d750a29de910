"""A model hub on loopback, with as much of the protocol as a download uses."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from huggingface_hub.utils import reset_sessions

_COMMIT = "a" * 40


@contextmanager
def online():
    """Lifts the offline mode that the tests otherwise run in."""
    reset_sessions()
    try:
        with patch("huggingface_hub.constants.HF_HUB_OFFLINE", False):
            yield
    finally:
        reset_sessions()


class Hub(ThreadingHTTPServer):
    def __init__(self, name, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        listing = {"id": name, "sha": _COMMIT, "siblings": [{"rfilename": file} for file in files]}
        self.pages = {f"/api/models/{name}/revision/main": json.dumps(listing).encode()}
        for revision in ("main", _COMMIT):
            self.pages |= {
                f"/{name}/resolve/{revision}/{file}": path.read_bytes() for file, path in files.items()
            }
        self.requests = []
        self.storage = None  # Or how the weights fail: ("xet" or "redirect", an HTTP status).
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def go_down(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.server.storage and self._answer_as_storage(*self.server.storage):
            return b""
        body = self.server.pages.get(self.path.partition("?")[0], b"")
        self.send_response(200 if body else 404)
        if not body:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", _COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    do_POST = do_HEAD

    def _answer_as_storage(self, kind, status):
        """Large files are on another host, which the hub names in its headers."""
        storage = self.server.url.replace("127.0.0.1", "localhost") + "/storage"
        if self.path.endswith(".safetensors") and "/resolve/" in self.path:
            headers = {"Location": storage, "X-Repo-Commit": _COMMIT, "X-Linked-Size": "1000"}
            headers["X-Linked-Etag"] = hashlib.sha256(self.path.encode()).hexdigest()
            if kind == "xet":
                headers |= {"X-Xet-Hash": "b" * 64, "X-Xet-Refresh-Route": f"{self.server.url}/token"}
            status = 302
        elif self.path == "/token":
            expiry = str(2**31 - 1)
            headers = {"X-Xet-Cas-Url": storage, "X-Xet-Access-Token": "t", "X-Xet-Token-Expiration": expiry}
            status = 200
        elif self.path.startswith("/storage"):
            headers = {}
        else:
            return False
        self.send_response(status)
        for name, value in (headers | {"Content-Length": "0"}).items():
            self.send_header(name, value)
        self.end_headers()
        return True

    def log_message(self, *arguments):
        pass
