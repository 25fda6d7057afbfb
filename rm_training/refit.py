"""The light reward model, refitted on cached features with some models held out."""

from functools import cached_property

import numpy as np
import polars as pl
from pydantic import JsonValue

from autoeval.data.battles import involves, models_in
from autoeval.judges.base import Judge, TrainingData
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import LightHead, LightScorer
from autoeval.judges.reward import RewardJudge
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note
from autoeval.runtime.store import Store
from autoeval.version import VERSION
from data_schemas.training import LIGHT, TrainSettings
from rm_training.dataset import LEARNED, TrainingSet
from rm_training.index import votes_digest, with_arena
from rm_training.light import fit_head
from rm_training.shards import Shards, featurize
from rm_training.weights import with_weights

# Past this many models they are left out in groups, which bounds the number of fits.
_GROUPS = 8


def training_data_of(index: pl.DataFrame) -> TrainingData:
    learned = index.filter(LEARNED)
    return TrainingData(frozenset(models_in(learned)), np.unique(learned["prompt"].to_numpy()))


class LightRefit:
    """A `Refit` over a training set whose splits are set. Each head is kept in the store."""

    def __init__(self, data: TrainingSet, settings: TrainSettings, store: Store) -> None:
        self._data, self._settings, self._store = data, with_arena(settings, data.index), store
        self._featurizer = Featurizer(self._settings)
        models = sorted(models_in(data.index.filter(LEARNED)), key=digest)
        self._groups = [frozenset(models[start::_GROUPS]) for start in range(_GROUPS)]
        self._judges: dict[frozenset[str], Judge | None] = {}

    def __call__(self, models: frozenset[str]) -> Judge | None:
        left_out = frozenset().union(*(group for group in self._groups if group & models))
        if left_out not in self._judges:
            self._judges[left_out] = self._judge(left_out)
        return self._judges[left_out]

    @cached_property
    def _shards(self) -> Shards:
        chunks = self._data.chunks("train", "test")
        return featurize(chunks, self._featurizer, self._data.index.height, self._store)

    def _judge(self, left_out: frozenset[str]) -> Judge | None:
        absent = self._data.index.select(involves(left_out)).to_series()
        index = self._data.index.with_columns(split=pl.when(~absent).then("split"))
        learned = index.filter(LEARNED)
        if learned.is_empty():
            return None
        identity: dict[str, JsonValue] = {
            "judge": LIGHT,
            "autoeval": VERSION,
            "votes": votes_digest(learned),
            "encoders": dict(self._featurizer.versions),
            "settings": self._settings.model_dump(mode="json", exclude_defaults=True),
        }
        namespace = self._store.namespace({"head_of": identity}, bytes)
        stored = namespace.get(["head"])
        head = LightHead.from_bytes(stored["head"]) if stored else self._fit(index, left_out)
        scorer = LightScorer(head, self._featurizer)
        judge = RewardJudge(LIGHT, scorer, identity, training_data_of(index))
        if not stored:
            # It is about to judge these battles, and their features are at hand.
            unseen = ~np.isin(index["prompt"].to_numpy(), judge.training_data.prompts)
            for shard in self._shards.only(absent.to_numpy() & unseen):
                judge.remember(shard.key_names(), head.score(shard.features), self._store)
            namespace.put({"head": head.to_bytes()})
        return judge

    def _fit(self, index: pl.DataFrame, left_out: frozenset[str]) -> LightHead:
        shards = self._shards
        without = f" without {', '.join(sorted(left_out))}" if left_out else ""
        note(f"Fitting the light reward model{without}.")
        return fit_head(shards, with_weights(index, self._settings))
