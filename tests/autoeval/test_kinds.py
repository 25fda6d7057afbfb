import subprocess
import sys
from pkgutil import resolve_name

import polars as pl
import pytest

from autoeval.data.conversations import from_series, text_of
from autoeval.errors import InputError
from autoeval.judges.base import Judge
from autoeval.judges.kinds import FOLDER, JUDGE_KINDS, OBJECT, JudgeKind
from autoeval.judges.opening import open_judge
from autoeval.targets.kinds import TARGET_KINDS, TargetKind, target_name
from autoeval.targets.opening import open_target
from autoeval.targets.target import Target
from data_schemas import JudgeSettings, RankSettings, TargetSettings
from data_schemas.targets import Response
from pipelines import rank
from tests.support.text_arenas import battles


class Parrot(Target):
    """Answers every prompt with one word, as often as the word's last digit says."""

    def __init__(self, word, settings):
        self.name, self.settings, self._word = target_name(settings), settings, word

    @property
    def identity(self):
        return {"kind": "parrot", "word": self._word}

    def generate(self, contexts, account):
        for key in contexts:
            yield key, Response(text=f"{self._word} " * int(self._word[-1]))


class WordCounter(Judge):
    """The answer that says a word more often wins."""

    def __init__(self, word):
        super().__init__(f"counts:{word}", {"judge": "counts", "word": word})
        self._word = word

    def vote(self, battles, store, account=None):
        a, b = (
            pl.Series(text_of(turns[-1]).count(self._word) for turns in from_series(side))
            for side in battles.select("conversation_a", "conversation_b")
        )
        return battles.with_columns(vote=((a - b).sign() + 1) / 2)


@pytest.fixture
def new_kinds(monkeypatch):
    monkeypatch.setitem(TARGET_KINDS, "says", TargetKind("says:WORD", f"{__name__}:Parrot"))
    monkeypatch.setitem(JUDGE_KINDS, "counts", JudgeKind("counts:WORD", f"{__name__}:WordCounter"))


def test_a_new_kind_is_one_class_and_one_row(new_kinds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    targets = [{"model": "says:good5"}, {"model": "says:good7"}]
    settings = RankSettings(targets=targets, judge="counts:good", samples=100, min_votes=50)
    ranking = rank(battles(1000), settings)
    scores = {row.model: row.score for row in ranking.models}
    assert scores["m0"] < scores["good5"] < scores["good7"] < scores["m7"]


def test_errors_know_a_new_kind(new_kinds):
    with pytest.raises(InputError, match="file:PATH or says:WORD"):
        open_target(TargetSettings(model="says:"))
    with pytest.raises(InputError, match="cannot honour seed = 1, which is for vllm:, hf:, api:"):
        open_target(TargetSettings(model="says:good", seed=1))
    with pytest.raises(InputError, match="length, random, column:NAME, or counts:WORD"):
        open_judge("counts")
    with pytest.raises(InputError, match="cannot honour max_length, which is for rm:, dpo:, llm: "):
        open_judge("counts:good", settings=JudgeSettings(max_length=16))


def test_every_row_has_its_opener_and_real_settings():
    judges = [FOLDER, OBJECT, *JUDGE_KINDS.values()]
    assert all(callable(resolve_name(kind.opener)) for kind in (*judges, *TARGET_KINDS.values()))
    assert set().union(*(kind.settings for kind in judges)) == set(JudgeSettings.model_fields)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"model": "hf:org/model"}, "model"),
        ({"model": "api:org/model"}, "org/model"),
        ({"model": "file:answers.csv", "name": "mine"}, "mine"),
        ({"model": "file:answers.csv"}, None),
        ({"model": "vllm:org/model", "lora": "adapter"}, None),
    ],
)
def test_a_target_is_named_without_being_opened(settings, name):
    assert target_name(TargetSettings(**settings)) == name


def test_the_tables_load_no_heavy_library():
    heavy = {"numpy", "polars", "torch"}
    tables = "autoeval.judges.kinds, autoeval.targets.kinds"
    check = f"import sys, {tables}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
