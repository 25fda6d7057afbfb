import polars as pl
import pytest

from autoeval.data.conversations import exchange, message, text_columns
from autoeval.data.style import style_counts, style_gaps, with_style
from autoeval.errors import InputError
from data_schemas.messages import Message, Part


@pytest.mark.parametrize(
    ("text", "feature", "count"),
    [
        ("Hello, wide world!", "length", 5),
        ("Привет мир", "length", 2),
        ("今天天气很好", "length", 6),
        ("用Python写", "length", 3),
        ("สวัสดี", "length", 6),
        ("```\nx = 1\n```", "length", 9),
        ("", "length", 0),
        (None, "length", 0),
        ("# One\r\ntext # no\n### Two\n#hashtag\n####### seven", "headers", 2),
        ("```python\n# comment\n```\n# Real", "headers", 1),
        ("```\n# cut off inside a block\n- a", "headers", 0),
        ("**one** and __two words__ and **3**, not *this* or 2 ** 3 ** 4", "bold", 3),
        ("- a\n  * b\n+ c\n1. d\n12) e\n-1 is not\n---\n**nor** this\n3.14", "lists", 5),
    ],
)
def test_counts(text, feature, count):
    assert style_counts(pl.Series([text]))[feature].to_list() == [count]


def test_only_the_assistants_text_counts_and_its_turns_add_up():
    two_turns = (message("system", "# Rules"), *exchange("# Hi", "# One"), *exchange("- x", "- a"))
    picture = (message("user", "Draw"), Message("assistant", (Part("image", "a/b.png"),)))
    battles = with_style(text_columns([picture, two_turns], [exchange("q", "**b**")] * 2))
    assert battles["style_a"].to_list() == [
        {"length": 0, "headers": 0, "bold": 0, "lists": 0},
        {"length": 4, "headers": 1, "bold": 0, "lists": 1},
    ]
    assert battles["style_b"].struct.field("bold").to_list() == [1, 1]


def test_gaps_are_relative_and_zero_when_neither_side_has_any():
    battles = text_columns([exchange("q", "a b c")], [exchange("q", "a")])
    assert style_gaps(battles, ["bold", "length"]).tolist() == [[0, 0.5]]


def test_counts_that_are_there_need_no_text():
    counted = with_style(text_columns([exchange("q", "a")], [exchange("q", "b")]))
    counted = counted.select("style_a", "style_b")
    assert with_style(counted).equals(counted)


def test_votes_without_text_are_an_error():
    with_text = text_columns([exchange("q", "a")], [exchange("q", "b")])
    without = pl.DataFrame({"p_a": [1.0]})
    with pytest.raises(InputError, match="1 of 1 rows have none"):
        with_style(without)
    with pytest.raises(InputError, match="1 of 2 rows have none"):
        with_style(pl.concat([with_text, without], how="diagonal"))
