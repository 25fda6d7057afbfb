"""The examples of README.md and docs/ run, page by page and in order, and their links resolve.

Tiny models stand in for those of the hub, and a loopback server for every other. A command that
needs more than that is run only until its options and config have become valid settings.
"""

import re
import shlex
import shutil
import sys
import tomllib
from contextlib import ExitStack, chdir, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
import typer.main
from markdown_it import MarkdownIt
from pydantic import ValidationError

import autoeval.judges
import pipelines
from autoeval.judges.kinds import JUDGE_KINDS, JudgeKind
from pipelines.cli import app
from pipelines.commands.schema import CONFIGS
from tests.support.command_line import command
from tests.support.docs_folder import ROOT, write_files
from tests.support.loopback_server import completion, serving
from tests.support.text_arenas import points

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DEVELOPMENT = ROOT / "docs" / "development.md"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]
FOLDERS = "autoeval|benchmarks|data_schemas|pipelines|recipes|rm_training|scripts|tests"
NEW_JUDGE = "autoeval/judges/counts.py"  # the example's file
MAKE_TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
NEEDS_MORE = re.compile(r"vllm:|hf://|--workers|--run-code|image-votes|-m pipelines")
# Options of other programs, which the docs name too.
FOREIGN_OPTIONS = {"--logdir", "--reasoning-parser", "--help", "--head", "--address", "--machine"}


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def examples_in(page):
    blocks = (token for token in tokens_of(page) if token.type in ("fence", "code_block"))
    return [(block.info if block.type == "fence" else "sh", block.content) for block in blocks]


def inline(page, *kinds):
    spans = (span for token in tokens_of(page) for span in token.children or [])
    return [span for span in spans if span.type in kinds]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("docs")):
        write_files()
    return folder


@pytest.fixture
def among_files(files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != DEVELOPMENT], ids=lambda page: page.name
)
def test_the_examples_run(page, among_files, monkeypatch, capsys, no_connections):
    assert examples_in(page)
    monkeypatch.setenv("JUDGE_KEY", "made-up")
    with serving(lambda _: completion("good poor [[A]]")) as server:
        no_connections.add(server.server_address)
        for language, text in examples_in(page):
            text = re.sub(r"https?://\S+/v1", server.url, text.replace("\\\n", " "))
            if language == "sh":
                for line in text.splitlines():
                    run_line(line, capsys)
            elif language == "python":
                exec(compile(text, page.name, "exec"), {"__name__": "__main__"})
                assert not re.search(r"^from (autoeval|data_schemas|pipelines)\.", text, re.M)
            elif language == "toml":
                check_config(tomllib.loads(text))
            elif language == "csv":
                Path("example.csv").write_text(text)
                assert command(capsys, "leaderboard", "example.csv", "--json").json["models"]
            else:
                assert not text.startswith("autoeval "), f"mark this as sh: {text}"
                assert language in ("", "text"), f"nothing checks {language}"


def test_a_new_judge_is_the_file_and_the_line_that_the_page_shows(among_files, monkeypatch, capsys):
    checks, _, source, change, use, on_a_gpu = (text for _, text in examples_in(DEVELOPMENT))
    for line in (checks + on_a_gpu).splitlines():
        run_line(line, capsys)
    _, *arguments = shlex.split(use)
    assert "'counts:good' is not a judge" in command(capsys, *arguments).error

    Path(Path(NEW_JUDGE).name).write_text(source)
    monkeypatch.setattr(autoeval.judges, "__path__", [*autoeval.judges.__path__, str(Path.cwd())])
    table, added = change.splitlines()
    assert table.strip() in (ROOT / "autoeval/judges/kinds.py").read_text()
    row = eval(f"{{{added.removeprefix('+')}}}", {"JudgeKind": JudgeKind})
    with patch.dict(JUDGE_KINDS, row):
        ranking = command(capsys, *arguments, "--json").json
    del sys.modules["autoeval.judges.counts"]

    (target,) = ranking["targets"]
    assert target["judge"]["word"] == "good"
    # Voters like the word, and the answers say it as often as a model of strength 0.5 would.
    (placed,) = (row for row in ranking["models"] if row["source"] == "autoeval")
    assert placed["score"] > 1000
    assert placed["low"] < points(0.5) < placed["high"]
    votes = pl.read_parquet("autoeval-runs/soft-votes.parquet")
    assert votes["reward_a"].to_list() == [text.count("good") for text in votes["response_a"]]


