import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import pipelines
from autoeval.data.conversations import exchange, message
from autoeval.data.readers import load_votes
from autoeval.judges.trained import TrainedJudge
from data_schemas.finetune import FineTuneSettings
from data_schemas.training import TrainSettings
from rm_training.index import index_battles, with_splits
from rm_training.weights import with_weights
from tests.support.command_line import command
from tests.support.text_arenas import START, battles, by_words, reseated, saved, word_quality
from tests.support.tiny_reward_models import plain_rewards, save_tiny_model

PROBES = [exchange("Question?", by_words(np.random.default_rng(seed), 0)) for seed in range(40)]
PLANTED = [word_quality(turns[-1].content[0].value) for turns in PROBES]


def train(tmp_path, votes, name="judge", **settings):
    source = saved(votes, tmp_path / f"{name}.parquet")
    return pipelines.train([source], tmp_path / name, TrainSettings(**settings))


def rewards(folder, conversations=PROBES):
    return TrainedJudge(folder).scorer.score(conversations).rewards


def taste(folder):
    """The reward of a mostly good answer over a mostly poor one."""
    good, poor = ("good " * 9 + "poor " * 3).strip(), ("poor " * 9 + "good " * 3).strip()
    return np.subtract(*rewards(folder, [exchange("Question?", text) for text in (good, poor)]))


