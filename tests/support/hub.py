"""A model hub on loopback, with as much of the protocol as a download uses."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from huggingface_hub.utils import reset_sessions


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
        self._name, self._files = name, {file: path.read_bytes() for file, path in files.items()}
        self.pages = {}
        self.publish("a" * 40)
        self.requests = []
        self.refusal = None  # Or the status and the error code that every file gets.
        self.lost = ()  # The ends of the names of files that fail.
        self.may_send_weights = threading.Event()
        self.may_send_weights.set()
        self.storage = None  # Or how the weights fail: ("xet" or "redirect", an HTTP status).
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, commit):
        """Make a new revision of the same files the latest."""
        self.commit, name = commit, self._name
        listing = {"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in self._files]}
        self.pages[f"/api/models/{name}/revision/main"] = json.dumps(listing).encode()
        for revision in ("main", commit):
            self.pages |= {f"/{name}/resolve/{revision}/{file}": body for file, body in self._files.items()}

    def go_down(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        if self.server.storage and self._answer_as_storage(*self.server.storage):
            return b""
        body = self.server.pages.get(self.path.partition("?")[0], b"")
        status, code = (200, None) if body else (404, "RepoNotFound")
        if self.path.endswith(self.server.lost):
            status, code = 403, "Forbidden"
        elif self.server.refusal and "/resolve/" in self.path:
            status, code = self.server.refusal
        self.send_response(status)
        if code:
            body = b""
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        if self.path.endswith(".safetensors"):
            self.server.may_send_weights.wait()
        self.wfile.write(self.do_HEAD())

    do_POST = do_HEAD

    def _answer_as_storage(self, kind, status):
        """Large files are on another host, which the hub names in its headers."""
        storage = self.server.url.replace("127.0.0.1", "localhost") + "/storage"
        if self.path.endswith(".safetensors") and "/resolve/" in self.path:
            headers = {"Location": storage, "X-Repo-Commit": self.server.commit, "X-Linked-Size": "1000"}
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
