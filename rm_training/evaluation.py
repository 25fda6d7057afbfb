"""How well a reward model predicts held-out votes, beside "the longer answer wins"."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import xlogy
from scipy.stats import t as student

from autoeval.judges.base import Judge
from autoeval.judges.baselines import LengthJudge
from autoeval.rating import Floats
from autoeval.rating.reliability import reliability_bins
from autoeval.runtime.store import Store
from data_schemas.training import Figures, HeldOut, ReliabilityRow, Slice
from rm_training.dataset import TrainingSet
from rm_training.outcomes import DECISIVE, log_chances, logits_of, outcomes_of
from rm_training.weights import model_scores, side_scores

_LANGUAGES_SHOWN = 12
_DECISIVE = DECISIVE & (pl.col("p_a") != 0.5)


def evaluate(judge: Judge, offsets: tuple[float, float], data: TrainingSet) -> HeldOut | None:
    """Figures on the split "test"; None if it has no decisive vote."""
    if data.index.filter(pl.col("split") == "test", _DECISIVE).is_empty():
        return None
    votes = pl.concat(_judged(judge, data)).with_columns(
        right=_agreement(pl.col("reward_a") - pl.col("reward_b")),
        length_right=_agreement(pl.col("longer") - 0.5),
    )
    decisive = votes.filter(_DECISIVE)
    chances_n4 = four_way_chances(votes, offsets)
    return HeldOut(
        votes=int(votes["count"].sum()),
        decisive_votes=int(decisive["count"].sum()),
        equal_rewards=int(decisive.filter(pl.col("reward_a") == pl.col("reward_b"))["count"].sum()),
        model=_figures(votes, "right", votes["vote"].to_numpy(), chances_n4),
        length=_length_figures(votes),
        accuracy_margin=_margin(decisive),
        reliability=_reliability(votes, chances_n4),
        slices=_slices(decisive, model_scores(data.index)),
    )


def four_way_chances(votes: pl.DataFrame, offsets: tuple[float, float]) -> Floats:
    rewards = np.concatenate([votes["reward_a"], votes["reward_b"]])
    return np.exp(log_chances(logits_of(rewards, np.array(offsets)), outcomes_of(votes)[1]))


def _judged(judge: Judge, data: TrainingSet) -> Iterator[pl.DataFrame]:
    for chunk in data.chunks("test"):
        with Store() as store:
            longer = LengthJudge().vote(chunk, store)["vote"]
            voted = judge.vote(chunk, store).with_columns(longer=longer)
        yield voted.drop("conversation_a", "conversation_b", "key_a", "key_b")


def _agreement(gap: pl.Expr) -> pl.Expr:
    """The share of the vote that went to the side picked; a half when neither is."""
    return 0.5 + gap.sign() * (pl.col("p_a") - 0.5)


def _mean(votes: pl.DataFrame, column: str) -> float:
    return float(np.average(votes[column].to_numpy(), weights=votes["count"].to_numpy()))


def _figures(votes: pl.DataFrame, right: str, vote: Floats, chances_n4: Floats) -> Figures:
    (shares_n4, offered_n4), count = outcomes_of(votes), votes["count"].to_numpy()
    decisive = votes.select(_DECISIVE).to_series().to_numpy()
    sides_n2 = np.column_stack([vote, 1 - vote])[decisive]
    wins_n2 = shares_n4[decisive, :2]
    bins = reliability_bins(sides_n2, wins_n2, count[decisive])
    # An outcome that training never met has no probability to be judged by.
    possible = (shares_n4 <= offered_n4).all(axis=1)
    return Figures(
        accuracy=_mean(votes.filter(_DECISIVE), right),
        log_loss=_log_loss(sides_n2, wins_n2, count[decisive]),
        calibration_error=np.average(
            [abs(one.predicted - one.observed) for one in bins], weights=[one.cases for one in bins]
        ),
        four_way_log_loss=_log_loss(chances_n4[possible], shares_n4[possible], count[possible]),
    )


def _length_figures(votes: pl.DataFrame) -> Figures:
    """The baseline is given these very votes' rates, so it is seen at its best."""
    unequal = votes.filter(_DECISIVE, pl.col("longer") != 0.5)
    rate = _mean(unequal, "length_right") if unequal.height else 0.5
    vote = 0.5 + (votes["longer"].to_numpy() - 0.5) * (2 * rate - 1)
    (shares_n4, offered_n4), count = outcomes_of(votes), votes["count"].to_numpy()
    offered_n2 = offered_n4[:, 2:]
    rates_2 = count @ (shares_n4[:, 2:] * offered_n2) / (count @ offered_n2).clip(1)
    draws_n2 = offered_n2 * rates_2
    decided = (1 - draws_n2.sum(axis=1)).clip(0)
    chances_n4 = np.column_stack([vote * decided, (1 - vote) * decided, draws_n2])
    return _figures(votes, "length_right", vote, chances_n4)


