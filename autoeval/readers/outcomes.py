"""Who won: from words, from probabilities, or from one flag column an outcome."""

import re
from collections.abc import Sequence

import polars as pl

from autoeval.errors import InputError
from autoeval.readers.chunk import Chunk
from autoeval.readers.table import Table
from data_schemas.tables import OUTCOME

# Compared in lower case, without spaces, underscores, hyphens or brackets.
_SPELLINGS = {
    "a": ("modela", "a", "left", "responsea", "abetter", "votemodela", "leftvote"),
    "b": ("modelb", "b", "right", "responseb", "bbetter", "votemodelb", "rightvote"),
    "tie": ("tie", "draw", "bothgood", "tieinconsistent", "votetie", "tievote"),
    "both_bad": ("bothbad", "tiebothbad", "votebothbad", "bothbadvote"),
}
_OUTCOMES = {word: outcome for outcome, words in _SPELLINGS.items() for word in words}
_P_A = {"a": 1.0, "b": 0.0, "tie": 0.5, "both_bad": 0.5}
_FLAGS = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0}

FLAG_COLUMNS = {"winner_model_a": "a", "winner_model_b": "b", "winner_tie": "tie"}


def read_verdicts(values: pl.Series) -> pl.Series:
    """P(A wins) from a judge's recorded verdicts. A row without a verdict is null.

    Verdicts are spelled like winners, or are numbers from 0 to 1. Unlike a winner column, one that
    holds only 0 and 1 is accepted.
    """
    column = values.name.removeprefix("raw.")
    chunk = Chunk("The recorded verdicts", {column: values})
    if _holds_numbers(chunk, column):
        return _probabilities(chunk, column, optional=True).alias(values.name)
    return _p_a(_words(chunk, column, optional=True)).alias(values.name)


def has_soft_votes(table: Table, column: str) -> bool:
    """Whether winners are probabilities. This is a fact about the file, not about one chunk."""
    for chunk in table.chunks([column], table.bulk_rows):
        if chunk.first_row == 1 and not _holds_numbers(chunk, column):
            return False
        if _probabilities(chunk, column).is_between(0, 1, closed="none").any():
            return True
    raise InputError(
        f"{table.path}: {column} holds only 0 and 1, which is ambiguous: 1 may mean that A won or "
        "that B did. Write model_a and model_b instead."
    )


def read_winners(chunk: Chunk, column: str, *, soft: bool) -> dict[str, pl.Series]:
    if soft:
        outcomes = pl.repeat("soft", len(chunk), dtype=OUTCOME, eager=True)
        return {"outcome": outcomes, "p_a": _probabilities(chunk, column)}
    outcomes = _words(chunk, column)
    return {"outcome": outcomes, "p_a": _p_a(outcomes)}


def read_flags(chunk: Chunk, columns: Sequence[str]) -> dict[str, pl.Series]:
    """Outcomes from the file's spellings of FLAG_COLUMNS."""
    flags = pl.DataFrame([read_flag(chunk, column) for column in columns])
    wrong = (flags.sum_horizontal() != 1).arg_true()
    if len(wrong):
        raise InputError(
            f"{chunk.place(wrong[0])}: {', '.join(columns)} are {flags.row(wrong[0])}. "
            "Exactly one of them must be 1."
        )
    chosen = pl.coalesce(
        pl.when(pl.nth(place) == 1).then(pl.lit(outcome, OUTCOME))
        for place, outcome in enumerate(FLAG_COLUMNS.values())
    )
    outcomes = flags.select(chosen).to_series()
    return {"outcome": outcomes, "p_a": _p_a(outcomes)}


def read_shares(chunk: Chunk, column: str) -> dict[str, pl.Series]:
    """Pick-a-Pic's label of the first image: 1, 0, or a half for a tie."""
    shares = _numbers(chunk.text(column))
    outcomes = shares.replace_strict({1.0: "a", 0.0: "b", 0.5: "tie"}, default=None).cast(OUTCOME)
    chunk.refuse(outcomes.is_null(), column, "Expected 1, 0, or 0.5 for a tie.")
    return {"outcome": outcomes, "p_a": _p_a(outcomes)}


def read_flag(chunk: Chunk, column: str) -> pl.Series:
    flag = chunk.text(column).str.to_lowercase().replace_strict(_FLAGS, default=None)
    chunk.refuse(flag.is_null(), column, "Expected 0 or 1.")
    return flag


def _holds_numbers(chunk: Chunk, column: str) -> bool:
    """The first value settles it, and any value of the other kind is then an error."""
    if chunk.series(column).dtype.is_numeric():
        return True
    return _numbers(chunk.text(column).drop_nulls().head(1)).is_not_null().any()


def _numbers(text: pl.Series) -> pl.Series:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def _probabilities(chunk: Chunk, column: str, *, optional: bool = False) -> pl.Series:
    cells = chunk.series(column)
    if cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64)
    else:
        cells = chunk.text(column)
        numbers = _numbers(cells)
    bad = ~numbers.is_between(0, 1).fill_null(False)
    chunk.refuse(
        bad & cells.is_not_null() if optional else bad,
        column,
        "A column of numbers holds P(A wins), from 0 to 1 in every row. For plain outcomes, write "
        "model_a, model_b, tie or both_bad in every row.",
    )
    return numbers


def _words(chunk: Chunk, column: str, *, optional: bool = False) -> pl.Series:
    """A file has few spellings, so comparing with each is quicker than looking every cell up."""
    cells = chunk.series(column).cast(pl.String)
    meanings: list[str | None] = []
    codes = pl.zeros(len(cells), pl.UInt8, eager=True)
    unread = pl.repeat(True, len(cells), eager=True)
    while unread.any():
        spelling = cells[unread.arg_max() or 0]
        same, word = cells.eq_missing(spelling), (spelling or "").strip().lower()
        meaning = _OUTCOMES.get(re.sub(r"[\s_()-]", "", word))
        if meaning is None and (word or not optional):
            chunk.refuse(
                same,
                column,
                "Expected model_a, model_b, tie or both_bad. Correct the value, or remove the row.",
            )
        if meaning not in meanings:
            meanings.append(meaning)
        codes += same.cast(pl.UInt8) * meanings.index(meaning)
        unread &= ~same
    return pl.Series(meanings, dtype=OUTCOME).gather(codes)


def _p_a(outcomes: pl.Series) -> pl.Series:
    by_code = pl.Series([_P_A.get(outcome) for outcome in OUTCOME.categories], dtype=pl.Float64)
    return by_code.gather(outcomes.to_physical())
