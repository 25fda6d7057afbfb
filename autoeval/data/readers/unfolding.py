"""A table of votes, made from rows that hold theirs in another form, or hold several."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autoeval.data.readers.chunk import CellError, Chunk
from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.outcomes import CHANCE_OF_A
from autoeval.data.readers.table import CHUNK_ROWS, Table, plain
from autoeval.errors import InputError
from autoeval.runtime.hashing import digest

Record = dict[str, Any]

_NUMBER = "\0number"  # the key of a row's number, among its cells
_OWN_FIRST = ("prompt_id", "voter", "visit_id")  # not made for a file that has them


class Unfolding(NamedTuple):
    """How a row becomes votes.

    Attributes:
        sources: The columns that it reads. The others are repeated for each vote.
        columns: Those that it makes.
        votes: The made cells of each of a row's votes. A row that gives none has no vote.
        fields: What the file holds inside its cells. One is read only as a made column of its name.
        verdicts: Those of them that people filled in.
        replaces: Sources that are not to be found again under their own names.
    """

    sources: Sequence[str]
    columns: Sequence[str]
    votes: Callable[[Record], Iterable[Record]]
    fields: Collection[str] = ()
    verdicts: Sequence[str] = ()
    replaces: Collection[str] = ()


class UnfoldedTable(Table):
    """A vote keeps the number of its row, and a bad row loses all its votes."""

    def __init__(self, table: Table, layout: str, unfolding: Unfolding) -> None:
        self._table, self._unfolding, self.layout = table, unfolding, table.layout or layout
        self._id = table.find(table.settings.columns.get("id") or "vote_id", "id")
        if "vote_id" in unfolding.columns:
            self._id = "vote_id"
        made = {plain(name): name for name in ("has_label", *unfolding.columns)[::-1]}
        made = {key: name for key, name in made.items() if not self._is_own(name)}
        self._made = list(made.values())[::-1]
        self.gives_outcomes = (
            bool({"winner", CHANCE_OF_A}.intersection(self._made)) and not unfolding.verdicts
        )
        self._voted = table.find("has_label")
        settings = table.settings
        if "winner" in self._made and settings.winner_is == "name":
            settings = settings.model_copy(update={"winner_is": "seat"})
        kept = [name for name in table.columns if plain(name) not in made]
        super().__init__(table.name, table.folder, table.kind, [*self._made, *kept], settings)
        self.warnings, self.bad_rows, self.reasons = table.warnings, table.bad_rows, table.reasons
        self.renamed, self.verdicts = {*table.renamed, *unfolding.replaces}, unfolding.verdicts

    def _is_own(self, name: str) -> bool:
        own = self._table.find(name) if name in _OWN_FIRST else None
        return bool(own) and own not in self._unfolding.replaces

    @property
    def unmapped(self) -> Table:
        return self._table.unmapped

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self._table.fields, *self._unfolding.fields]))

    def behind(self, columns: Iterable[str]) -> list[str]:
        columns = list(columns)
        kept = [column for column in columns if column not in self._made]
        inside = [column for column in columns if column in self._unfolding.fields]
        return [*self._table.behind([*self._unfolding.sources, *kept]), *inside]

    def is_mapped(self, name: str) -> bool:
        return self._table.is_mapped(name)

    def lacks(self, what: str, advice: str, *, setting: str | None = None) -> InputError:
        if inside := ", ".join(self._unfolding.fields):
            advice = f"Inside them are {inside}. {advice}"
        return self._table.lacks(what, advice, setting=setting)

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        sources = [*self._unfolding.sources, *filter(None, [self._voted])]
        kept = [column for column in columns if column not in self._made]
        for chunk in self._table.unchecked_chunks(list(dict.fromkeys(sources + kept)), rows):
            places, votes, broken = list[int](), list[Record](), dict[int, str]()
            own = replace(chunk, columns={name: chunk.columns[name] for name in sources})
            for at, row in enumerate(own.records()):
                try:
                    made = [] if at in chunk.broken else self._votes_of(row, chunk.number(at))
                except CellError as error:
                    made, broken[len(votes)] = [], str(error)
                if at in chunk.broken:
                    broken[len(votes)] = chunk.broken[at]
                votes += made or [{"has_label": False}]
                places += [at] * (len(votes) - len(places))
                is_last = at + 1 == len(chunk)
                if is_last or (len(votes) >= rows and chunk.number(at + 1) != chunk.number(at)):
                    yield self._chunk(chunk.gather(places), columns, votes, broken)
                    places, votes, broken = [], [], {}

    def _votes_of(self, row: Record, number: int) -> list[Record]:
        voted = row[self._voted] if self._voted else True
        if voted is False:
            return []
        return [
            {"has_label": voted} | vote for vote in self._unfolding.votes(row | {_NUMBER: number})
        ]

    def _chunk(
        self, rows: Chunk, columns: Sequence[str], votes: list[Record], broken: dict[int, str]
    ) -> Chunk:
        cells = {
            name: [vote.get(name) for vote in votes] if name in self._made else rows.columns[name]
            for name in columns
        }
        chunk = replace(rows, columns=cells, broken=broken)
        if self._id in cells:
            cells[self._id] = list(_told_apart(chunk, self._id))
        return chunk


def _told_apart(chunk: Chunk, column: str) -> Iterator[object]:
    """Votes with one id would be taken for copies of each other."""
    last, nth = None, 0
    for at, name in enumerate(chunk.values(column)):
        nth, last = (nth + 1) * (last == (own := (chunk.number(at), name))), own
        yield f"{name}/{nth}" if nth and name not in (None, "") else name


def cluster(row: Record, name: object, *content: object) -> str:
    """A `prompt_id` for the votes of a row. Ids start again in each file, so content counts too."""
    parts = (row[_NUMBER] if name in (None, "") else name, *content)
    return digest([str(part).strip() for part in parts])


class Nested:
    """A column of objects, also where pandas has spread it over columns such as `data.rating`."""

    def __init__(self, table: Table, name: str) -> None:
        self._whole, start = table.find(name), f"{plain(name)}."
        self._spread = [column for column in table.columns if plain(column).startswith(start)]
        self.columns = [*filter(None, [self._whole]), *self._spread]

    def __call__(self, row: Record) -> Record:
        found = dict(as_object(self._whole, row[self._whole])) if self._whole else {}
        for column in self._spread:
            *path, last = column.split(".")[1:]
            if row[column] is not None:
                owner = found
                for key in path:
                    owner = owner.setdefault(key, {})
                owner[last] = row[column]
        return found


def as_object(name: str, cell: object) -> Record:
    if isinstance(value := nested_or_text(cell), dict | None):
        return value or {}
    raise CellError(name, cell, "Expected an object, in JSON. Export it again.")


def as_list(name: str, cell: object) -> list[Any]:
    if isinstance(value := nested_or_text(cell), list | None):
        return value or []
    raise CellError(name, cell, "Expected a list, in JSON. Export it again.")


def first_rows(table: Table, columns: Sequence[str]) -> list[Record]:
    """For telling what some columns hold. Lists and objects in text are parsed."""
    start = next(table.unchecked_chunks(list(dict.fromkeys(columns)), CHUNK_ROWS // 5), None)
    rows = start.records() if start else []
    return [{name: nested_or_text(cell) for name, cell in row.items()} for row in rows]


def found(table: Table, names: Mapping[str, str]) -> dict[str, str]:
    """Those of our columns for which the file has one of the given spellings."""
    columns = {ours: table.find(*theirs.split()) for ours, theirs in names.items()}
    return {ours: column for ours, column in columns.items() if column}