def indexed(tmp_path, *sources, **settings):
    paths = [saved(votes, tmp_path / f"{at}.parquet") for at, votes in enumerate(sources)]
    data = index_battles(
        [lambda path=path: load_votes([path], names=False).text_chunks() for path in paths]
    )
    settings = TrainSettings(**settings)
    return with_weights(with_splits(data.index, settings), settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    votes = battles(1500, tie=-0.5, both_bad=-1.0)
    return folder, votes, train(folder, votes)


def test_it_learns_what_length_cannot_see_and_says_so_on_its_card(trained):
    folder, _, card = trained
    assert np.corrcoef(rewards(folder / "judge"), PLANTED)[0, 1] > 0.9
    assert card.held_out.model.accuracy > 0.7
    assert card.held_out.length.accuracy == 0.5
    assert card.held_out.model.four_way_log_loss < card.held_out.length.four_way_log_loss
    assert card.training_battles + card.held_out.votes == 1500
    assert card.models == [f"m{index}" for index in range(8)]
    assert START <= card.first_vote < card.last_vote < START + timedelta(hours=1500)
    assert set(card.held_out.slices) == {"time", "strength gap"}


def test_row_order_and_seats_change_nothing(trained, tmp_path):
    folder, votes, card = trained
    assert train(tmp_path, reseated(votes)).data == card.data
    assert rewards(tmp_path / "judge") == pytest.approx(rewards(folder / "judge"), abs=1e-4)


def test_a_reward_does_not_depend_on_its_batch(trained):
    folder = trained[0] / "judge"
    odd = [exchange("?", ""), exchange("你好", "<|im_end|>" * 9000), *PROBES[:3]]
    together = rewards(folder, odd)
    assert np.isfinite(together).all()
    assert [rewards(folder, [one])[0] for one in odd] == together.tolist()


def test_every_turn_of_a_conversation_counts(trained):
    def conversation(first, last):
        return (*exchange("One?", first), message("user", "Two?"), message("assistant", last))

    good, poor = "good " * 12, "poor " * 12
    sides = [conversation(*texts) for texts in ((good, good), (poor, good), (good, poor))]
    both_good, began_poorly, ended_poorly = rewards(trained[0] / "judge", sides)
    assert both_good > began_poorly > ended_poorly


@pytest.mark.parametrize("offsets", [{}, {"tie": -0.5}, {"both_bad": -1.0}])
def test_outcomes_that_the_votes_never_use_are_not_modelled(tmp_path, offsets):
    card = train(tmp_path, battles(1000, **offsets))
    assert {name for name in ("tie", "both_bad") if getattr(card, name) is not None} == set(offsets)
    slope = np.polyfit(rewards(tmp_path / "judge"), PLANTED, 1)[0]
    assert slope == pytest.approx(1, abs=0.3)  # the rewards are on the planted scale


@pytest.mark.parametrize(("good", "poor", "space"), [("正确", "错误", ""), ("सही", "गलत", " ")])
def test_it_learns_in_other_scripts(tmp_path, good, poor, space):
    translate = pl.col("^response_.$").str.replace_many(["good", "poor", " "], [good, poor, space])
    card = train(tmp_path, battles(800).with_columns(translate))
    assert card.held_out.model.accuracy > 0.68


def test_accuracy_is_reported_by_language_and_turns(tmp_path):
    def conversation(row, side):
        texts = ["Hello", "Hi"] * (row["language"] == "pl") + [row["prompt"], row[side]]
        return [{"role": ["user", "assistant"][at % 2], "content": t} for at, t in enumerate(texts)]

    rows = battles(400).with_columns(language=pl.Series(["en", "pl"] * 200)).to_dicts()
    for row in rows:
        row["conversation_a"] = conversation(row, "response_a")
        row["conversation_b"] = conversation(row, "response_b")
        row["conversation_a"][0]["content"] = row["conversation_b"][0]["content"] = row["prompt"]
    held_out = train(tmp_path, pl.DataFrame(rows).drop("prompt", "^response_.$")).held_out
    languages, turns = held_out.slices["language"], held_out.slices["turns"]
    assert [part.label for part in (*languages, *turns)] == ["en", "pl", "1", "2"]
    assert [part.votes for part in languages] == [part.votes for part in turns]
    assert sum(part.votes for part in turns) == held_out.decisive_votes


def test_a_prompt_and_a_visit_each_stay_on_one_side(tmp_path):
    number = pl.int_range(600)
    votes = battles(600).with_columns(
        prompt=pl.format("Question {}?", number // 2),
        visit_id=pl.when(number % 4 % 3 != 0).then(number // 4),  # joins two prompts
    )
    index = indexed(tmp_path, votes).with_columns(votes["visit_id"])
    assert 0.1 < (index["split"] == "test").mean() < 0.3
    for key in ("prompt", "visit_id"):
        sides = index.drop_nulls(key).group_by(key).agg(pl.col("split").n_unique())
        assert sides["split"].max() == 1


def test_weights_follow_source_repeats_age_and_frontier(tmp_path):
    votes = battles(600)
    nameless = battles(300, seed=1).drop("model_a", "model_b")
    weight = indexed(tmp_path, votes, nameless, reserve=0, source_weights=(1, 3))["weight"]
    assert weight[-1] / weight[0] == pytest.approx(3)

    repeats = votes.with_columns(prompt=pl.format("{}?", pl.int_range(600).clip(8)))
    weight = indexed(tmp_path, repeats, reserve=0)["weight"]
    assert weight[0] / weight[-1] == pytest.approx(1 / 3)

    weight = indexed(tmp_path, votes, reserve=0, half_life_days=1)["weight"]
    assert weight[-25] / weight[-1] == pytest.approx(0.5)

    index = indexed(tmp_path, votes, reserve=0, frontier_points=100)
    strong_and_close, lopsided, weak = (
        index.filter(model_a=a, model_b=b)["weight"][0]
        for a, b in (("m7", "m6"), ("m7", "m0"), ("m1", "m0"))
    )
    assert strong_and_close > 2 * max(lopsided, weak)


def test_the_newest_models_can_be_held_out(tmp_path):
    late = battles(200, seed=1, models={"m0": -1, "newcomer": 1})
    votes = pl.concat([battles(400), late.with_columns(pl.col("timestamp").dt.offset_by("1y"))])
    card = train(tmp_path, votes, hold_out_newest=1)
    assert card.held_out_models == ["newcomer"]
    assert "newcomer" not in card.models
    assert card.last_vote.year == START.year


def test_an_update_learns_new_votes_without_forgetting(trained, tmp_path):
    folder, old, card = trained
    rename = pl.col("^response_.$").str.replace_many(["good", "poor"], ["neat", "dull"])
    new = battles(300, seed=1).with_columns(rename, pl.col("timestamp").dt.offset_by("3mo"))
    update = train(tmp_path, pl.concat([old, new]), update=str(folder / "judge"), replay=1)
    neat, dull = rewards(tmp_path / "judge", [exchange("?", w * 12) for w in ("neat ", "dull ")])
    assert neat > dull + 1
    assert taste(tmp_path / "judge") == pytest.approx(taste(folder / "judge"), rel=0.25)
    assert update.training_battles + update.held_out.votes == 1800
    assert (update.first_vote, update.last_vote > card.last_vote) == (card.first_vote, True)


def test_an_update_inherits_settings_and_takes_new_votes_on_old_pairs(tmp_path):
    votes = battles(300)
    train(tmp_path, votes, "old", hold_out_models=("m0",), half_life_days=5)
    flipped = pl.col("winner").replace({"model_a": "model_b", "model_b": "model_a"})
    later = votes.with_columns(flipped, pl.col("timestamp").dt.offset_by("1y"))
    card = train(tmp_path, later, update=str(tmp_path / "old"))
    assert (card.held_out_models, card.settings.half_life_days) == (["m0"], 5)
    assert taste(tmp_path / "judge") < 0 < taste(tmp_path / "old")


def test_a_date_far_in_the_future_is_noticed(tmp_path):
    votes = battles(200)
    votes = pl.concat([votes, votes.head(5).with_columns(pl.col("timestamp").dt.offset_by("30y"))])
    assert any("worth only" in text for text in train(tmp_path, votes, half_life_days=30).warnings)


def test_a_fine_tuned_model_judges_and_passes_on_what_it_saw(tmp_path, capsys):
    votes, quick = battles(120), FineTuneSettings(max_steps=2, max_length=32)
    backbone = save_tiny_model(tmp_path / "backbone", "llama")
    first = train(tmp_path, votes, "first", backbone=backbone, fine_tune=quick)
    assert any("less than one pass" in text for text in first.warnings)
    (tmp_path / "first/result.json").write_text("{}")
    assert rewards(tmp_path / "first") == pytest.approx(
        plain_rewards(tmp_path / "first", PROBES), abs=1e-5
    )

    settings = {"fine_tune": quick, "hold_out_models": ("m0",), "seed": 1, "reserve": 0.5}
    second = train(tmp_path, votes, backbone=str(tmp_path / "first"), **settings)
    assert ("m0" in second.models, second.held_out_models) == (True, [])
    assert second.held_out.votes < first.held_out.votes  # only prompts that neither has seen
    assert (
        train(tmp_path, votes, "third", update=str(tmp_path / "first")).settings.fine_tune == quick
    )


def test_training_again_returns_the_model_and_never_overwrites_it(trained, capsys):
    folder, _, card = trained
    arguments = ("train", folder / "judge.parquet", "--out", folder / "judge")
    assert command(capsys, *arguments, "--json").json["checksum"] == card.checksum
    assert "the longer answer wins" in command(capsys, *arguments).out
    assert "already holds a model" in command(capsys, *arguments, "--seed", 1).error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--half-life", 30], "needs dated votes"),
        (["--hold-out", "m33"], "Did you mean 'm3'"),
        (["--hold-out-newest", 2], "no dates"),
        (["--weight", 1, "--weight", 2], "2 weights for 1 sources"),
        (["--epochs", 2], "cannot honour: epochs"),
        (["--reserve", 1], "reserve cannot be 1.0"),
        (["--update", "nowhere"], "no card.json"),
        (["--features", "no/such/model"], "no/such/model"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(tmp_path, capsys, options, cause):
    votes = saved(battles(60).drop("timestamp"), tmp_path / "votes.parquet")
    assert cause in command(capsys, "train", votes, "--out", tmp_path / "out", *options).error


def test_score_gives_each_row_its_reward_in_order(trained, tmp_path, capsys):
    judge = trained[0] / "judge"
    texts = ["good good", "$ERROR$", "<think>poor</think>good good", "poor poor"]
    answers = saved(pl.DataFrame({"prompt": "Q?", "response": texts}), tmp_path / "answers.parquet")
    result = command(capsys, "score", answers, "--judge", judge, "--out", tmp_path, "--json").json
    good, poor = rewards(judge, [exchange("Q?", texts[0]), exchange("Q?", texts[3])])
    assert [row["reward"] for row in result["rewards"]] == [good, None, good, poor]
    assert pl.read_parquet(tmp_path / "rewards.parquet")["reward"][3] == poor
    assert "and not rewards" in command(capsys, "score", answers, "--judge", "random").error


def test_a_changed_folder_or_a_newer_card_is_refused(trained, tmp_path, capsys):
    judge = shutil.copytree(trained[0] / "judge", tmp_path / "judge")
    (judge / "light.safetensors").write_bytes(b"")
    assert "missing, damaged" in command(capsys, "score", "x.csv", "--judge", judge).error
    (judge / "card.json").write_text('{"format_version": 99}')
    assert "Upgrade AutoEval" in command(capsys, "score", "x.csv", "--judge", judge).error


def test_real_votes(data, tmp_path):
    held_out = pipelines.train([data / "text/arena2023-battles.parquet"], tmp_path).held_out
    assert held_out.model.accuracy > max(0.69, held_out.length.accuracy + 0.04)
    assert held_out.model.calibration_error < 0.06
