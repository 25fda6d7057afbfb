"""Several people's verdicts in one row, as columns or as a list, made into one cluster."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from autoeval.data.readers.notation import keys_of_items, nested_or_text
from autoeval.data.readers.outcomes import WINNER_COLUMNS, gives_votes, meaning_of, spellings_of
from autoeval.data.readers.table import Table, plain
from autoeval.data.readers.tags import VOTER
from autoeval.data.readers.unfolding import (
    Record,
    UnfoldedTable,
    Unfolding,
    cluster,
    first_rows,
    found,
)
from autoeval.data.readers.voters import NO_PERSON

_SAID = "winner|label|vote|choice|preference|verdict|annotation|judge?ment|rating|opinion"
_WHO = "annotator|rater|labell?er|reviewer|worker|voter|human|expert|person|user"
_NAME = rf"(?:{_WHO}|judge)(?:id|name)?"
_NTH = ("first", "second", "third", "fourth", "fifth")
_NUMBERED = re.compile(
    rf"(?:{_SAID}|{_WHO}){{1,2}}(\d\d?)(?:{_SAID})?|(?:{_SAID})?(?:{_WHO})([a-h])(?:{_SAID})?"
    rf"|({'|'.join(_NTH)})(?:{_SAID}|{_WHO}){{1,2}}"
)
_LISTED = re.compile(rf"(?:{_WHO}|individual|all)?(?:{_SAID})s|(?:{_WHO})s")
_LATER_TURN = re.compile(r"(?:prompt|question|turn|response[ab])\d")  # winner_2 is then of turn 2
_NOT_A_PERSONS = {"aspect", "criterion", "dimension", "turn"}  # keys that tell items apart
_SEEN = 200  # rows that tell what a column holds
_NEARLY_ALWAYS = 0.9


class _Verdict(NamedTuple):
    winner: object
    voter: object


_Meaning = Callable[[Record, object], str | None]


class Annotated(UnfoldedTable):
    def __init__(self, wide: Table, unfolding: Unfolding) -> None:
        super().__init__(wide, "several annotators in each row", unfolding)
        self.wide, self.settings = wide, wide.settings  # winners are still as the file has them


def with_annotators(table: Table, apart: Collection[str] = ()) -> Table:
    """Columns that stand `apart` are nobody's. If a mapping names the winner, only that counts."""
    names = {plain(column): column for column in table.columns}
    if table.layout or table.is_mapped("winner") or any(map(_LATER_TURN.fullmatch, names)):
        return table
    if not table.find("model_a", "model_a_name", "response_a", "response_1", "conversation_a"):
        return table
    if not (winner := table.find(*WINNER_COLUMNS)) and gives_votes(table):
        return table
    seats = list(found(table, {"a": "model_a model_a_name", "b": "model_b model_b_name"}).values())
    spellings = spellings_of(table)

    def meaning(row: Record, word: object) -> str | None:
        named = (seat for seat, c in zip("ab", seats, strict=False) if row[c] == word)
        return meaning_of(str(word), spellings) or next(named, None)

    def holds_verdicts(column: str) -> bool:
        rows = (row for row in table.records([column, *seats]) if row[column] not in (None, ""))
        fit = [meaning(row, one.winner) for row in islice(rows, _SEEN) for one in _in(row, column)]
        return 2 * sum(map(bool, fit)) > len(fit)

    likely = (c for n, c in names.items() if _NUMBERED.fullmatch(n) or _LISTED.fullmatch(n))
    people = [c for c in likely if plain(c) not in map(plain, apart) and holds_verdicts(c)]
    # Beside a list of prompts, a list of winners could be those of its turns.
    if not (
        people or (_holds_lists(table, winner) and not _holds_lists(table, table.find("prompt")))
    ):
        return table
    if winner and not holds_verdicts(winner):  # a share of the votes, which says as much
        return table
    is_summary = bool(winner and people and _is_summary(table, winner, people, seats, meaning))
    return Annotated(table, _unfolding(table, winner, people, seats, is_summary=is_summary))


