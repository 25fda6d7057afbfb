"""What a file leaves open is never guessed: the message names the option that settles it."""

from datetime import datetime

import polars as pl
import pytest

from autoeval.data.readers import Reader, read_answers
from tests.support.table_files import read_battles, read_with, refusal, vote


def votes(*rows):
    return pl.DataFrame(rows, ["model_a", "model_b", "winner"], orient="row")


def outcomes(table, **settings):
    return read_with(table, **settings)["outcome"].to_list()


def test_zero_and_one():
    table = votes(("x", "y", 1), ("x", "y", 0))
    assert "--outcome 1=a --outcome 0=b" in refusal(read_battles, table)
    assert outcomes(table, outcomes={"1": "a", "0": "b"}) == ["a", "b"]
    assert outcomes(table, outcomes={"0": "a", "1": "b"}) == ["b", "a"]
    assert "row 2: winner is 0" in refusal(outcomes, table, outcomes={"1": "a"})


def test_soft_votes_beside_rows_without_one():
    table = votes(("x", "y", 0.25), ("x", "y", None))
    assert read_with(table, outcomes={"": "no_vote"})["p_a"].to_list() == [0.25]


def test_a_winner_given_by_name():
    table = votes(("007", "NA", "007"), ("007", "NA", "na"), ("x", "y", "Tie"), ("x", "x", "x"))
    assert outcomes(table) == ["a", "b", "tie"]
    for stranger in ("007", "a"):
        assert "row 5" in refusal(outcomes, pl.concat([table, votes(("x", "y", stranger))]))


def test_models_that_are_called_like_seats():
    table = votes(("B", "A", "A"), ("A", "B", "A"))
    assert "--winner-is" in refusal(read_battles, table)
    assert outcomes(table, winner_is="seat") == ["a", "a"]
    assert outcomes(table, winner_is="name") == ["b", "a"]
    assert outcomes(pl.concat([table, votes(("B", "C", "A"))])) == ["a", "a", "a"]
    assert outcomes(pl.concat([table, votes(("B", "C", "C"))])) == ["b", "a", "b"]


def test_names_that_differ_only_in_case():
    files = [votes(("GPT-4", "y", "tie")), votes(("y", "gpt-4", "tie"))]
    assert "'GPT-4' and 'gpt-4' differ only in case" in refusal(read_battles, files)
    for settings, names in (
        ({"name_case": "keep"}, {"GPT-4", "gpt-4"}),
        ({"name_case": "lower"}, {"gpt-4"}),
        ({"aliases": {"gpt-4": "GPT-4"}}, {"GPT-4"}),
    ):
        table = read_with(files, **settings)
        assert {*table["model_a"], *table["model_b"]} == {"y", *names}
    read_battles(files[0], reader := Reader())
    answers = pl.DataFrame([{"model": "gpt-4", "prompt": "Hi", "response": "Yo"}])
    assert "--name-case" in refusal(read_answers, answers, reader)


def times(*cells, **settings):
    return read_with(pl.DataFrame([vote(date=cell) for cell in cells]), **settings)[
        "time"
    ].to_list()


def test_day_and_month():
    february, january = datetime(2024, 2, 1), datetime(2024, 1, 2)
    assert "'01/02/2024' may have its day or its month first. Give --date-order" in refusal(
        times, "03/03/2024", "01/02/2024"
    )
    assert "both kinds" in refusal(times, "13/02/2024", "02/13/2024")
    assert times("01/02/2024", date_order="day-first") == [february]
    assert times("01/02/2024", date_order="month-first") == [january]
    assert times("1.2.2024", *["2024-01-01"] * 6000, "13.2.2024")[0] == february
    assert times("1/2/24", "1/13/24")[0] == january
    assert "row 1" in refusal(times, "13/02/2024", date_order="month-first")


@pytest.mark.parametrize(
    "time",
    [
        "29.05.2025 14:48",
        "29. 5. 2025, 14:48:00",
        "5/29/25 2:48 PM",
        "05-29-2025 02:48:00 pm",
        "May 29, 2025 2:48 PM",
        "29 May 2025 14:48",
        "29-May-25 14:48",
        "Thu, 29 May 2025 16:48:00 +0200",
        "1748530080,0",
    ],
)
def test_times_as_people_write_them(time):
    assert times(time) == [datetime(2025, 5, 29, 14, 48)]


def test_one_stray_name_does_not_turn_seats_into_names():
    table = votes(*[("x", "y", "model_a")] * 3, ("x", "y", "y"), ("NA", "NA", "NA"))
    assert "row 4" in refusal(read_battles, table)
    assert outcomes(table, skip_bad_rows=True) == ["a"] * 3


def test_seat_or_name_is_a_question_about_the_whole_file():
    table = votes(*[("A", "B", "A")] * 5001, ("B", "A", "A"))
    assert "--winner-is" in refusal(read_battles, table)
    assert "ambiguous" in refusal(read_battles, votes(("1", "2", "1"), ("2", "1", "1")))


def test_halves_alone_are_probabilities_with_a_warning():
    read_battles(votes(("x", "y", 1.0), ("x", "y", 0.5)), reader := Reader())
    assert "read as P(A wins)" in reader.warnings[0]
    assert read_with(votes(("x", "y", 0)), winner_is="probability")["p_a"].to_list() == [0]


def test_the_user_s_words_serve_beside_names():
    table = votes(("x", "y", "y"), ("x", "y", "y"), ("x", "y", "first"))
    assert outcomes(table, outcomes={"first": "a"}) == ["b", "b", "a"]


def test_a_name_that_pandas_made_a_decimal():
    assert "pandas adds .0" in refusal(read_battles, votes((101.0, 102, "a"), (102.0, 101, "a")))


def test_times_that_cannot_be_meant():
    assert "row 1" in refusal(times, "25/05/79", "24/12/80")
    assert "ambiguous" in refusal(times, "45/02/2025", "01/02/2025", skip_bad_rows=True)
    far = votes(("x", "y", "a")).with_columns(time=pl.lit(10**15).cast(pl.Datetime("ms")))
    assert "Check its unit" in refusal(read_battles, far)
