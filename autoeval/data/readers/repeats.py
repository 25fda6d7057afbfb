"""The filters for a vote that is in the files more than once, and for one that was cast again."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from autoeval.data.battles import with_ids
from autoeval.data.readers.filters import TableFilter
from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import VOTE_ID, VOTER
from autoeval.data.readers.voters import (
    aspect,
    battle_id,
    names_battles,
    other_cells,
    person,
    row_id,
    row_number,
    shared_name,
)
from autoeval.runtime.hashing import digest
from data_schemas.tables import DETAILS, TEXT

_SAME_START = 20  # rows; two files that differ will not begin with this many equal ones
_BATCH = 10  # different votes with one time: it is that of an import, not of a vote
_CLICK = timedelta(seconds=10)
_OPTIONAL = {name: (DETAILS | TEXT)[name] for name in ("time", "visit_id", "key_a", "key_b")}
_CONTENT = ("battle", "first_wins", "both_bad", "time", "visit_id", "voter", "count")


def _repeats(battles: pl.DataFrame, _: Sequence[Table]) -> tuple[pl.Series, list[str]]:
    marks, warnings = _marks(battles), []
    if (clash := _reused_id(marks)) is not None:
        warnings.append(
            f"The id {clash} stands for different battles, so ids were not used to tell repeats."
        )
        marks = marks.with_columns(vote_id=pl.lit(None, pl.String))

    has_id = pl.col("vote_id").is_not_null()
    if disputed := _disputed_ids(marks.filter(has_id)):
        warnings.append(
            f"{disputed:,} ids have different votes within one file, and only the last of each "
            "counts. If an id names a battle that several people vote on, add a `voter` column."
        )
    has_text, time = pl.col("key_a").is_not_null(), pl.col("time")
    # Several people can cast the same vote on one day, or, without text, in one minute.
    exact = (time != time.dt.truncate("1m")) | (has_text & (time != time.dt.truncate("1d")))
    marks = marks.with_columns(batch=pl.struct(_CONTENT).hash().n_unique().over("time") > _BATCH)
    exact = exact.fill_null(False) & ~pl.col("batch")
    traceable = has_id | exact | has_text | pl.col("visit_id").is_not_null()
    content = pl.struct(_CONTENT)
    nth_in_file = pl.int_range(pl.len()).over(*_CONTENT, "file")
    marks = marks.with_columns(nth=pl.when(exact).then(0).otherwise(nth_in_file))
    repeated = (
        pl.when(has_id)
        .then(~pl.struct("vote_id", "voter").is_last_distinct())  # a later file may correct a vote
        .when(traceable)
        .then(
            ~pl.struct(*_CONTENT, "nth").is_first_distinct()
            | content.is_in(content.filter(has_id).implode())
        )
        .otherwise(pl.col("file").is_in(_copies(marks)))
    )
    again = marks.select(repeated).to_series()
    if marks.filter(~traceable & ~again)["file"].n_unique() > 1:
        warnings.append(
            "Some votes have no id, text or exact time, so one that is in two files counts twice, "
            "unless one file is a copy or the start of the other. Add an `id` column."
        )
    return again, warnings


REPEATS = TableFilter("repeat another", _repeats, {"vote_id": VOTE_ID, "voter": VOTER})


def _cast_again(battles: pl.DataFrame, tables: Sequence[Table]) -> tuple[pl.Series, list[str]]:
    """All but a voter's first vote on a battle: an arena shows the names after that one."""
    again = pl.repeat(False, battles.height, eager=True)
    votes = _on_one_battle(battles, "battle_id", "row_id")
    if votes["row_id"].count() and _reused_id(_row_ids(battles)) is not None:
        votes = _on_one_battle(battles, "battle_id")
    if votes.is_empty():
        return again, []
    files = votes.partition_by("file", as_dict=True).items()
    votes = pl.concat([_with_proof(tables[file], own) for (file,), own in files], how="diagonal")
    # Where times do not tell, a later file may correct a vote. Then a lot decides, not row order.
    a, b = pl.col("model_a").cast(pl.String), pl.col("model_b").cast(pl.String)
    first_wins = pl.when(a <= b).then("p_a").otherwise(1 - pl.col("p_a")).round(9)
    verdicts = votes.select(
        "person", pl.min_horizontal(a, b), first_wins, pl.col("outcome") == "both_bad"
    )
    lots = pl.Series([digest(verdict) for verdict in verdicts.iter_rows()])
    votes = votes.with_columns(lot=lots).sort("time", -pl.col("file"), "lot", nulls_last=True)
    # On a battle that is known, ids and measures may differ, but words may name another question.
    other = pl.col(r"^other\..*$")
    votes = votes.with_columns(
        pl.when(~(pl.col("sure") & other.str.contains(r"[\d{\[]"))).then(other)
    )
    votes = votes.with_columns(other.fill_null(other.min().over("ballot")))
    votes = votes.with_columns(alike=pl.struct("ballot", other).hash())
    same = pl.col("own_name") & ~pl.struct("alike", "serial").is_first_distinct()
    votes = votes.with_columns(again=same | _is_click())
    counted = votes.filter(~pl.col("again"))
    for (file,), own in counted.filter(~pl.col("ballot").is_first_distinct()).group_by("file"):
        tables[file].warn(_doubt(tables[file], own.height))
    return again.scatter(votes.filter("again")["place"].sort(), True), []


CAST_AGAIN = TableFilter(
    "repeat a voter's vote on one battle",
    _cast_again,
    {tag.__name__: tag for tag in (person, battle_id, row_id, aspect, row_number)},
)


