"""A stand-in for the Hugging Face Hub on 127.0.0.1, with just the routes that Minari's remote uses."""

import base64
import hashlib
import json
import math
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "test-token"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # id to {path: bytes}
        self.commits = 0  # that were accepted
        self.commits_allowed = math.inf  # as under an hourly limit
        self.before_commit = lambda: None

    def revision(self, repository):
        return hashlib.sha1(repr(sorted(self.repositories[repository].items())).encode()).hexdigest()


def lfs_entry(path, data):
    """The hub lists large files with their SHA-256. Here those are the training tasks' files."""
    if "train/" not in path or not path.endswith(".hdf5"):
        return {}
    return {"lfs": {"size": len(data), "oid": hashlib.sha256(data).hexdigest(), "pointerSize": 130}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url, hub = urlsplit(self.path), self.server
        path = unquote(url.path)
        if path == "/api/datasets":
            author = parse_qs(url.query)["author"][0]
            return self.reply([{"id": name} for name in hub.repositories if name.startswith(f"{author}/")])
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if not match or match[1] not in hub.repositories:
            return self.reply({}, 404, X_Error_Code="RepoNotFound")
        repository, route, name = match.groups()
        files, revision = hub.repositories[repository], hub.revision(repository)
        if route == "tree":
            return self.reply(
                [
                    {"type": "file", "path": key, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                    | lfs_entry(key, data)
                    for key, data in files.items()
                ]
            )
        if route != "resolve":
            return self.reply({"id": repository, "sha": revision, "siblings": [{"rfilename": key} for key in files]})
        if name not in files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=revision)
        return self.reply(files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"', X_Repo_Commit=revision)

    do_HEAD = do_GET

    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        if self.path == "/api/repos/create":
            repository = "{organization}/{name}".format(**json.loads(body))
            hub.repositories.setdefault(repository, {})
            return self.reply({"url": f"{hub.url}/datasets/{repository}"})
        repository, route = re.match(r"/api/datasets/([^/]+/[^/]+)/(\w+)/", self.path).groups()
        if route == "preupload":
            return self.reply(
                {
                    "files": [
                        {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False}
                        for file in json.loads(body)["files"]
                    ]
                }
            )
        header, *lines = map(json.loads, body.splitlines())
        hub.before_commit()
        if hub.commits >= hub.commits_allowed:
            return self.reply({"error": "You have exceeded the rate limit for repository commits."}, 429)
        if header["value"].get("parentCommit") not in (None, hub.revision(repository)):
            return self.reply({"error": "A commit has happened since."}, 412)
        hub.commits += 1
        for line in lines:
            if line["key"] == "file":
                hub.repositories[repository][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        revision = hub.revision(repository)
        return self.reply({"commitUrl": f"{hub.url}/datasets/{repository}/commit/{revision}", "commitOid": revision})
