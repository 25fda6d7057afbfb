"""Who won: from words, names or probabilities, or from one flag column an outcome."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

import polars as pl

from autoeval.data.readers.cells import decimals
from autoeval.data.readers.chunk import Chunk, Derived
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.errors import InputError
from data_schemas.tables import OUTCOME

# Compared in lower case, without spaces, underscores, hyphens or brackets.
_SPELLINGS = {
    "a": ("modela", "a", "left", "responsea", "abetter", "aisbetter", "votemodela", "leftvote"),
    "b": ("modelb", "b", "right", "responseb", "bbetter", "bisbetter", "votemodelb", "rightvote"),
    "tie": ("tie", "draw", "bothgood", "tieinconsistent", "votetie", "tievote"),
    "both_bad": ("bothbad", "botharebad", "tiebothbad", "votebothbad", "bothbadvote"),
}
_OUTCOMES = {word: outcome for outcome, words in _SPELLINGS.items() for word in words}
_P_A = {"a": 1.0, "b": 0.0, "tie": 0.5, "both_bad": 0.5}
_BY_SHARE = {1.0: "a", 0.0: "b", 0.5: "tie"}
_FLAGS = {"1": 1, "1.0": 1, "1,0": 1, "true": 1, "0": 0, "0.0": 0, "0,0": 0, "false": 0}
_FLAG_COLUMNS = {"winner_model_a": "a", "winner_model_b": "b", "winner_tie": "tie"}
WINNER_COLUMNS = ("winner", "human_vote", "choice")
_NO_VOTE = "no_vote"
_UNKNOWN = (
    "Expected model_a, model_b, tie or both_bad, or the winner's name. Correct it, or say what it "
    "means with --outcome VALUE=MEANING: a, b, tie, both_bad or no_vote."
)

OTHER_VERDICTS = (
    "best",
    "best_response",
    "preferred",
    "preference",
    "order",
    "ranking",
    "rankings",
    "rank",
)
CHANCE_OF_A = "P(A wins)"  # a layout's column, in which 1, 0 and a half are hard votes

Spellings = Mapping[str, str]  # the user's, or a layout's own
Outcomes = Derived[pl.DataFrame]  # `outcome` and `p_a`, which are null in a row without a vote


def is_preferences(table: Table) -> bool:
    """Whether a row is a chosen and a rejected side, and not two seats and a winner."""
    seated = table.find(*WINNER_COLUMNS) and table.find("model_a", "response_a", "conversation_a")
    sides = table.find("chosen", "chosen_model") and table.find("rejected", "rejected_model")
    return bool(sides and not seated)


def gives_votes(table: Table) -> bool:
    """Whether it has any of the columns that `find_outcomes` reads."""
    own = table.find(*WINNER_COLUMNS, *_FLAG_COLUMNS, "label_0", "chosen_model_name")
    return bool(own) or is_preferences(table)


def find_outcomes(table: Table, seats: Sequence[str]) -> Outcomes:
    if CHANCE_OF_A in table.columns:
        return Outcomes([CHANCE_OF_A], _read_chances)
    if is_preferences(table):
        if other := table.find(*WINNER_COLUMNS):
            raise InputError(
                f"{table.name} has {other} beside its chosen and rejected sides, and the two may "
                'disagree. Remove it, or give a --mapping file with winner = "" under [columns].',
                setting="reading.columns",
            )
        return Outcomes([], lambda chunk: _hard(pl.repeat("a", len(chunk), eager=True)))
    if winner := table.find(*WINNER_COLUMNS):
        return _winners(table, winner, seats)
    if table.find(*_FLAG_COLUMNS):
        flags = [table.require(name) for name in _FLAG_COLUMNS]
        return Outcomes(flags, partial(_read_flags, columns=flags))
    if share := table.find("label_0"):
        return Outcomes([share], partial(_read_shares, column=share))
    if seats and (chosen := table.find("chosen_model_name")):
        columns = [chosen, table.require("both_equal"), *seats]
        return Outcomes(
            columns, partial(_read_comparia, columns=columns, spellings=spellings_of(table))
        )
    return _winners(table, table.require("winner"), seats)


def read_verdicts(values: pl.Series) -> pl.Series:
    """P(A wins) from a judge's recorded verdicts. A row without a verdict is null.

    Verdicts are spelled like winners, or are numbers from 0 to 1. Unlike a winner column, one that
    holds only 0 and 1 is accepted.
    """
    column = values.name.removeprefix("raw.")
    chunk = Chunk("The recorded verdicts", {column: values})
    if values.dtype.is_numeric() or _mostly_numbers(chunk.text(column)):
        return _probabilities(chunk, column, optional=True).alias(values.name)
    advice = "Expected model_a, model_b, tie or both_bad. Correct the value, or empty the cell."
    return read_words(chunk, column, {"": _NO_VOTE}, advice)["p_a"].alias(values.name)


def read_words(
    chunk: Chunk, column: str, spellings: Spellings, advice: str = _UNKNOWN
) -> pl.DataFrame:
    """A file has few spellings, so comparing with each is quicker than looking every cell up."""
    cells = chunk.series(column).cast(pl.String)
    meanings: list[str | None] = []
    codes = pl.zeros(len(cells), pl.UInt8, eager=True)
    unread = pl.repeat(True, len(cells), eager=True)
    while unread.any():
        spelling = cells[unread.arg_max() or 0]
        if (meaning := meaning_of(spelling, spellings)) is None:
            chunk.refuse(_meanings(cells, spellings).is_null(), column, advice)
        if meaning not in meanings:
            meanings.append(meaning)
        same = cells.eq_missing(spelling)
        codes += same.cast(pl.UInt8) * meanings.index(meaning)
        unread &= ~same
    return _hard(pl.Series(meanings, dtype=pl.String))[codes]


def read_flag(chunk: Chunk, column: str, empty: int | None = None) -> pl.Series:
    flags = _FLAGS | {"": empty}
    flag = chunk.text(column).fill_null("").str.to_lowercase().replace_strict(flags, default=None)
    chunk.refuse(flag.is_null(), column, "Expected 0 or 1.")
    return flag


def spellings_of(table: Table) -> Spellings:
    is_comparia = table.find("comparison_id", "chosen_model_name")  # which keeps unvoted rows
    own = {"": _NO_VOTE, "idk": _NO_VOTE} if is_comparia else {}
    return own | {_key(value): meaning for value, meaning in table.settings.outcomes.items()}


def _winners(table: Table, column: str, seats: Sequence[str]) -> Outcomes:
    """What kind of value a winner is. That is a fact about the file, not about one chunk."""
    spellings, columns, kind = spellings_of(table), [column, *seats], table.settings.winner_is
    winners, *names = _first_texts(table, columns)
    if kind is None and names and _may_be_names(winners, names):
        kind = _seat_or_name(table, columns, spellings)
    if kind == "name":
        if not seats:
            raise table.lacks("column model_a", "A winner's name needs both models' names.")
        return Outcomes(columns, partial(_read_by_name, columns=columns, spellings=spellings))
    coded = decimals(pl.Series(list(spellings), dtype=pl.String)).is_not_null().any()
    votes = winners.filter(_meanings(winners, spellings).ne_missing(_NO_VOTE))
    if coded or not _mostly_numbers(votes):
        return Outcomes([column], partial(read_words, column=column, spellings=spellings))
    if kind != "probability":
        _check_soft(table, column, votes)
    return Outcomes([column], partial(_read_soft, column=column, spellings=spellings))


def _first_texts(table: Table, columns: list[str]) -> list[pl.Series]:
    """Those of CHUNK_ROWS rows, which are many chunks if the rows are long."""
    chunks: list[list[pl.Series]] = []
    for texts in table.scan(columns, lambda chunk: [chunk.text(one) for one in columns]):
        chunks.append(texts)
        if sum(len(winners) for winners, *_ in chunks) >= CHUNK_ROWS:
            break
    whole = [pl.concat(parts).head(CHUNK_ROWS) for parts in zip(*chunks, strict=True)]
    return whole or [pl.Series(dtype=pl.String)]


def _check_soft(table: Table, column: str, sample: pl.Series) -> None:
    has_halves = False
    for numbers in table.scan(
        [column], lambda chunk: decimals(chunk.text(column)), table.bulk_rows
    ):
        between = numbers.filter(numbers.is_between(0, 1, closed="none"))
        if (between != 0.5).any():
            return
        has_halves |= len(between) > 0
    if not has_halves:
        found = ", ".join(sample.drop_nulls().unique().sort().head(4))
        raise InputError(
            f"{table.name}: {column} holds numbers ({found}), and none strictly between 0 and 1. "
            "That is ambiguous, as 1 may mean that A won or that B did. Say which, as in "
            "--outcome 1=a --outcome 0=b, or with --winner-is probability.",
            setting="reading.outcomes",
        )
    warning = (
        f"{table.name}: {column} holds only 0, 0.5 and 1, and is read as P(A wins). If 1 means "
        "that B won, give --outcome 0=a --outcome 1=b --outcome 0.5=tie."
    )
    table.warn(warning)


def _may_be_names(winners: pl.Series, names: list[pl.Series]) -> bool:
    """Whether the whole file is worth a look."""
    models = pl.concat(names).unique()
    return _meanings(models, {}).count() > 0 or any(_is(winners, name).any() for name in names)


def _seat_or_name(
    table: Table, columns: Sequence[str], spellings: Spellings
) -> Literal["seat", "name"]:
    """As most rows have it. Models called A and B can make it either."""

    def evidence(chunk: Chunk) -> pl.DataFrame:
        winners, *names = map(chunk.text, columns)
        is_a, is_b = (_is(winners, name) for name in names)
        meanings = _meanings(winners, spellings)
        says_a, says_b = meanings.eq_missing("a"), meanings.eq_missing("b")
        rows = {
            "name": (is_a ^ is_b) & meanings.is_null() & ~winners.is_in(["0", "1", "2"]),
            "seat": (says_a | says_b) & ~(is_a | is_b),
            "either": (is_a & ~is_b & says_b) | (is_b & ~is_a & says_a),
        }
        return pl.DataFrame(rows).sum()

    name, seat, either = pl.concat(table.scan(columns, evidence, table.bulk_rows)).sum().row(0)
    if either and not (name or seat):
        raise InputError(
            f"{table.name}: {columns[0]} is ambiguous, as in {either:,} rows it is both a seat and "
            "the name of the model in the other seat. Give --winner-is seat or name.",
            setting="reading.winner_is",
        )
    return "name" if name > seat else "seat"


def _read_by_name(chunk: Chunk, columns: Sequence[str], spellings: Spellings) -> pl.DataFrame:
    winners, *names = map(chunk.text, columns)
    exact = [winners.eq_missing(name) & winners.is_not_null() for name in names]
    is_a, is_b = (
        own | (_is(winners, name) & ~other)
        for name, own, other in zip(names, exact, exact[::-1], strict=True)
    )
    meanings = _meanings(winners, spellings)
    told = winners.is_in([value for value in winners.unique() if _key(value) in spellings])
    meanings = meanings.set((meanings.is_in(["a", "b"]) & ~told).fill_null(False), None)
    # Where a model met itself, its name does not say which answer won.
    meanings = meanings.set(is_a, "a").set(is_b, "b").set(is_a & is_b, _NO_VOTE)
    advice = (
        f"Expected the name in {columns[1]} or {columns[2]}, tie or both_bad. Correct it, or say "
        "what it means with --outcome VALUE=MEANING. If winners are seats, give --winner-is seat."
    )
    chunk.refuse(meanings.is_null(), columns[0], advice)
    return _hard(meanings)


def _read_comparia(chunk: Chunk, columns: Sequence[str], spellings: Spellings) -> pl.DataFrame:
    """compar:IA's first release: the winner's name, or else whether both were equal."""
    chosen, both_equal, *seats = columns
    equal = read_flag(chunk, both_equal, empty=0) == 1
    outcomes = _read_by_name(chunk, [chosen, *seats], spellings)["outcome"]
    advice = f"{both_equal} is true as well. Keep one of the two."
    chunk.refuse(equal & outcomes.is_in(["a", "b"]), chosen, advice)
    return _hard(outcomes.cast(pl.String).set(equal, "tie"))


def _read_soft(chunk: Chunk, column: str, spellings: Spellings) -> pl.DataFrame:
    unvoted = _meanings(chunk.text(column), spellings).eq_missing(_NO_VOTE) if spellings else None
    p_a = _probabilities(chunk, column, unvoted=unvoted)
    soft = pl.when(pl.col("p_a").is_not_null()).then(pl.lit("soft", OUTCOME))
    return pl.DataFrame({"p_a": p_a}).select(outcome=soft, p_a="p_a")


def _read_flags(chunk: Chunk, columns: Sequence[str]) -> pl.DataFrame:
    flags = pl.DataFrame([read_flag(chunk, column).alias(column) for column in columns])
    chunk.refuse_rows(
        {
            at: f"{', '.join(columns)} are {flags.row(at)}. Exactly one of them must be 1."
            for at in (flags.sum_horizontal() != 1).arg_true()
        }
    )
    chosen = pl.coalesce(
        pl.when(pl.nth(place) == 1).then(pl.lit(outcome))
        for place, outcome in enumerate(_FLAG_COLUMNS.values())
    )
    return _hard(flags.select(chosen).to_series())


def _read_shares(chunk: Chunk, column: str) -> pl.DataFrame:
    """Pick-a-Pic's label of the first image: 1, 0, or a half for a tie."""
    shares = decimals(chunk.text(column))
    outcomes = shares.replace_strict(_BY_SHARE, default=None)
    chunk.refuse(outcomes.is_null(), column, "Expected 1, 0, or 0.5 for a tie.")
    return _hard(outcomes)