def _unfolding(
    table: Table, winner: str | None, people: list[str], seats: list[str], *, is_summary: bool
) -> Unfolding:
    counted = people if is_summary or not winner else [winner, *people]
    note = f"{table.name}: each verdict in {', '.join(counted)} counts as one person's vote."
    if is_summary:
        note += f" {winner} may be their majority, and counts only in rows without them."
    if winner and people:
        note += (
            f' To read only {winner}, give a --mapping with winner = "{winner}" under [columns].'
        )
    who = re.compile(rf"(?:{_WHO})(\d\d?|[a-h])(?:id|name)?")
    named = {n[1]: c for c in table.columns if c not in people and (n := who.fullmatch(plain(c)))}
    voters = {column: named[_number(column)] for column in people if _number(column) in named}
    if winner and (first := VOTER(table).columns or [*filter(None, [named.get("1")])]):
        voters[winner] = first[0]
    name = table.find("id")

    def verdicts(row: Record, columns: Sequence[str]) -> list[_Verdict]:
        return [one for column in columns for one in _in(row, column, voters.get(column))]

    def votes(row: Record) -> Iterator[Record]:
        table.warn(note)
        cast = verdicts(row, counted) or verdicts(row, [winner] if winner else [])
        task = cluster(row, name and row[name], *(row[seat] for seat in seats), *cast)
        return (one._asdict() | {"prompt_id": task} for one in cast)

    sources = [*people, *seats, *voters.values(), *filter(None, [winner, name])]
    own = filter(None, [table.find("voter")])
    made = ["winner", "voter", "prompt_id"]
    return Unfolding(sources, made, votes, _unread(table, counted), replaces=list(own))


def _unread(table: Table, columns: Sequence[str]) -> list[str]:
    """The fields of a list's objects that give neither the verdict nor the voter."""
    return [
        f"{column}[].{key}"
        for column in columns
        if _holds_lists(table, column)
        for key in keys_of_items(row[column] for row in table.records([column]))
        if not re.fullmatch(f"{_SAID}|{_NAME}", plain(str(key)))
    ]


def _in(row: Record, column: str, voter: str | None = None) -> Iterator[_Verdict]:
    """A person without a name goes by the column, and the place in its list."""
    items = nested_or_text(row[column])
    for at, item in enumerate(items if isinstance(items, list) else [items], 1):
        name = f"{column} {at}" if isinstance(items, list) else (voter and row[voter]) or column
        if isinstance(item, dict):
            own = {plain(str(key)): cell for key, cell in item.items() if cell is not None}
            names = (own[key] for key in own if re.fullmatch(_NAME, key))
            said = (own[key] for key in own if re.fullmatch(_SAID, key))
            name = next(names, name)
            is_model = re.search(NO_PERSON, f"by {name}")  # "anonymous" is still somebody
            is_persons = own.keys().isdisjoint(_NOT_A_PERSONS) and not is_model
            item = next(said, None) if is_persons else None
        if item is not None and item == item and str(item).strip():
            yield _Verdict(item, name)


def _holds_lists(table: Table, column: str | None) -> bool:
    if not column or table.is_flat(column):
        return False
    return any(isinstance(row[column], list) for row in first_rows(table, [column])[:_SEEN])


def _number(column: str) -> str:
    match = _NUMBERED.fullmatch(plain(column))
    number = next(filter(None, match.groups())) if match else ""
    return str(_NTH.index(number) + 1) if number in _NTH else number


def _is_summary(
    table: Table, winner: str, people: list[str], seats: list[str], meaning: _Meaning
) -> bool:
    """It is the first person's if the others count from 2, and one more's if they outvote it."""
    if {"", "0", "1", "a"}.isdisjoint(map(_number, people)):
        return False
    agrees = []
    for row in table.records([winner, *people, *seats]):
        tally = Counter(meaning(row, one.winner) for c in people for one in _in(row, c))
        if tally and row[winner] is not None:
            majority, most = tally.most_common(1)[0]
            agrees.append(2 * most <= tally.total() or majority == meaning(row, row[winner]))
    return sum(agrees) >= _NEARLY_ALWAYS * len(agrees)