def run_line(line, capsys):
    words = shlex.split(re.sub(r"( --target)? \.\.\.$", "", line), comments=True)
    if "pipelines" in words:  # under a launcher
        words = ["autoeval", *words[words.index("pipelines") + 1 :]]
    match words:
        case ["autoeval", *arguments] if NEEDS_MORE.search(line):
            check_settings(arguments, capsys)
        case ["autoeval", verb, *arguments]:
            if verb in ("train", "pack"):  # other examples find it already made
                shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
            finished = command(capsys, verb, *arguments)
            assert finished.status == 0, f"{line}\n{finished.err}"
        case ["make", target, *_]:
            assert target in MAKE_TARGETS, line
        case ["python", "-m", module, *_]:
            assert find_spec(module), line
        case ["pip", "install", source]:
            # The name autoeval alone would fetch another project from PyPI.
            assert re.fullmatch(r"\.(\[.*\])?|(autoeval\S* @ )?git\+\S+", source), line
            assert set(re.findall(r"(?<=[\[,])\w+(?=[,\]])", source)) <= EXTRAS.keys(), line
        case _:
            assert not words or words[0] == "apt", f"nothing checks {line}"


class Reached(Exception):
    """The command has called its function."""


def check_settings(arguments, capsys):
    with ExitStack() as stack, pytest.raises(Reached):  # noqa: PT012
        for name in pipelines.__all__:
            stack.enter_context(patch.object(pipelines, name, side_effect=Reached))
        pytest.fail(f"{arguments}\n{command(capsys, *arguments).err}")


def check_config(values):
    values.pop("format_version", None)
    for kind in CONFIGS.values():
        fields = {key: one for key, one in values.items() if key != "votes"}
        with suppress(ValidationError):
            return kind.model_validate(values if "votes" in kind.model_fields else fields)
    pytest.fail(f"no command takes {values}")


def test_every_option_and_make_target_that_is_named_exists():
    commands = [group := typer.main.get_command(app), *group.commands.values()]
    options = {spelling for one in commands for each in one.params for spelling in each.opts}
    for page in PAGES:
        code = "\n".join(span.content for span in inline(page, "code_inline"))
        assert set(re.findall(r"--[a-z][a-z-]+", code)) <= options | FOREIGN_OPTIONS, page.name
        assert set(re.findall(r"^make ([\w-]+)", code, re.M)) <= set(MAKE_TARGETS), page.name


def anchors_of(page):
    tokens = tokens_of(page)
    titles = (tokens[at + 1].content for at, one in enumerate(tokens) if one.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_relative_links_and_anchors_resolve():
    dead = []
    for page in PAGES:
        for span in inline(page, "link_open", "image"):
            link = span.attrs.get("href") or span.attrs["src"]
            name, _, anchor = link.partition("#")
            path = page.parent / name if name else page
            if "://" not in link and not (
                path.exists() and (not anchor or anchor in anchors_of(path))
            ):
                dead.append(f"{page.name}: {link}")
    assert not dead


def test_every_path_in_the_repository_that_is_named_exists():
    code = " ".join(span.content for page in PAGES for span in inline(page, "code_inline"))
    paths = set(re.findall(rf"(?<![\w/-])(?:{FOLDERS})/[\w/.-]+", code))
    assert {path for path in paths if not (ROOT / path).exists()} == {NEW_JUDGE}


def test_every_page_that_the_repository_names_exists():
    paths = [path for folder in FOLDERS.split("|") for path in (ROOT / folder).rglob("*.*")]
    for path in [ROOT / "Makefile", *paths]:
        if path.suffix in ("", ".py", ".toml", ".yml", ".html", ".md", ".sh") and path.is_file():
            for name, anchor in re.findall(r"\b(docs/[\w-]+\.md)#?([\w-]*)", path.read_text()):
                assert ROOT / name in PAGES, path
                assert not anchor or anchor in anchors_of(ROOT / name), path


def test_the_layers_are_those_that_import_linter_holds():
    for contract in PROJECT["tool"]["importlinter"]["contracts"]:
        line = " > ".join(contract.get("layers", [])).replace(" |", ",")
        assert line in DEVELOPMENT.read_text()
