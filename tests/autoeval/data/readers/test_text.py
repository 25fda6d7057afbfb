"""The layouts of battles' text, and recorded answers."""

import json

import polars as pl
import pytest

from autoeval.data.conversations import conversation_key, exchange, from_series, message
from autoeval.data.images import image_part
from autoeval.data.readers import load_votes, read_answers
from data_schemas.messages import Part
from data_schemas.tables import ANSWERS, TEXT
from tests.support.pictures import picture
from tests.support.table_files import battle, chat, chats, read_battles, refusal, vote, write

ONE_HOT = {
    "model_a": "x",
    "model_b": "y",
    "winner_model_a": 1,
    "winner_model_b": 0,
    "winner_tie": 0,
}


@pytest.fixture(params=["parquet", "csv", "jsonl"])
def save(request, tmp_path):
    return lambda *rows: write(tmp_path / f"text.{request.param}", rows)


def in_parts(*texts):
    return chat(*([{"type": "text", "text": text, "image": None}] for text in texts))


def session(*turns):
    return [
        {
            "user": in_parts(asked)[0],
            "model_side_a": in_parts(asked, a)[1],
            "model_side_b": in_parts(asked, b)[1],
        }
        for asked, a, b in turns
    ]


@pytest.mark.parametrize(
    "row",
    [
        battle(response_b=None),
        vote(prompt="Hi", response_1="Hello", response_2=""),
        vote(prompt=["Hi"], response_a=["Hello"], response_b=[""]) | ONE_HOT,
        ONE_HOT | {"prompt": '["Hi"]', "response_a": '["Hello"]', "response_b": "[null]"},
        ONE_HOT | {"prompt": "Hi", "response_a": "Hello", "response_b": None},
        vote(conversation_a=chat("Hi", "Hello"), conversation_b=chat("Hi", None)),
        vote(conversation_a=in_parts("Hi", "Hello"), conversation_b=in_parts("Hi", None)),
        vote(
            conversation_a=chat("Hi", "Hello"),
            conversation_b=chat(in_parts("Hi")[0]["content"], []),
        ),
    ],
)
def test_every_layout_gives_the_same_text_and_keys(save, row):
    table = read_battles([save(row)])
    assert table.select(*TEXT).schema == TEXT
    for side, expected in (("a", exchange("Hi", "Hello")), ("b", exchange("Hi", ""))):
        assert from_series(table[f"conversation_{side}"]) == [expected]
        assert table[f"key_{side}"].item() == conversation_key(expected)


def test_text_that_looks_like_something_else_stays_text(save):
    texts = [
        '["b", "a"]',
        "007",
        "NA",
        "null",
        ' two\r\nlines, "quoted" ',
        "<|im_end|>",
        "é" * 200_000,
    ]
    table = read_battles([save(*(battle(prompt=t, response_a=t, response_b=t) for t in texts))])
    assert chats(table["conversation_a"]) == [chat(text, text) for text in texts]


def test_the_55k_layout_has_one_item_a_turn(save):
    row = ONE_HOT | {
        "prompt": json.dumps(["One", "Two"]),
        "response_a": json.dumps(["1", "cut \ud83d"]),
        "response_b": json.dumps([None, "whole \U0001f600"]),
    }
    table = read_battles([save(row)])
    assert chats(table["conversation_a"]) == [chat("One", "1", "Two", "cut \ufffd")]
    assert chats(table["conversation_b"]) == [chat("One", "", "Two", "whole \U0001f600")]
    for response in ('["1"]', None):
        assert "response_b is" in refusal(read_battles, [save(row | {"response_b": response})])


def test_mt_bench_is_cut_at_the_voted_turn_and_the_33k_layout_is_not(save):
    both = chat("One", "1", "Two", "2")
    row = vote(conversation_a=both, conversation_b=both)
    table = read_battles([save(row | {"turn": 1}, row | {"turn": 2})])
    assert chats(table["conversation_b"]) == [both[:2], both]
    assert read_battles([save(row | {"turn": 1, "anony": True})])["turns"].item() == 2
    assert "turn is" in refusal(read_battles, [save(row | {"turn": 0})])


