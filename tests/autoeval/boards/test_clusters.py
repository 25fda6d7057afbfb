import polars as pl
import pytest

import pipelines
from data_schemas import PackSettings, RankSettings, RatingSettings
from tests.support.text_arenas import battles, saved

# Each of ten battles is voted on over and over, so their votes say far less than it seems.
VOTES = pl.concat([battles(10, models={"a": 0, "b": 0})] * 30).drop("timestamp")
BARE = VOTES.drop("response_a", "response_b")


def half_width(votes, **settings):
    first = pipelines.leaderboard([votes], RatingSettings(**settings)).models[0]
    return (first.high - first.low) / 2


def as_chats(votes):
    def chat(seat):
        turns = [("user", "prompt"), ("assistant", f"response_{seat}")]
        return pl.concat_list(pl.struct(role=pl.lit(role), content=text) for role, text in turns)

    return votes.select("^model_.$", "winner", conversation_a=chat("a"), conversation_b=chat("b"))


@pytest.mark.parametrize(
    "votes",
    [
        VOTES,
        BARE,
        as_chats(VOTES),
        BARE.rename({"prompt": "question_id"}),
        VOTES.with_row_index("prompt_id"),
    ],
    ids=["text", "prompts alone", "conversations", "question_id", "an id for each vote"],
)
def test_votes_on_few_prompts_are_clustered_unless_asked_not_to(votes):
    by_id = half_width(BARE.rename({"prompt": "prompt_id"}))
    plain = half_width(BARE.drop("prompt"))
    assert half_width(votes) == pytest.approx(by_id)
    assert by_id > 4 * plain
    assert half_width(votes, cluster="none") == pytest.approx(plain)
    assert half_width(votes, arena_exact=True) == half_width(BARE.drop("prompt"), arena_exact=True)


def test_one_question_about_many_images_and_a_missing_prompt_are_not_shared():
    plain = half_width(BARE.drop("prompt"))
    images = BARE.with_columns(image=pl.format("{}.png", pl.int_range(pl.len())))
    assert half_width(images) == pytest.approx(plain)
    assert half_width(VOTES.with_columns(prompt=pl.lit(None, pl.String))) == pytest.approx(plain)


def test_a_pack_keeps_the_clusters_of_its_text(tmp_path):
    votes = saved(VOTES, tmp_path / "votes.parquet")
    pipelines.pack([votes], tmp_path / "pack", PackSettings(judge="length"), tmp_path / "work")
    answers = saved(VOTES.select("prompt", response="response_a"), tmp_path / "new.parquet")
    settings = RankSettings(targets=[{"model": f"file:{answers}"}])
    rows = pipelines.rank([tmp_path / "pack"], settings, tmp_path / "run").models
    first = next(row for row in rows if row.source == "human")
    assert (first.high - first.low) / 2 == pytest.approx(half_width(VOTES))
