import json

import polars as pl
import pytest

import pipelines
from autoeval.data.readers import load_votes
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


def classes(source, **options):
    """For each vote, the first that has its label."""
    labels = load_votes(source, text=False, prompts=True, **options).table()["prompt_label"]
    first = {}
    return [None if one is None else first.setdefault(one, at) for at, one in enumerate(labels)]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_hashed_labels_are_equal_exactly_where_the_keys_are(tmp_path, kind):
    letters = [chr(code) for code in range(1, 0x1F000) if not 0xD800 <= code < 0xE000]
    cased = [one for one in letters if one.casefold() != one or one.upper() != one]
    spaces = [one for one in letters if one.isspace()] + ["\u200b", "\ufeff", "\u180e"]
    prompts = [None, "", " ", "a b", "ab", "[a b", "[A  b", '["A b", "c"]', "[]", "12"]
    prompts += ['[{"role": "user", "content": "a  B"}]', "ΟΔΟΣ", "οδος", "STRASSE", "straße"]
    prompts += [f"a{form}" for one in cased for form in (one, one.casefold(), one.upper())]
    prompts += [text for one in spaces for text in (f"a{one}b", f"{one}A {one}b{one}", one)]
    prompts += ["a\ud83d", "A\ud83d", "a\ud83e", 12] * (kind == "jsonl")
    rows = [{"model_a": "a", "model_b": "b", "winner": "a", "prompt": one} for one in prompts]
    path = tmp_path / f"votes.{kind}"
    if kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        pl.DataFrame(rows).write_parquet(path)
    expected = classes(path)
    assert expected[:8] == [None, None, 2, 3, 4, 5, 5, 3]
    assert classes(path, hashed=True) == expected


@pytest.mark.parametrize("style", [{}, {"cluster": "prompt"}, {"ci": "bootstrap"}])
def test_files_with_and_without_responses_share_their_prompts(style):
    def bounds(*files):
        first = pipelines.leaderboard(list(files), RatingSettings(**style)).models[0]
        return first.low, first.high

    whole = bounds(VOTES.with_columns(prompt_id=None))
    assert bounds(VOTES.head(150), BARE.tail(150)) == pytest.approx(whole)
    assert bounds(BARE.reverse()) == pytest.approx(whole)


def test_a_seed_gives_the_draws_of_the_prompts_keys_and_not_of_their_hashes():
    keys = load_votes(VOTES).table()["prompt_key"]
    by_key = half_width(BARE.drop("prompt").with_columns(prompt_id=keys), ci="bootstrap")
    assert half_width(BARE, ci="bootstrap") == pytest.approx(by_key)


def test_an_id_stands_in_for_a_missing_prompt():
    gaps = pl.when(pl.col("prompt") != BARE["prompt"][0]).then("prompt")
    votes = BARE.with_columns(prompt=gaps, prompt_id=pl.when(gaps.is_null()).then(pl.lit("7")))
    assert half_width(votes) == pytest.approx(half_width(BARE))