def _with_proof(table: Table, votes: pl.DataFrame) -> pl.DataFrame:
    """Two votes on a mere prompt are one battle only if they have one `serial`."""
    own_name = not shared_name(table)
    sure = own_name and names_battles(table)
    # Arena's question is a battle, but a prompt may be asked again.
    time = pl.lit(0, pl.UInt64) if table.find("question_id") else pl.col("time").hash()
    serial = pl.lit(0, pl.UInt64) if sure else pl.coalesce("row_id", time)
    votes = votes.with_columns(own_name=own_name, sure=sure, serial=serial)
    return votes.join(other_cells(table, votes["row_number"]), "row_number", how="left")


def _is_click() -> pl.Expr:
    """The same verdict again, sooner than another battle could be read."""
    time = pl.col("time")
    gap = time.diff().over("alike", "lot")
    # Equal times may be those of an import, or rounded.
    exact = (time != time.dt.truncate("1m")) & (pl.col("ballot").n_unique().over("time") == 1)
    return ((gap <= _CLICK) & (exact | (gap > timedelta()))).fill_null(False)


def _doubt(table: Table, votes: int) -> str:
    if shared := shared_name(table):
        why = f"If each {shared} is one voter, name it as voter under [columns] in a --mapping file"
    elif names_battles(table):
        why = "Another column tells them apart. If they are repeats, remove it"
    else:
        why = "They may be on other responses. To tell, add the responses or a battle_id"
    return (
        f"{table.name}: {votes:,} votes may repeat a voter's vote on one battle, and still count. "
        f"{why}."
    )


def _on_one_battle(battles: pl.DataFrame, *ids: str) -> pl.DataFrame:
    """The votes that share their `ballot`, a voter and a battle, with another."""

    def either_way(*names: str) -> pl.Expr:
        a, b = (pl.struct(f"{name}_{seat}" for name in names).hash() for seat in "ab")
        return pl.struct(low=pl.min_horizontal(a, b), high=pl.max_horizontal(a, b)).hash()

    by_text = [
        pl.when(pl.col(f"{key}_a").is_not_null()).then(either_way("model", key))
        for key in ("key", "seen")
        if f"{key}_a" in battles
    ]
    battle = pl.coalesce(*by_text, *ids)
    ballot = pl.struct("person", "aspect", battle=battle, models=either_way("model")).hash()
    time = pl.col("time") if "time" in battles else pl.lit(None, DETAILS["time"])
    return (
        battles.lazy()
        .with_row_index("place")
        .filter(pl.col("person").is_not_null(), battle.is_not_null())
        .select(
            "^(place|file|person|row_id|row_number|model_[ab]|p_a|outcome)$",
            time=time,
            ballot=ballot,
        )
        .filter(pl.col("ballot").is_duplicated())
        .collect()
    )


def _row_ids(battles: pl.DataFrame) -> pl.DataFrame:
    models = pl.col("model_a", "model_b").cast(pl.String)
    return battles.select(
        vote_id="row_id",
        first_model=pl.min_horizontal(models),
        second_model=pl.max_horizontal(models),
        first_key=pl.lit(None, pl.String),
    )


def _marks(battles: pl.DataFrame) -> pl.DataFrame:
    """What tells one vote from another, whatever its seats."""
    absent = {name: pl.lit(None, kind) for name, kind in _OPTIONAL.items() if name not in battles}
    a, b = (
        pl.concat_str(f"model_{s}", f"key_{s}", separator="\0", ignore_nulls=True) for s in "ab"
    )
    # If only some files name the voter, the same vote would look different in the others.
    voter = pl.lit("") if battles["voter"].has_nulls() else pl.col("voter")
    return with_ids(battles.with_columns(**absent)).select(
        "battle",
        "file",
        "count",
        *_OPTIONAL,
        vote_id=pl.col("vote_id").replace("", None),
        voter=voter,
        first_model=pl.min_horizontal("model_a", "model_b"),
        second_model=pl.max_horizontal("model_a", "model_b"),
        first_key=pl.min_horizontal("key_a", "key_b"),
        first_wins=pl.when(a <= b).then("p_a").otherwise(1 - pl.col("p_a")).round(9),
        both_bad=pl.col("outcome") == "both_bad",
    )


def _reused_id(marks: pl.DataFrame) -> str | None:
    """Such as a row number that starts again in each file."""
    named = marks.filter(pl.col("vote_id").is_not_null() & pl.col("vote_id").is_duplicated())
    traits = pl.col("first_model", "second_model", "first_key")
    kinds = named.group_by("vote_id").agg(traits.drop_nulls().n_unique())
    return min(kinds.filter(pl.any_horizontal(traits > 1))["vote_id"], default=None)


def _disputed_ids(named: pl.DataFrame) -> int:
    verdicts = named.unique(["file", "vote_id", "voter", "first_wins", "both_bad"])
    disputed = verdicts.filter(pl.struct("file", "vote_id", "voter").is_duplicated())
    return disputed["vote_id"].n_unique()


def _copies(marks: pl.DataFrame) -> list[int]:
    """The files that are a copy of another, or its start, as with an export that grows."""
    rows = marks.group_by("file", maintain_order=True).agg(row=pl.struct(_CONTENT).hash())
    longest: dict[tuple[int, ...], pl.Series] = {}
    copies = []
    for file, own in sorted(zip(rows["file"], rows["row"], strict=True), key=lambda f: -len(f[1])):
        whole = longest.setdefault(tuple(own.head(_SAME_START)), own)
        if whole is not own and len(own) >= _SAME_START and own.equals(whole.head(len(own))):
            copies.append(file)
    return copies
