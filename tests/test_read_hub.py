"""hf:// addresses, through the real hub client and a loopback stand-in for the hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import pytest

from autoeval.errors import RunError
from autoeval.readers import read_battles
from tests.table_files import refusal, vote, write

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
    monkeypatch.setenv("HF_TOKEN", "a-stranger")
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


def outcomes(*sources):
    return read_battles(sources)["outcome"].to_list()


def test_tables_are_downloaded_once_and_then_need_no_hub(hub):
    assert outcomes(ARENA) == outcomes(Path(ARENA), f"{ARENA}/data") == ["a", "b"]
    assert sorted(hub.downloads) == SHARDS
    stop(hub)
    assert outcomes(ARENA) == ["a", "b"]


def test_paths_globs_and_revisions(hub):
    assert outcomes(f"{ARENA}/{SHARDS[1]}") == ["b"]
    assert hub.downloads == [SHARDS[1]]
    assert outcomes(f"{ARENA}@main/data/train-00000*") == ["a"]
    assert outcomes(f"{ARENA}/data/**/*.parquet") == ["a", "b"]
    assert outcomes(f"{ARENA}@refs/convert/parquet/default") == ["tie"]
    assert outcomes(f"{ARENA}@refs%2Fconvert%2Fparquet") == ["tie"]


def test_half_a_download_is_never_taken_for_the_data_set(hub):
    outcomes(f"{ARENA}/{SHARDS[0]}")
    stop(hub)
    with pytest.raises(RunError, match="could not be downloaded"):
        outcomes(ARENA)


def test_splits_are_not_pooled_unasked(hub):
    write(hub.root / COMMITS["main"] / "data/gpt4_pair-00000-of-00001-c0b4.parquet", [vote("tie")])
    said = refusal(outcomes, ARENA)
    assert "splits gpt4_pair, train" in said
    assert outcomes(said.split("'")[1]) == ["tie"]


def test_a_gated_data_set_needs_the_token(hub, monkeypatch):
    assert "HF_TOKEN" in refusal(outcomes, "hf://datasets/lab/gated")
    monkeypatch.setenv("HF_TOKEN", "let-me-in")
    assert outcomes("hf://datasets/lab/gated") == ["a", "b"]


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://datasets/lab/typo", "not a data set"),
        (f"{ARENA}@v9", "revision"),
        (f"{ARENA}/test.csv", "No Parquet"),
        ("hf://lab/arena", "OWNER/NAME"),
    ],
)
def test_a_wrong_address(hub, address, cause):
    assert cause in refusal(outcomes, address)