def _log_loss(chances: Floats, shares: Floats, count: Floats) -> float:
    losses = -xlogy(shares, chances.clip(1e-300)).sum(axis=1)
    return float(np.average(losses, weights=count))


def _reliability(votes: pl.DataFrame, chances_n4: Floats) -> list[ReliabilityRow]:
    (shares_n4, offered_n4), count = outcomes_of(votes), votes["count"].to_numpy()
    rows = []
    for outcome, columns in (("win", [0, 1]), ("tie", [2]), ("both_bad", [3])):
        offered = offered_n4[:, columns[0]]
        cells = np.ix_(offered, np.array(columns))
        rows += [
            ReliabilityRow.model_validate({"outcome": outcome, **one.model_dump()})
            for one in reliability_bins(chances_n4[cells], shares_n4[cells], count[offered])
        ]
    return rows


def _margin(decisive: pl.DataFrame) -> float | None:
    surprise = (pl.col("right") - _mean(decisive, "right")) * pl.col("count")
    by_prompt = decisive.group_by("prompt").agg(surprise.sum()).sort("prompt")["right"].to_numpy()
    if (prompts := len(by_prompt)) < 2:
        return None
    spread = np.sqrt(by_prompt @ by_prompt * prompts / (prompts - 1)) / decisive["count"].sum()
    return float(student.ppf(0.975, prompts - 1) * spread)


def _slices(decisive: pl.DataFrame, scores: dict[str, float]) -> dict[str, list[Slice]]:
    """Accuracy by each property that varies among the votes."""
    score_a, score_b = side_scores(decisive, scores)
    gap = (score_a - score_b).abs()
    language = pl.col("language").cast(pl.String)
    common = decisive.group_by(language).len().sort("len", "language", descending=[True, False])
    shown = common["language"].drop_nulls().head(_LANGUAGES_SHOWN).to_list()
    months = decisive["time"].dt.truncate("1mo").n_unique()
    period = pl.col("time").dt.to_string("%Y-%m" if months > 2 else "%G-W%V")
    bands = ["under 25", "25 to 50", "50 to 100", "100 to 200", "over 200"]
    band = sum((gap >= edge).cast(pl.Int8) for edge in (25, 50, 100, 200))
    labels = {
        "time": period,
        "strength gap": pl.lit(band).replace_strict(
            dict(enumerate(bands)), return_dtype=pl.Enum(bands)
        ),
        "turns": pl.when(pl.col("turns") > 3)
        .then(pl.lit("4+"))
        .otherwise(pl.col("turns").cast(str)),
        "language": pl.when(~language.is_in(shown)).then(pl.lit("other")).otherwise(language),
    }
    slices = {}
    for name, label in labels.items():
        labelled = decisive.with_columns(label=label).drop_nulls("label").sort("label")
        if len(groups := labelled.partition_by("label")) > 1:
            slices[name] = [
                Slice(
                    label=group["label"][0],
                    votes=int(group["count"].sum()),
                    accuracy=_mean(group, "right"),
                    length_accuracy=_mean(group, "length_right"),
                )
                for group in groups
            ]
    return slices
