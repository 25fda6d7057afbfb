"""The report of `make check-gpu`. `make check-gpu REHEARSE=1` tries its real checks."""

import pytest
import torch

from scripts import check_gpu

PATHS = """
import os, pytest
pytestmark = pytest.mark.gpu
def test_sound(): assert os.environ["AUTOEVAL_REHEARSE"]
def test_wrong(): raise RuntimeError("CUDA error:\\nplanted")
def test_crash(): os._exit(9)
def test_absent(): pytest.skip("needs two GPUs")
"""


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    (tmp_path / "test_paths.py").write_text(PATHS)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(check_gpu, "TESTS", ".")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def report(*arguments):
        with pytest.raises(SystemExit) as stop:
            check_gpu.main(list(arguments))
        return stop.value.code, capsys.readouterr().out.splitlines()[1:]

    return report


def test_each_path_gets_a_line_and_a_failure_fails_the_whole(report):
    assert report("--rehearse") == (
        1,
        [
            "passed  sound",
            "failed  wrong: RuntimeError: CUDA error: planted",
            "failed  crash: its process ended with status 9",
            "skipped absent: needs two GPUs",
            "1 passed, 2 failed, 1 skipped on the CPU, as a rehearsal that says nothing of GPUs.",
        ],
    )


@pytest.mark.parametrize(("path", "status"), [("sound", 0), ("absent", 1)])
def test_success_takes_a_path_that_passed(report, path, status):
    assert report("--rehearse", path)[0] == status


def test_without_a_gpu_it_fails_and_claims_nothing(report, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, lines = report()
    assert status.startswith("Nothing was checked")
    assert lines == []
