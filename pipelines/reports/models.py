"""Reports of `train` and `score`."""

from collections.abc import Iterator, Sequence

from autoeval.runtime.progress import printable
from data_schemas.rewards import Rewards
from data_schemas.training import Figures, ModelCard, Signal
from pipelines.reports.tables import table

_OUTCOMES = {"win": "a side wins", "tie": "tie", "both_bad": "both bad"}
_CONSTANT = 1e-6  # logits


def card_text(card: ModelCard) -> Iterator[str]:
    models = f" of {len(card.models)} models" if card.models else ""
    yield f"Trained {printable(card.backbone)} on {card.training_battles:,} battles{models}."
    if card.signals:
        yield signals_text(card.signals)
    if (held_out := card.held_out) is None:
        return
    margin = "" if held_out.accuracy_margin is None else f" ± {held_out.accuracy_margin:.1%}"
    votes = f"{held_out.decisive_votes:,} decisive held-out votes"
    rows = [
        _figures("reward model", held_out.model, margin),
        _figures("the longer answer wins", held_out.length, ""),
    ]
    header = [votes, "accuracy", "log loss", "calibration error", "four-way log loss"]
    yield table(header, rows, left=(0, 1))
    if held_out.equal_rewards:
        yield f"In {held_out.equal_rewards:,} of them both rewards were equal: half right each."
    rows = [
        [_OUTCOMES[row.outcome], f"{row.predicted:.0%}", f"{row.observed:.0%}", f"{row.cases:,}"]
        for row in held_out.reliability
    ]
    yield table(["outcome", "predicted", "observed", "cases"], rows)
    for name, slices in held_out.slices.items():
        rows = [
            [one.label, f"{one.votes:,}", f"{one.accuracy:.1%}", f"{one.length_accuracy:.1%}"]
            for one in slices
        ]
        yield table([name, "votes", "accuracy", "longer wins"], rows)


def _figures(label: str, figures: Figures, margin: str) -> list[str]:
    losses = figures.log_loss, figures.calibration_error, figures.four_way_log_loss
    return [label, f"{figures.accuracy:.1%}{margin}", *(f"{loss:.3f}" for loss in losses)]


def signals_text(signals: Sequence[Signal]) -> str:
    """Those that varied in training: the votes say nothing of the others."""
    rows = [
        [signal.name, f"{signal.weight:+.2f}", f"{signal.contribution:.2f}"]
        for signal in signals
        if signal.contribution > _CONSTANT
    ]
    return (
        table(["signal", "weight", "contribution"], rows)
        + "\nIn logits. A weight is for going from 0 to 1, or from no to yes. A contribution is "
        "the standard deviation of that part of the reward."
    )


def rewards_text(result: Rewards) -> Iterator[str]:
    rows = (
        [number, row.model or "", "-" if row.reward is None else f"{row.reward:.4f}"]
        for number, row in enumerate(result.rewards, start=1)
    )
    yield table(["row", "model", "reward"], rows, left=(1,))
