"""What can be learnt on Linux about other systems. The inputs are those of the first release."""

import gzip
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT

RELEASED = ROOT / "tests/released/0.1.0"
FEW = "--min-votes 20 --calibration-samples 20"


@pytest.fixture
def on_windows(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("AUTOEVAL_CACHE", "cache")

    def run(*lines):
        program = ["-X", "warn_default_encoding", "-m", "tests.support.as_on_windows", *lines]
        return subprocess.run(
            [sys.executable, *program], cwd=tmp_path, capture_output=True, text=True
        )

    return run


def test_votes_are_read_and_ranked_as_on_windows(on_windows, tmp_path):
    target = "--target file:answers.csv --name org/a:b?"
    finished = on_windows(f"rank votes.csv --judge length {target} {FEW} --out new")
    assert finished.returncode == 0, finished.stderr
    assert "org/a:b?" in (tmp_path / "new/ranking.json").read_text()


@pytest.mark.slow
def test_every_command_runs_as_on_windows(on_windows, tmp_path):
    (tmp_path / "new-pack").mkdir()  # an empty folder may be given
    shutil.copy(tmp_path / "later-votes.csv", tmp_path / "nights")
    finished = on_windows(
        "check votes.csv",
        "leaderboard votes.csv --domain like:examples.txt --embedder tiny",
        "train votes.csv --reserve 0.5 --out new-light",
        "train votes.csv --config tuning.toml --out new-tuned",
        "train votes.csv --config tuning.toml --out interrupted",
        "score few-answers.csv --judge interrupted --out scored",
        "inspect --judge tuned --prompt w1 --chosen good --rejected bad --out inspected",
        "bench votes.csv --judge length --samples 10 --out benched",
        f"backtest votes.csv --judge length {FEW} --out backtested",
        f"pack votes.csv {FEW} --out new-pack",
        "rank new-pack --target file:answers.csv --out from-pack",
        *["rank --config ranked/rank.toml --max-requests 0 --out ranked"] * 2,
        "report ranked/ranking.json --out site",
        "compare new-pack --baseline file:answers.csv --target file:answers.csv --name new",
        "nightly nightly.toml --date 2025-02-02",
        "schema --out schemas",
    )
    assert finished.returncode == 0, finished.stderr
    assert "Resuming after step 4" in finished.stderr


@pytest.mark.slow
def test_code_is_read_as_on_windows_and_running_it_asks_for_linux(on_windows):
    train = "train varied-votes.csv --arena code"
    finished = on_windows(f"{train} --out read", f"{train} --run-code --out run")
    assert re.search(r"Error: .* sandbox.*this is Windows.* It needs Linux", finished.stderr)
    assert finished.stderr.endswith("--run-code --out run` ended with status 2\n")


@pytest.mark.parametrize(
    ("source", "verdict"), [("'x = 1'", "0\n"), ("\"f'\" + '{x}' * 150_000 + \"'\"", "")]
)
def test_the_parser_has_a_deadline_without_the_timers_of_posix(source, verdict):
    program = (
        "from autoeval.sandbox.scripts import parse_python as parser; import sys\n"
        "parser.CPU_SECONDS, parser.signal, sys.platform = 0.05, None, 'win32'\n"
        f"with parser.deadline(): print(parser.first_sound([{source}]))"
    )
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.stdout, "Timeout" in finished.stderr) == (verdict, not verdict)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_only_the_sandbox_names_what_another_system_lacks(platform, tmp_path):
    """By typeshed's record of each name in the standard library, so on every path."""
    command = [sys.executable, "-m", "mypy", "--platform", platform, "--cache-dir", tmp_path]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r"\d+ source files", said), said
    lacking = re.findall(r"(?m)^(?!autoeval/sandbox/).*Module .*has no attribute.*", said)
    assert not lacking


def test_the_readme_names_each_system_that_the_package_claims():
    classifiers = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
    systems = [one.split(" :: ")[-1] for one in classifiers if one.startswith("Operating System")]
    assert "Linux" in systems
    assert all(system.lower() in (ROOT / "README.md").read_text().lower() for system in systems)
