"""`demo`: all five steps on the example arena, with a real small model as the target."""

from pathlib import Path
from tempfile import TemporaryDirectory

from autoeval.runtime.progress import note
from autoeval.targets.opening import open_target
from data_schemas.placement import Ranking, RankSettings
from data_schemas.targets import TargetSettings
from data_schemas.training import TrainSettings
from pipelines.commands.rank import rank
from pipelines.commands.train import train

VOTES = Path(__file__).parents[1] / "example_arena" / "votes.parquet"
TARGET = TargetSettings(
    model="hf:HuggingFaceTB/SmolLM2-135M-Instruct",
    name="SmolLM2-135M-Instruct, greedy",
    temperature=0,
    max_tokens=24,  # as for the contestants
    batch_size=32,
)


def demo(out: str | Path | None = None) -> Ranking:
    """Trains a judge on the example arena and places SmolLM2-135M-Instruct on its board."""
    if out is None:
        with TemporaryDirectory() as folder:
            return demo(folder)
    open_target(TARGET)  # without a connection, say so before training
    judge = Path(out) / "judge"
    note("The example arena's answers are real, but a rule cast its votes, not people.")
    note("First, train a reward model on those votes.")
    card = train([VOTES], judge, TrainSettings(reserve=0.4))
    if card and card.held_out:
        note(
            f"It gets {card.held_out.model.accuracy:.0%} of decisive held-out votes right; picking "
            f"the longer answer gets {card.held_out.length.accuracy:.0%}."
        )
    note("Then sample battles, let the new model answer, turn rewards into votes, and fit scores.")
    ranking = rank([VOTES], RankSettings(targets=(TARGET,), judge=str(judge)), out)
    by_rule = {"note": "Votes cast by a rule, not by people."}
    rows = [
        row.model_copy(update=by_rule if row.source == "human" else {}) for row in ranking.models
    ]
    return ranking.model_copy(update={"models": rows})
