import os
import pty
import subprocess
import sys
from itertools import count

from autoeval.runtime import progress

TRACKED = "from autoeval.runtime.progress import track; list(track(range(3), 'Asking', 3))"


def test_a_terminal_gets_a_bar_and_a_log_none_even_with_forced_colour():
    run = [sys.executable, "-c", TRACKED]
    environment = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    assert subprocess.run(run, env=environment, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(run, env=environment, stderr=terminal, check=True)
    assert b"Asking" in os.read(screen, 10_000)
    os.close(screen)
    os.close(terminal)


def test_a_log_gets_a_line_a_minute(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", count(0, 25).__next__)
    assert list(progress.track("abcdefg", "Asking", 10, done=3)) == list("abcdefg")
    assert capsys.readouterr().err == "Asking: 6 of 10\nAsking: 9 of 10\n"
