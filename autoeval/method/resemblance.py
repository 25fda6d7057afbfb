"""A signal from the answers alone: whether they are more like strong incumbents' than weak ones'.

For one answer it is the slope of its similarity to the others' answers to that prompt on their
human scores, less the incumbents' mean slope there. For a model it is the mean over its prompts.

A house style says nothing of strength, so relatives are left out. A target's are told by its
answers: they are the family of the incumbent that it is most like.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from autoeval.boards.families import Families
from autoeval.method.peers import Pairs, Peers
from autoeval.rating import MEAN_SCORE, Floats, Integers
from autoeval.rating.line import BLANK, MIN_INCUMBENTS, Estimate, Signal

_FEWEST_PROMPTS = 10
_UNIT = 1000  # points, so that a value is the gain in similarity over that many
_SAME_WORDS = 0.93  # a cosine; even close relatives' answers seldom reach it
# The share of answers that are copies, from no limit on the score to all of it. Where unrelated
# incumbents often give the same answer, only an exact copy of one of them can be told.
_COPYING_ANY, _COPYING_ONE, _OFTEN = (0.5, 0.9), (0.95, 0.99), 0.2


class Copying(NamedTuple):
    share: float  # of the target's answers
    of: str  # the incumbent that most are copies of
    score: float  # the mean human score behind those answers
    firmness: float  # of the limit, up to 1

    def warning(self, name: str) -> str:
        return (
            f"{self.share:.0%} of the answers of {name} are copies of incumbents' answers, most "
            f"of all of {self.of}'s, so its score is held to what voters gave those."
        )

    def limited(self, estimate: Estimate) -> Estimate:
        """Whatever a judge makes of these answers, voters have already scored them."""
        excess = max(0.0, estimate.centre - self.score + 1e-6)  # rounding must not put it above
        return estimate._replace(centre=estimate.centre - self.firmness * excess)


class Resembling(NamedTuple):
    signal: Signal
    copying: Copying | None
    relatives: int | None  # the number of the family that was left out


@dataclass(frozen=True, eq=False)
class Resemblance:
    peers: Peers
    scores: Floats  # the human score behind each of their answers; NaN if it is no incumbent's
    family: Integers  # of the model behind each answer
    usual: dict[str, float]  # the incumbents' mean slope on each prompt
    readings: dict[str, Signal]  # of each incumbent, set against other families only
    convergent: bool  # unrelated incumbents often give the same answer

    @classmethod
    def of(cls, peers: Peers, human: Mapping[str, float], families: Families) -> Self:
        models, model = peers.models
        scores = np.array([human.get(name, np.nan) for name in models])[model]
        family = np.unique([families.of(name) for name in models], return_inverse=True)[1][model]
        known, powers = ~np.isnan(scores), _powers(scores)
        plain, weighted, shared = np.zeros(powers.shape), np.zeros(powers.shape), 0
        for rows, similarity in peers.among_themselves:
            strangers = family[rows, None] != family[rows]
            alike = similarity * strangers
            plain[rows], weighted[rows] = strangers @ powers[rows], alike @ powers[rows]
            shared += int(np.sum(known[rows] & (alike.max(axis=1) > _SAME_WORDS)))
        slopes = _with_slopes(peers.answers, plain * known[:, None], weighted)
        slopes = slopes.with_columns(usual=pl.col("slope").mean().over("prompt_key"))
        leads = slopes.group_by("model").agg(pl.col("slope") - pl.col("usual"))
        readings = {name: _mean(own) for name, own in zip(*leads, strict=True)}
        usual = dict(slopes.select("prompt_key", "usual").unique().rows())
        return cls(peers, scores, family, usual, readings, shared > _OFTEN * len(scores))

    def read(self, battles: pl.DataFrame) -> Resembling:
        """Of the answers in seat A. Their model's name has no part in it."""
        if (answers := self.peers.sketches_of(battles)).is_empty():
            return Resembling(BLANK, None, None)
        pairs = self.peers.pairs(answers)
        relatives = self._relatives(pairs)
        powers = _powers(self.scores)[pairs.peer] * (self.family[pairs.peer] != relatives)[:, None]
        plain, weighted = np.zeros((2, answers.height, powers.shape[1]))
        np.add.at(plain, pairs.answer, powers)
        np.add.at(weighted, pairs.answer, powers * pairs.similarity[:, None])
        slopes = _with_slopes(answers, plain, weighted)
        usual = pl.Series([self.usual.get(key) for key in slopes["prompt_key"]], dtype=pl.Float64)
        signal = _mean((slopes["slope"] - usual).drop_nulls())
        return Resembling(signal, self._copying(answers, pairs), relatives)

    def _relatives(self, pairs: Pairs) -> int | None:
        family = self.family[pairs.peer]
        table = self.peers.answers.select("model")[pairs.peer].with_columns(
            answer=pairs.answer, similarity=pairs.similarity, family=family
        )
        table = table.filter(~np.isnan(self.scores[pairs.peer]))
        lead = pl.col("similarity") - pl.col("similarity").mean().over("answer")
        leads = table.with_columns(lead=lead).group_by("model", "family").mean()
        return next(iter(leads.sort(-pl.col("lead").round(9), "model")["family"]), None)

    def _copying(self, answers: pl.DataFrame, pairs: Pairs) -> Copying | None:
        alike = pairs.similarity >= (1 if self.convergent else _SAME_WORDS)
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
        if self.convergent:
            copies = copies.filter(pl.col("model") == pl.col("model").first())
        share = copies.height / answers.height
        start, end = _COPYING_ONE if self.convergent else _COPYING_ANY
        if share <= start or copies.height < _FEWEST_PROMPTS // 2:
            return None
        score = float(copies["score"].to_numpy().mean())
        return Copying(share, copies["model"][0], score, min(1.0, (share - start) / (end - start)))


def _powers(scores: Floats) -> Floats:
    """1, y and y^2 for each score y. An unknown one has zeros, and so adds to no sum."""
    y = np.nan_to_num(scores - MEAN_SCORE) / _UNIT
    return np.column_stack([~np.isnan(scores), y, y * y])


def _with_slopes(answers: pl.DataFrame, plain: Floats, weighted: Floats) -> pl.DataFrame:
    """Those that have enough peers for a slope.

    Each has the sums of its peers' `_powers`: plain, and weighted by their similarity to it.
    """
    size, total, squares = plain.T
    mean = total / np.maximum(size, 1)
    squares = squares - mean * total
    slopes = (weighted[:, 1] - mean * weighted[:, 0]) / np.maximum(squares, 1e-12)
    enough = (size >= MIN_INCUMBENTS) & (squares > 1e-12)
    return answers.select("prompt_key", "model", slope=pl.Series(slopes)).filter(enough)


def _mean(by_prompt: pl.Series) -> Signal:
    values = by_prompt.to_numpy()
    if len(values) < _FEWEST_PROMPTS or not values.any():
        return BLANK
    return Signal(float(values.mean()), float(values.var(ddof=1)) / len(values), len(values))
