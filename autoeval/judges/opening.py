"""From a judge's name on the command line to the judge."""

from pathlib import Path

from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.baselines import ColumnJudge, LengthJudge, RandomJudge
from autoeval.judges.trained import TrainedJudge
from data_schemas.judges import JudgeServerSettings


def open_judge(spec: str, seed: int = 0, server: JudgeServerSettings | None = None) -> Judge:
    """Checks the name, and loads no more than it must."""
    kind, _, source = spec.partition(":")
    if spec == "length":
        return LengthJudge()
    if spec == "random":
        return RandomJudge(seed)
    if kind == "column" and source:
        return ColumnJudge(source)
    if kind == "api" and source:
        from autoeval.judges.server import ServerJudge  # the openai client is slow to import

        return ServerJudge(source, server or JudgeServerSettings())
    if Path(spec).is_dir():
        return TrainedJudge(Path(spec))
    raise InputError(
        f"{spec!r} is not a judge. Give a folder written by `autoeval train`, api:MODEL, "
        "length, random, or column:NAME."
    )
