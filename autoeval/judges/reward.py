"""A pointwise reward model as a judge: the softmax of two rewards is a soft vote."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np
import polars as pl
from pydantic import JsonValue
from scipy.special import expit

from autoeval.data.conversations import from_series, text_of
from autoeval.data.spool import measured
from autoeval.errors import RunError
from autoeval.judges.base import Judge, TrainingData
from autoeval.judges.scorer import Scorer, Scores
from autoeval.runtime.progress import track
from autoeval.runtime.spend import Account, Tokens, estimated_tokens, uncapped
from autoeval.runtime.store import Store
from autoeval.runtime.workers import in_portions, release, spread, worker_count
from data_schemas.messages import Conversation, Part

# Conversations scored between two writes to the store: the most that a kill can lose.
_BATCH, _CHEAP_BATCH = 64, 1024
_ROUND = 64 * _BATCH  # held as Python objects at one time, for each worker
_SCORE = pl.Struct({"reward": pl.Float64, "cut": pl.Boolean})


class RewardJudge(Judge):
    def __init__(
        self,
        name: str,
        scorer: Scorer,
        identity: Mapping[str, JsonValue],
        training_data: TrainingData = Judge.training_data,
        *,
        raw: bool = False,
    ) -> None:
        super().__init__(name, identity)
        self.abilities = frozenset({"votes", "rewards"})
        if scorer.inspectable:
            self.abilities |= {"inspection"}
        self.costly, self.runs_code = scorer.costly, scorer.runs_code
        self.scorer = scorer
        self.raw = raw
        self.training_data = training_data
        # A backtest votes on the same answers again for each model, until it closes the judge.
        self._voted_on: tuple[Store, pl.DataFrame] | None = None

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        sides, tables = sides_of(battles), []
        new = sides.unique("key", keep="first", maintain_order=True)
        if self._voted_on and self._voted_on[0] is store:
            tables.append(self._voted_on[1])
            new = new.join(tables[0], "key", "anti", maintain_order="left")
        tables.append(self.rewards(new, store, account).select("key", "reward", "cut"))
        known = pl.concat(tables)
        self._voted_on = None if self.costly else (store, known)
        scored = sides.select("key").join(known, "key", "left", maintain_order="left")
        a, b = scored.head(battles.height), scored.tail(battles.height)
        return battles.with_columns(
            reward_a=a["reward"],
            reward_b=b["reward"],
            cut_a=a["cut"],
            cut_b=b["cut"],
            vote=soft_votes(a["reward"] - b["reward"]),
        )

    def plan(self, battles: pl.DataFrame, store: Store, account: Account) -> None:
        self.plan_rewards(sides_of(battles), store, account)

    def plan_rewards(self, table: pl.DataFrame, store: Store, account: Account) -> None:
        if self.costly:
            missing = self._lookup(table, store)[1]
            tokens = map(_tokens, from_series(missing["conversation"]))
            account.foresee(self.identity, dict(zip(missing["key"], tokens, strict=True)))

    def rewards(
        self, table: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        """Adds `reward` and `cut` to a table of `key` and `conversation`, scoring each once.

        A reward is null where a judge's reply held no grade.
        """
        known, missing = self._lookup(table, store)
        account = account if account and self.costly else uncapped()
        known |= self._score_missing(missing, store, account)
        stored = pl.Series(known.values(), dtype=pl.String).str.json_decode(_SCORE).struct.unnest()
        stored = stored.with_columns(key=pl.Series(known.keys(), dtype=pl.String))
        return table.hstack(
            table.select("key").join(stored, "key", "left", maintain_order="left").drop("key")
        )

    def remember(self, keys: Sequence[str], scores: Scores, store: Store) -> dict[str, str]:
        """Keeps this judge's scores of some conversations, and returns them as stored."""
        if (broken := ~np.isfinite(scores.rewards)).any():
            raise RunError(
                f"{self.name} gave a reward of {scores.rewards[broken][0]}. Run it in float32; if "
                "that fails too, the model is damaged."
            )
        values = {
            key: as_stored(reward, cut)
            for key, reward, cut in zip(
                keys, scores.rewards.tolist(), scores.cut.tolist(), strict=True
            )
        }
        store.namespace(self.identity, str).put(values)
        return values

    def pictures(self, conversation: Conversation) -> list[Part]:
        return self.scorer.pictures(conversation)

    def close(self) -> None:
        self._voted_on = None
        release(self.scorer)

    def _score_missing(
        self, missing: pl.DataFrame, store: Store, account: Account
    ) -> dict[str, str]:
        batches = self._score(missing, store, account)
        if self.costly and missing.height:
            batches = track(batches, "Scoring", missing.height, size=len)
        return {key: score for batch in batches for key, score in batch.items()}

    def _score(
        self, missing: pl.DataFrame, store: Store, account: Account
    ) -> Iterator[dict[str, str]]:
        """Each batch's scores, once they are stored."""
        workers = worker_count() if self.scorer.gpus else 0
        size = _BATCH if self.costly else _CHEAP_BATCH
        for rows in missing.iter_slices(_ROUND * workers or size):
            texts = dict(zip(rows["key"], from_series(rows["conversation"]), strict=True))
            for wave in account.waves(list(texts.items()), lambda row: _tokens(row[1])):
                portions = in_portions(wave, size)
                with closing(spread(_scores, self.scorer, portions, self.scorer.gpus)) as arriving:
                    for batch in arriving:
                        scores = Scores(*map(np.array, zip(*batch.values(), strict=True)))
                        stored = self.remember(list(batch), scores, store)
                        for key in batch:
                            account.charge(_tokens(texts[key]))
                        yield stored

    def _lookup(self, table: pl.DataFrame, store: Store) -> tuple[dict[str, str], pl.DataFrame]:
        """The stored scores, and the distinct conversations that have none.

        Those with one prompt are neighbours, so that a model can read it once for all of them.
        """
        distinct = table.filter(pl.col("key").is_first_distinct())
        known = store.namespace(self.identity, str).get(distinct["key"].to_list())
        missing = distinct.filter(~pl.col("key").is_in(list(known)))
        if self.costly:
            prompts = measured(missing["conversation"], lambda text: text.list.first().hash())
            missing = missing.sort(prompts, "key")
        return known, missing


def soft_votes(gaps: pl.Series) -> pl.Series:
    """P(A wins) from A's reward less B's; null where either has none."""
    return pl.Series(expit(gaps.to_numpy()), nan_to_null=True)


def as_stored(reward: float | None, cut: bool) -> str:
    return json.dumps({"reward": reward, "cut": cut})


def _scores(
    scorer: Scorer, conversations: Mapping[str, Conversation]
) -> Iterator[dict[str, tuple[float, bool]]]:
    rewards, cut = scorer.score(list(conversations.values()))
    yield dict(zip(conversations, zip(rewards.tolist(), cut.tolist(), strict=True), strict=True))


def sides_of(battles: pl.DataFrame) -> pl.DataFrame:
    return pl.concat(
        battles.select(key=f"key_{seat}", conversation=f"conversation_{seat}") for seat in "ab"
    )


def _tokens(conversation: Conversation) -> Tokens:
    return Tokens(sum(estimated_tokens(text_of(turn)) for turn in conversation))
