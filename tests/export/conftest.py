"""A web server and a model hub, both on loopback."""

import hashlib
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        status, headers, body = self.server.faults.pop(0) if self.server.faults else self.server.answer(path)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    """Serves `files` by path, after the answers queued in `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests = {}, [], []

    def answer(self, path):
        return (200, {}, self.files[path]) if path in self.files else (404, {}, b"")

    def stop(self):
        self.shutdown()
        self.server_close()


class Hub(Site):
    """Has one repository, `owner/repo`."""

    def __init__(self):
        super().__init__()
        self.revisions = {}
        self.absent = {"X-Error-Code": "EntryNotFound"}

    def push(self, files, branch="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[branch] = self.revisions[commit] = (commit, files)
        return commit

    def answer(self, path):
        if not (route := path.removeprefix("/api/models")).startswith("/owner/repo/"):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        action, revision, name = f"{route.removeprefix('/owner/repo/')}/".split("/", 2)
        name = name.rstrip("/")
        if revision not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = self.revisions[revision]
        if action == "revision":
            return 200, {}, json.dumps({"id": "owner/repo", "sha": commit}).encode()
        if action == "tree":
            tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]
            return 200, {}, json.dumps(tree).encode()
        if name not in files:
            return 404, self.absent, b""
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}, files[name]


@contextmanager
def running(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.stop()


@pytest.fixture
def site(empty_cache, monkeypatch):
    with running(Site(), monkeypatch) as server:
        yield server


@pytest.fixture
def secure_site(tmp_path, empty_cache, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -keyout key.pem "
        "-out certificate.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    server = Site()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http:", "https:")
    with running(server, monkeypatch):
        yield server


@pytest.fixture
def hub(tmp_path, empty_cache, monkeypatch):
    from huggingface_hub import constants

    with running(Hub(), monkeypatch) as server:
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server