def _read_chances(chunk: Chunk) -> pl.DataFrame:
    p_a = _probabilities(chunk, CHANCE_OF_A)
    outcomes = p_a.replace_strict(_BY_SHARE, default="soft", return_dtype=OUTCOME)
    return pl.DataFrame({"outcome": outcomes, "p_a": p_a})


def _is(winners: pl.Series, names: pl.Series) -> pl.Series:
    return (winners.str.to_lowercase() == names.str.to_lowercase()).fill_null(False)


def _key(value: str | None) -> str:
    """pandas writes 1 as 1.0 once another row has no value."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", (value or "").strip().lower())


def meaning_of(value: str | None, spellings: Spellings) -> str | None:
    key = _key(value)
    return spellings.get(key) or _OUTCOMES.get(re.sub(r"[\s_()-]", "", key))


def _meanings(cells: pl.Series, spellings: Spellings) -> pl.Series:
    """Null for a value that has none."""
    values = cells.fill_null("")
    known = {value: meaning_of(value, spellings) for value in values.unique()}
    return values.replace_strict(known, default=None, return_dtype=pl.String)


def _mostly_numbers(text: pl.Series) -> bool:
    return 2 * decimals(text).count() > text.count()


def _probabilities(
    chunk: Chunk, column: str, *, optional: bool = False, unvoted: pl.Series | None = None
) -> pl.Series:
    cells = chunk.series(column)
    if cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64)
    else:
        cells = chunk.text(column)
        numbers = decimals(cells)
    bad = ~numbers.is_between(0, 1).fill_null(False)
    excused = cells.is_null() if optional else unvoted
    chunk.refuse(
        bad if excused is None else bad & ~excused,
        column,
        "A column of numbers holds P(A wins), from 0 to 1 in every row. For plain outcomes, write "
        "model_a, model_b, tie or both_bad in every row.",
    )
    return numbers.set(bad, None)


def _hard(meanings: pl.Series) -> pl.DataFrame:
    outcomes = meanings.cast(OUTCOME, strict=False)
    by_code = pl.Series([_P_A.get(outcome) for outcome in OUTCOME.categories], dtype=pl.Float64)
    return pl.DataFrame({"outcome": outcomes, "p_a": by_code.gather(outcomes.to_physical())})