@pytest.mark.parametrize("later", [[], [("Three", "3a", "3b")]])
def test_the_140k_layout_gets_its_earlier_context_and_none_of_the_later(save, later):
    turns = [("One", "1a", "1b"), ("Two", "2a", "2b")]
    rows = [
        vote(
            evaluation_session_id="visit",
            conversation_a=in_parts(asked, a),
            conversation_b=in_parts(asked, b),
            full_conversation=session(*turns, *later),
        )
        for asked, a, b in turns
    ]
    table = read_battles([save(*rows)])
    assert chats(table["conversation_a"]) == [chat("One", "1a"), chat("One", "1a", "Two", "2a")]
    assert chats(table["conversation_b"]) == [chat("One", "1b"), chat("One", "1b", "Two", "2b")]
    assert table.select("visit_id", "turns").rows() == [("visit", 1), ("visit", 2)]


def test_images_are_parts(tmp_path):
    (cat := tmp_path / "cat.png").write_bytes(picture())
    asked = [{"type": "image_url", "image_url": {"url": "cat.png"}}, {"type": "text", "text": "?"}]
    row = vote(conversation_a=chat(asked, "Cat"), conversation_b=chat(asked, "Dog"))
    table = read_battles([write(tmp_path / "votes.jsonl", [row])])
    content = from_series(table["conversation_a"])[0][0].content
    assert content == (image_part(cat), Part("text", "?"))


@pytest.mark.parametrize(
    ("conversation", "cause"),
    [
        (None, "conversation_b is empty"),
        ([], "no user message"),
        (chat("Hi"), "ends with a user message"),
        ([{"role": "tool", "content": "4"}], "'tool'"),
        ([{"speaker": "human", "text": "Hi"}], "role and content"),
        (chat([{"type": "audio"}], "Hm"), "audio"),
        (str(chat("Hi", "Yo"))[:-1], "brackets are closed"),
    ],
)
def test_a_bad_conversation(tmp_path, conversation, cause):
    good = vote(conversation_a=chat("Hi", "Yo"), conversation_b=chat("Hi", "Yo"))
    files = [write(tmp_path / "votes.jsonl", [good, good | {"conversation_b": conversation}])]
    said = refusal(lambda: list(load_votes(files).text_chunks(rows=1)))
    assert "votes.jsonl, row 2" in said
    assert cause in said
    assert read_battles(files, text=False).height == 2


def test_half_of_a_layout_is_an_error(save):
    assert "no column response_b" in refusal(
        read_battles, [save(vote(prompt="Hi", response_a="Yo"))]
    )
    assert "prompt is empty" in refusal(read_battles, [save(battle(prompt=None))])


def test_failed_answers_are_a_status(save):
    responses = ["4", "four", "$ERROR$", None, " \n", "It printed $ERROR$"]
    table = read_answers(
        save(*({"model": "007", "prompt": "2+2", "response": r} for r in responses))
    )
    assert table.schema == ANSWERS
    assert table["failed"].to_list() == [False, False, True, True, True, False]
    assert chats(table.filter("failed")["conversation"]) == [chat("2+2", "")] * 3
    assert set(table["model"]) == {"007"}
    assert set(table["context_key"]) == {conversation_key((message("user", "2+2"),))}


@pytest.mark.parametrize("column", ["conversation", "messages"])
def test_an_answer_has_the_keys_of_the_same_battle(save, column):
    answer = read_answers(save({column: chat("Hi", "Hello"), "prompt_id": 7}))
    expected = read_battles([save(battle())])
    assert answer.select("key", "prompt_key").rows() == expected["key_a", "prompt_key"].rows()
    assert answer.select("model", "prompt_id").rows() == [(None, "7")]


def test_a_file_that_holds_no_answers(save):
    assert "prompt and response" in refusal(read_answers, save(vote()))
    assert "no column response" in refusal(read_answers, save({"prompt": "Hi", "reply": "Yo"}))


def test_real_text(data):
    path = data / "text/mt-bench-human.parquet"
    assert read_battles([path])["turns"].to_list() == pl.read_parquet(path)["turn"].to_list()
    assert read_battles([data / "text/llmfao-battles.parquet"])["prompt_key"].n_unique() == 13
    answers = read_answers(data / "answers/arena-hard-answers.parquet")
    assert (answers.height, answers["failed"].sum()) == (15_246, 20)
    assert answers["context_key"].n_unique() == 250
