"""Images and tests reach the judge by every road, or the user is told that they do not."""

import polars as pl
import pytest

from autoeval.data.conversations import from_series, message, tests_of as source_of_tests
from autoeval.data.images import from_base64, image_bytes, images_in
from autoeval.data.readers import read_answers
from autoeval.method.run import Run
from autoeval.method.sample import contexts_of
from autoeval.models.collect import collect_responses
from autoeval.runtime.spend import Meter
from autoeval.targets.opening import open_targets
from autoeval.targets.target import wants_images
from data_schemas.messages import Message, Part
from data_schemas.placement import PlacementSettings
from data_schemas.targets import TargetSettings
from pipelines.run.answers import own_answers
from pipelines.run.inputs import Inputs
from pipelines.run.run_folder import run_store
from tests.support.command_line import command
from tests.support.loopback_server import serving
from tests.support.pictures import drawn_for, draws, image_battles, picture
from tests.support.table_files import read_battles
from tests.support.text_arenas import saved
from tests.support.tiny_vision_models import save_tiny_clip


@pytest.fixture
def store(tmp_path):
    with run_store(tmp_path / "run") as store:
        yield store


def table(tmp_path, name, rows):
    return saved(pl.DataFrame(rows), tmp_path / f"{name}.parquet")


def test_opponents_draw_for_your_own_prompts(tmp_path, store):
    pool = read_battles([table(tmp_path, "votes", image_battles(2))])
    prompts = [(message("user", "A cat"),)]
    with serving(draws) as server:
        named = [TargetSettings(model=f"api:{name}", base_url=server.url) for name in "ab"]
        opponents = [opponent.suited_to(pool) for opponent in open_targets(named)]
        planned, drawn = (
            own_answers(prompts, None, opponents, Run(store, Meter(), dry)) for dry in (True, False)
        )
    assert wants_images(planned.select(conversation_b="conversation"))
    shown = [part for turns in from_series(drawn["conversation"]) for part in images_in(turns)]
    assert list(map(image_bytes, shown)) == [drawn_for("A cat")] * 2


def test_your_own_tests_are_run_on_recorded_answers_too(tmp_path, store):
    rows = {"model": ["a", "b"], "prompt": ["Add"] * 2, "response": ["One", "Two"]}
    recorded = read_answers(table(tmp_path, "answers", rows))
    prompts = [(Message("user", (Part("text", "Add"), Part("tests", "assert f()"))),)]
    answers = own_answers(prompts, recorded, [], Run(store, Meter()))
    assert list(map(source_of_tests, from_series(answers["conversation"]))) == ["assert f()"] * 2
    assert not set(answers["key"]) & set(recorded["key"])


def test_a_folder_follows_the_votes_ids_when_they_change(tmp_path, store):
    images = {"1": picture("red"), "2": picture("blue")}
    (folder := tmp_path / "new").mkdir()
    for name, content in images.items():
        (folder / f"{name}.png").write_bytes(content)
    (target,) = open_targets([TargetSettings(model=f"file:{folder}")])
    for name, content in images.items():
        votes = image_battles(1).with_columns(prompt_id=pl.lit(name))
        pool = read_battles([table(tmp_path, name, votes)])
        found = collect_responses(target.suited_to(pool), dict(contexts_of(pool)), store)
        assert [from_base64(one.image.partition(",")[2]) for one in found.values()] == [content]


@pytest.mark.parametrize("extra", [{"image": picture()}, {"tests": "assert f()"}], ids=min)
def test_answers_without_what_the_votes_have_are_warned_of(tmp_path, extra):
    vote = {"model_a": "a", "model_b": "b", "winner": "a", "prompt": "?"}
    votes = table(tmp_path, "votes", [vote | {"response_a": "1", "response_b": "2"} | extra])

    def warnings(more):
        rows = [{"model": model, "prompt": "?", "response": model} | more for model in "ab"]
        answers = str(table(tmp_path, "answers", rows))
        return Inputs.read([votes], PlacementSettings(answers=answers, judge="length")).warnings

    assert not warnings(extra)
    assert f"Add the column `{min(extra)}`" in warnings({})[0]


@pytest.mark.parametrize("arena", ["image", "vision"])
def test_score_says_when_its_judge_finds_no_image(tmp_path, capsys, arena):
    votes = table(tmp_path, "votes", image_battles(60))
    options = "--image-encoder", save_tiny_clip(tmp_path / "clip"), "--arena", arena
    assert command(capsys, "train", votes, "--out", tmp_path / "judge", *options).status == 0
    kinds = {
        "text": {"response": "w2"},
        "image": {"image": picture()},
        "vision": {"response": "w2", "image": picture()},
    }
    for kind, cells in kinds.items():
        answers = table(tmp_path, kind, [{"prompt": "w1"} | cells])
        scored = command(capsys, "score", answers, "--judge", tmp_path / "judge", "--json").json
        assert any("was trained on" in line for line in scored["warnings"]) == (kind != arena)
