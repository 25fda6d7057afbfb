"""From a judge's name on the command line to the judge."""

from pathlib import Path

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge, LengthJudge, RandomJudge
from autoeval.judges.trained import TrainedJudge


def open_judge(spec: str, seed: int = 0) -> Judge:
    """Checks the name, and loads no more than it must."""
    kind, _, source = spec.partition(":")
    if spec == "length":
        return LengthJudge()
    if spec == "random":
        return RandomJudge(seed)
    if kind == "column" and source:
        return ColumnJudge(source)
    if Path(spec).is_dir():
        return TrainedJudge(Path(spec))
    raise InputError(
        f"{spec!r} is not a judge. Give a folder written by `autoeval train`, length, random, or "
        "column:NAME."
    )
