"""A loopback server that speaks as much of the Hugging Face Hub's API as its clients need to read a repository."""

import hashlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

_ROUTE = r"(?:/api/datasets|/api/models|/datasets|(?!/api/))/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?"


class Hub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.locks = {}, {}, {}
        self.sent = Counter()
        """Bytes of each file."""
        self.after_download = lambda name: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, name, folder, ref="main"):
        files = {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[name, commit], self.refs[name, ref] = files, commit
        return commit

    def stop(self):
        self.shutdown()
        self.server_close()


def _entries(files):
    folders = {str(parent) for name in files for parent in Path(name).parents} - {"."}
    listed = [{"type": "directory", "path": name, "oid": "0" * 40} for name in folders]
    listed += [
        {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for name, data in files.items()
    ]
    return sorted(listed, key=lambda entry: entry["path"])


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        if not (parts := re.fullmatch(_ROUTE, url.path)):
            return self.reply(404)
        name, action, revision, path = parts[1], parts[2], unquote(parts[3] or "main"), unquote(parts[4] or "")
        lock, token = hub.locks.get(name, (None, None))
        is_shut = lock and self.headers.get("Authorization") != f"Bearer {token}"
        if (name, "main") not in hub.refs or (is_shut and lock == "private"):
            return self.reply(401, X_Error_Code="RepoNotFound")
        commit = hub.refs.get((name, revision), revision)
        if (files := hub.commits.get((name, commit))) is None:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if action in (None, "revision"):
            return self.reply(200, {"id": name, "sha": commit})
        if action == "paths-info":
            return self.reply(200, [entry for entry in _entries(files) if entry["path"] in form["paths"]])
        if action == "tree":
            below = f"{path}/".lstrip("/")
            depth = ".+" if "recursive=true" in url.query.lower() else "[^/]+"
            found = [entry for entry in _entries(files) if re.fullmatch(re.escape(below) + depth, entry["path"])]
            return self.reply(200, found) if found else self.reply(404, X_Error_Code="EntryNotFound")
        if is_shut:
            return self.reply(403, X_Error_Code="GatedRepo")
        if path not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        data, status = files[path], 200
        headers = {"ETag": f'"{hashlib.sha1(data).hexdigest()}"', "X_Repo_Commit": commit}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            data, status = data[int(span[1]) : int(span[2] or len(data)) + 1], 206
        if self.command == "GET":
            hub.sent[path] += len(data)
            hub.after_download(path)
        return self.reply(status, data, **headers)

    do_HEAD = do_POST = do_GET
