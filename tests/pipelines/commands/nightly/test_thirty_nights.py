"""A month of a simulated arena: models arrive, votes accumulate, and the voters' taste drifts."""

import signal
import subprocess
import sys
from datetime import timedelta
from itertools import groupby

import numpy as np
import polars as pl
import pytest

from tests.support.nightly_folder import NightlyFolder
from tests.support.ranking import bounds, row
from tests.support.text_arenas import START, WORDS, answers, battles, by_words, saved, strengths

NIGHTS, ENOUGH = 30, 200
ARRIVALS = {"early": (2, 0.6), "middle": (10, -0.4), "late": (19, 1.0), "last": (28, 0.0)}

# Dies at its nth write to the store or renaming of a file, with no chance to clean up.
DYING = """
import os, signal, sys
from pathlib import Path
from autoeval.runtime.store import Namespace
from pipelines.cli import main

left = int(sys.argv[1])

def counted(write):
    def wrapper(*arguments):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(*arguments)
    return wrapper

Path.replace, Namespace.put = counted(Path.replace), counted(Namespace.put)
main(sys.argv[2:])
"""


def votes_of(night):
    """A model gets votes from the night after it arrives. A response's end counts ever more."""
    models = strengths(6) | {name: s for name, (day, s) in ARRIVALS.items() if day < night}
    worth = 0.5 + 0.5 * night / NIGHTS * np.linspace(-1, 1, WORDS)

    def quality(response):
        return worth @ (np.array(response.split()) == "good")

    votes = battles(120 if night else 900, night, models, quality=quality)
    return votes.with_columns(
        timestamp=START + timedelta(night) + pl.duration(seconds=pl.row_index())
    )


@pytest.mark.slow
def test_thirty_nights(tmp_path, capsys):
    nights = [votes_of(night) for night in range(NIGHTS)]
    settings = {"samples": 100, "min_votes": 100, "enough_votes": ENOUGH, "targets": []}
    settings |= {"train": {"half_life_days": 10}, "refresh": {"days": 14}}
    calm, killed = (
        NightlyFolder(tmp_path / name, capsys, **settings) for name in ("calm", "killed")
    )
    random, boards, kills = np.random.default_rng(0), [], 0
    for night, votes in enumerate(nights):
        for name, (day, strength) in ARRIVALS.items():
            if day == night:
                recorded = answers(pl.concat(nights), strength, by_words, seed=day)
                file = saved(recorded, tmp_path / f"{name}.parquet")
                settings["targets"].append({"model": f"file:{file}", "name": name})
        for folder in (calm, killed):
            folder.add(f"{night:02}", votes)
        boards.append(calm.run(night).json)
        if night in (0, 2, 9, 14, 19, 28):
            fatal_write = str(random.integers(7 if night in (0, 14) else 20))
            command = [sys.executable, "-c", DYING, fatal_write, *killed.arguments(night)]
            kills += subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
            assert night == 0 or killed.published["models"]
        assert killed.run(night).status == 0

    assert kills >= 5
    for field in ("models", "record", "history", "correction", "refreshes"):
        assert killed.published[field] == calm.published[field]

    for name, (day, _) in ARRIVALS.items():
        assert all(name not in {one["model"] for one in b["models"]} for b in boards[:day])
        rows = [row(board, name) for board in boards[day:]]
        met = pl.any_horizontal(pl.col("model_a", "model_b") == name)
        counts = np.cumsum([votes.filter(met).height for votes in nights])[day:]
        expected = ["human" if n >= ENOUGH else "mixed" if n else "autoeval" for n in counts]
        assert [one["source"] for one in rows] == expected
        widths = [one["high"] - one["low"] for one in rows]
        print(name, [label for label, _ in groupby(expected)], np.round(widths))
        assert expected[-1] != "human" or widths[-1] < widths[0]

    final = boards[-1]
    assert [(one["model"], one["settled"]) for one in final["record"]] == [
        (name, name != "last") for name in ARRIVALS
    ]
    for one in final["record"][:3]:
        assert bounds(one["live"]) == pytest.approx(bounds(row(final, one["model"])))
        assert len(final["history"][one["model"]]) == NIGHTS - ARRIVALS[one["model"]][0]
    assert final["correction"]["models"] == 3
    assert [attempt["date"][-2:] for attempt in final["refreshes"]] == ["01", "15", "29"]
    assert any(attempt["adopted"] for attempt in final["refreshes"][1:])
