import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

from autoeval.data.conversations import (
    chat_messages,
    conversation_key,
    exchange,
    from_series,
    message,
    prompt_key,
    text_columns,
    text_of,
    to_series,
)
from data_schemas.messages import Message, Part
from data_schemas.tables import CONVERSATION, TEXT

parts = st.builds(Part, st.sampled_from(["text", "image"]), st.text(max_size=20))
roles = st.sampled_from(["system", "user", "assistant"])
messages = st.builds(Message, roles, st.lists(parts, max_size=3).map(tuple))
conversations = st.lists(st.lists(messages, max_size=4).map(tuple), max_size=5)


@given(conversations)
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
def test_conversations_survive_a_column_and_its_slices(rows):
    series = to_series(rows)
    assert series.dtype == CONVERSATION
    assert from_series(series) == rows
    assert from_series(series[1:]) == rows[1:]
    assert from_series(pl.concat([series, series.reverse()])) == rows + rows[::-1]


def test_a_column_holds_roles_and_parts():
    assert to_series([exchange("Hi", "Hello")]).to_list() == [
        [
            {"role": "user", "content": [{"kind": "text", "value": "Hi"}]},
            {"role": "assistant", "content": [{"kind": "text", "value": "Hello"}]},
        ]
    ]


def test_a_row_without_text_is_never_an_empty_conversation():
    with pytest.raises(ValueError, match="no conversation"):
        from_series(pl.Series([None], dtype=CONVERSATION))


def test_keys_never_change():
    # Stores and trained judges record these.
    assert conversation_key(exchange("Hi", "Hello")) == "a6a33ef849580790dabf2ef2ef03d4c9"
    assert prompt_key(exchange("Hi", "Hello")) == "d4d0e03f10ef24f8fbc03fef7a42621b"


def test_a_prompt_is_the_same_whatever_its_case_spacing_and_answer():
    with_system = (message("system", "Be brief."), *exchange(" what  IS 2+2?\n", "5"))
    assert prompt_key(with_system) == prompt_key(exchange("What is 2+2?", "4"))
    assert prompt_key(with_system) != prompt_key(exchange("What is 2+3?", "5"))


def test_seats_change_neither_the_prompt_key_nor_the_turns():
    short, long = exchange("One", "1"), exchange("Two", "2") + exchange("More", "3")
    table = text_columns([short, long], [long, short])
    assert table.schema == TEXT
    assert table["prompt_key"].n_unique() == 1
    assert table["turns"].to_list() == [2, 2]
    assert table["key_a"].equals(table["key_b"].reverse())


def test_a_chat_holds_the_text_of_each_message():
    turn = Message("user", (Part("text", "Look"), Part("image", "cat.png"), Part("text", "here")))
    assert text_of(turn) == "Look\nhere"
    said = Message("user", turn.content[::2])
    assert chat_messages((said,)) == [{"role": "user", "content": "Look\nhere"}]
