"""A signal from the answers alone: whether they are more like strong incumbents' than weak ones'.

For one answer it is the slope of its similarity to the others' answers to that prompt on their
human scores, less the incumbents' mean slope there. For a model it is the mean over its prompts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from autoeval.boards.families import Families
from autoeval.method.peers import Pairs, Peers
from autoeval.rating import Floats, Mask
from autoeval.rating.line import BLANK, MIN_INCUMBENTS, Estimate, Signal

_FEWEST_PROMPTS = 10
_UNIT = 1000  # points, so that a value is the gain in similarity over that many
_SAME_WORDS = 0.98  # a cosine
_COPYING = (0.5, 0.9)  # the share of answers that are copies: from no limit on the score, to all


class Copying(NamedTuple):
    share: float  # of the target's answers
    of: str  # the incumbent that most are copies of
    score: float  # the mean human score behind those answers

    def limited(self, estimate: Estimate) -> Estimate:
        """Whatever a judge makes of these answers, voters have already scored them."""
        start, end = _COPYING
        ramp = min(1.0, (self.share - start) / (end - start))
        excess = max(0.0, estimate.centre - self.score + 1e-6)  # rounding must not put it above
        return estimate._replace(centre=estimate.centre - ramp * excess)


@dataclass(frozen=True, eq=False)
class Resemblance:
    peers: Peers
    scores: Floats  # the human score behind each of their answers; NaN if it is no incumbent's
    usual: dict[str, float]  # the incumbents' mean slope on each prompt
    readings: dict[str, Signal]  # of each incumbent, set against other families only

    @classmethod
    def of(cls, peers: Peers, human: Mapping[str, float], families: Families) -> Self:
        models, model = np.unique(peers.answers["model"].to_numpy(), return_inverse=True)
        scores = np.array([human.get(name, np.nan) for name in models])[model]
        family = np.unique([families.of(name) for name in models], return_inverse=True)[1][model]
        pairs = peers.among_themselves
        strangers = (family[pairs.answer] != family[pairs.peer]) & ~np.isnan(scores[pairs.answer])
        slopes = _with_slopes(peers.answers, pairs, scores, strangers)
        slopes = slopes.with_columns(usual=pl.col("slope").mean().over("prompt_key"))
        by_model = slopes.partition_by("model", as_dict=True)
        readings = {name: _mean(own["slope"] - own["usual"]) for (name,), own in by_model.items()}
        return cls(
            peers, scores, dict(slopes.select("prompt_key", "usual").unique().rows()), readings
        )

    def read(self, battles: pl.DataFrame) -> tuple[Signal, Copying | None]:
        """Of the answers in seat A. Their model's name has no part in it."""
        if (answers := self.peers.sketches_of(battles)).is_empty():
            return BLANK, None
        pairs = self.peers.pairs(answers)
        slopes = _with_slopes(answers, pairs, self.scores, np.ones(len(pairs.answer), bool))
        usual = pl.Series([self.usual.get(key) for key in slopes["prompt_key"]], dtype=pl.Float64)
        return _mean((slopes["slope"] - usual).drop_nulls()), self._copying(answers, pairs)

    def _copying(self, answers: pl.DataFrame, pairs: Pairs) -> Copying | None:
        ours, theirs = (table["answer"].to_numpy() for table in (answers, self.peers.answers))
        alike = (pairs.similarity > _SAME_WORDS) | (ours[pairs.answer] == theirs[pairs.peer])
        alike &= ~np.isnan(self.scores[pairs.peer])
        peers = pairs.peer[alike]
        copies = pl.DataFrame(
            {
                "answer": pairs.answer[alike],
                "model": self.peers.answers["model"].gather(peers),
                "score": self.scores[peers],
            }
        )
        # Several may have given one answer. It is then of the one that is copied most.
        copies = copies.sort(-pl.len().over("model").cast(pl.Int64), "score", "model")
        copies = copies.unique("answer", keep="first", maintain_order=True)
        share = copies.height / answers.height
        if share <= _COPYING[0] or copies.height < _FEWEST_PROMPTS // 2:
            return None
        return Copying(share, copies["model"][0], float(copies["score"].to_numpy().mean()))


def _with_slopes(answers: pl.DataFrame, pairs: Pairs, scores: Floats, used: Mask) -> pl.DataFrame:
    """The answers that have enough peers for a slope."""
    used = used & ~np.isnan(scores)[pairs.peer]
    answer, similarity = pairs.answer[used], pairs.similarity[used]
    y = scores[pairs.peer[used]] / _UNIT

    def total(values: Floats | None) -> Floats:
        return np.bincount(answer, values, answers.height).astype(np.float64)

    size = total(None)
    y = y - (total(y) / np.maximum(size, 1))[answer]
    squares = total(y * y)
    slopes = total(y * similarity) / np.maximum(squares, 1e-12)
    enough = (size >= MIN_INCUMBENTS) & (squares > 1e-12)
    return answers.select("prompt_key", "model", slope=pl.Series(slopes)).filter(enough)


def _mean(by_prompt: pl.Series) -> Signal:
    values = by_prompt.to_numpy()
    if len(values) < _FEWEST_PROMPTS or not values.any():
        return BLANK
    return Signal(float(values.mean()), float(values.var(ddof=1)) / len(values), len(values))
