"""A generative judge as a `Judge`: its readouts kept in the store, and turned into votes."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from uuid import uuid4

import numpy as np
import polars as pl
from pydantic import JsonValue
from scipy.special import expit

from autoeval.data.conversations import from_series, text_of
from autoeval.judges.base import Judge, in_both_orders
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer, Scores
from autoeval.models.devices import announce_model
from autoeval.models.vllm_causal import open_causal
from autoeval.models.vllm_process import engine_key
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note, track
from autoeval.runtime.spend import Account, Tokens, estimated_tokens, uncapped
from autoeval.runtime.store import Store
from autoeval.runtime.workers import in_portions, release, spread
from data_schemas.judges import JudgeSettings, JudgmentCheck
from data_schemas.messages import Conversation

_TRIALS = 4
_PAIRS_A_PORTION = 32

Shown = tuple[Conversation, ...]


def llm_judge(model: str, settings: JudgeSettings) -> Judge:
    judge = as_judge(GenerativeJudge(open_causal(model, settings.revision, settings), settings))
    judge.identity |= engine_key(settings)
    return judge


def as_judge(generative: GenerativeJudge) -> Judge:
    kind = _PairVerdicts if generative.readout == "verdict_ab" else VerdictRewards
    judge = kind(_Reader(generative))
    if not generative.causal.version:
        announce_model(generative.causal.name, generative.causal.model)
        judge.unversioned = "Save its model to a folder, and name that with llm:"
    return judge


class VerdictRewards(RewardJudge):
    def __init__(self, reader: "_Reader") -> None:
        super().__init__(reader.name, reader, reader.identity, raw=True)
        self._reader, self.generative = reader, reader.generative

    def rewards(
        self, table: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        trials = table.unique("key").sort("key").head(_TRIALS)["conversation"]
        _show_confidence(self, self._reader, [(one,) for one in from_series(trials)], store)
        return super().rewards(table, store, account)


class _Reader(Scorer):
    """All that takes the model's weights."""

    def __init__(self, generative: GenerativeJudge) -> None:
        self.generative, causal, readout = generative, generative.causal, generative.readout
        self.name, self.gpus = f"llm:{causal.name}", causal.gpus if causal.weights else None
        self.inspectable = readout == "verdict" and causal.inspectable
        self.identity: dict[str, JsonValue] = {
            "judge": "llm",
            "model": causal.version or uuid4().hex,
            "readout": readout,
            "labels": list(generative.label_ids(readout)),
            "prompt": digest(generative.prompt(readout)),
            "max_length": generative.encoder.max_length,
            **({"lead": lead} if (lead := generative.encoder.lead) else {}),
        }

    def read(self, shown: Iterable[Shown]) -> Scores:
        readout = self.generative.readout
        questions = [self.generative.question(one, readout) for one in shown]
        values = self.generative.read([question.ids for question in questions], readout)
        return Scores(values, np.array([question.cut for question in questions], bool))

    def score(self, conversations: Sequence[Conversation]) -> Scores:
        return self.read((one,) for one in conversations)

    def read_pairs(self, pairs: Mapping[str, Shown]) -> Iterator[dict[str, str]]:
        values, cut = self.read(pairs.values())
        verdicts = map(json.dumps, zip(values.tolist(), cut.tolist(), strict=True))
        yield dict(zip(pairs, verdicts, strict=True))

    def check(self, trials: Mapping[str, list[Shown]]) -> Iterator[dict[str, JudgmentCheck]]:
        for key, shown in trials.items():
            yield {key: self.generative.validate_judgment_position(shown, _TRIALS)}

    def close(self) -> None:
        self.generative.causal.close()


class _PairVerdicts(Judge):
    costly = True

    def __init__(self, reader: _Reader) -> None:
        super().__init__(reader.name, reader.identity)
        self._reader = reader

    def vote(
        self, battles: pl.DataFrame, store: Store, account: Account | None = None
    ) -> pl.DataFrame:
        keys, pairs = _ordered_pairs(battles)
        _show_confidence(self, self._reader, [pairs[key] for key in sorted(pairs)[:_TRIALS]], store)
        namespace, account = store.namespace(self.identity, str), account or uncapped()
        known = namespace.get(pairs)
        if missing := [(key, shown) for key, shown in pairs.items() if key not in known]:
            missing.sort(key=lambda pair: pair[1])  # so that a model reads a shared start once
            with closing(self._verdicts(missing, account)) as arriving:
                for key, verdict in track(arriving, "Judging", len(missing)):
                    known[key] = verdict
                    namespace.put({key: verdict})
                    account.charge(_tokens(pairs[key]))
        logits, cut = np.array([json.loads(known[key]) for key in keys]).reshape(-1, 2).T
        voted = in_both_orders(battles, np.asarray(expit(logits)).tolist())
        return voted.with_columns(cut_a=cut[: battles.height] > 0, cut_b=cut[battles.height :] > 0)

    def plan(self, battles: pl.DataFrame, store: Store, account: Account) -> None:
        pairs = _ordered_pairs(battles)[1]
        missing = pairs.keys() - store.namespace(self.identity, str).get(pairs).keys()
        account.foresee(self.identity, {key: _tokens(pairs[key]) for key in missing})

    def close(self) -> None:
        release(self._reader)

    def _verdicts(
        self, pairs: list[tuple[str, Shown]], account: Account
    ) -> Generator[tuple[str, str], None, None]:
        for wave in account.waves(pairs, lambda pair: _tokens(pair[1])):
            portions = in_portions(wave, _PAIRS_A_PORTION)
            for verdicts in spread(_Reader.read_pairs, self._reader, portions, self._reader.gpus):
                yield from verdicts.items()


def _ordered_pairs(battles: pl.DataFrame) -> tuple[list[str], dict[str, Shown]]:
    """A key for each battle as seated, then for each swapped; and the distinct pairs."""
    keys = [*(battles["key_a"] + battles["key_b"]), *(battles["key_b"] + battles["key_a"])]
    a, b = (from_series(battles[f"conversation_{seat}"]) for seat in "ab")
    return keys, dict(zip(keys, zip(a + b, b + a, strict=True), strict=True))


def _tokens(shown: Shown) -> Tokens:
    return Tokens(sum(estimated_tokens(text_of(turn)) for turn in (*shown[0], shown[1][-1])))


def _show_confidence(judge: Judge, reader: _Reader, trials: list[Shown], store: Store) -> None:
    """Once, before the first verdict is used."""
    if judge.check or not trials:
        return
    namespace, key = store.namespace({"check_of": judge.identity}, str), digest(trials)
    if stored := namespace.get([key]):
        judge.check = JudgmentCheck.model_validate_json(stored[key])
    else:
        (checked,) = spread(_Reader.check, reader, [{key: trials}], reader.gpus)
        judge.check = checked[key]
        namespace.put({key: judge.check.model_dump_json()})
    note(judge.check.note)
    if not judge.check.validated:
        judge.cautions.append(judge.check.note)
