"""A stand-in for the hub on 127.0.0.1, for the real client to talk to."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import pytest

from tests.support.table_files import vote, write

COMMITS = {"main": "a" * 40, "refs/convert/parquet": "b" * 40}
SHARDS = ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]
ARENA = "hf://datasets/lab/arena"


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `server.root / COMMIT` as each commit of lab/arena and lab/gated."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path).removeprefix("/api").removeprefix("/datasets/")
        _, name, action, rest = [*path.split("/", 3), "", "", ""][:4]
        if name not in ("arena", "gated"):
            return self.refuse(404, "RepoNotFound")
        if action == "revision":
            if rest not in COMMITS:
                return self.refuse(404, "RevisionNotFound")
            return self.reply(json.dumps({"id": f"lab/{name}", "sha": COMMITS[rest]}).encode())
        commit, _, file = rest.partition("/")
        folder = self.server.root / commit
        if action == "tree":
            entries = [
                {
                    "type": "file",
                    "path": path.relative_to(folder).as_posix(),
                    "size": path.stat().st_size,
                    "oid": hashlib.sha1(path.read_bytes()).hexdigest(),
                }
                for path in folder.rglob("*.*")
            ]
            return self.reply(json.dumps(entries).encode())
        if name == "gated" and self.headers["Authorization"] != "Bearer let-me-in":
            return self.refuse(401, "GatedRepo")
        if self.command == "GET":
            self.server.downloads.append(file)
        body = (folder / file).read_bytes()
        return self.reply(body, ETag=hashlib.sha1(body).hexdigest(), **{"X-Repo-Commit": commit})

    do_HEAD = do_GET

    def refuse(self, status, code):
        self.reply(b"", status, **{"X-Error-Code": code})

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    main = tmp_path / COMMITS["main"]
    for shard, winner in zip(SHARDS, ("a", "b"), strict=True):
        write(main / shard, [vote(winner)])
    (main / "embeddings.npy").write_text("large, and not votes")
    write(tmp_path / COMMITS["refs/convert/parquet"] / "default/0000.parquet", [vote("tie")])

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.downloads = tmp_path, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    # What HF_ENDPOINT and its kin set, which the client reads only when it is first imported.
    settings = {
        "ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    settings["HUGGINGFACE_CO_URL_TEMPLATE"] = (
        settings["ENDPOINT"] + "/{repo_id}/resolve/{revision}/{filename}"
    )
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "an-outsider")
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()
