"""A table under the column names that the user's mapping gives it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.notation import parse_nested
from autoeval.data.readers.table import CHUNK_ROWS, Table, plain
from autoeval.errors import InputError

Field = tuple[str, list[str]]  # a column, and the path inside its cells

# Ways of saying one thing. Where the mapping names one, the others are not looked for.
_RIVALS = (
    (
        "response_a response_b",
        "conversation_a conversation_b full_conversation",
        "full_conversation_a",
        "chosen rejected",
        "image_a image_b",
    ),
    ("winner human_vote choice", "chosen rejected chosen_model rejected_model"),
    ("response output", "conversation messages"),
)


class MappedTable(Table):
    def __init__(self, table: Table, columns: Mapping[str, str]) -> None:
        self._table, self._fields = table, dict[str, Field]()
        hidden = set()
        for ours, theirs in columns.items():
            if field := find_field(table, theirs):
                self._fields[ours] = field
            elif theirs:
                raise table.lacks(f"column {theirs}", f"Mend the mapping's entry for {ours}.")
            hidden.add(plain(ours))
        unused = hidden | _rivals_of(self._fields)
        kept = [name for name in table.columns if plain(name) not in unused]
        self._hidden = hidden
        super().__init__(
            table.name, table.folder, table.kind, [*self._fields, *kept], table.settings
        )
        self.warnings = table.warnings
        nested = [ours for ours, (_, path) in self._fields.items() if path]
        self.bulk_rows = CHUNK_ROWS if nested else table.bulk_rows
        for ours in nested:
            chunks = self.unchecked_chunks([ours], CHUNK_ROWS)
            if all(cell is None for chunk in chunks for cell in chunk.values(ours)):
                raise InputError(
                    f"No row of {self.name} has {columns[ours]}. Mend the mapping's entry for "
                    f"{ours}: write fields and places in lists with dots, as in turns.0.text."
                )

    @property
    def unmapped(self) -> Table:
        return self._table

    def find(self, *names: str) -> str | None:
        """What the mapping says of one spelling also stands for the others."""
        return super().find(*([name for name in names if plain(name) in self._hidden] or names))

    def is_flat(self, column: str) -> bool:
        source, path = self._fields.get(column, (column, []))
        return not path and self._table.is_flat(source)

    def unchecked_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        fields = {column: self._fields.get(column, (column, [])) for column in columns}
        sources = list(dict.fromkeys(source for source, _ in fields.values()))
        for chunk in self._table.unchecked_chunks(sources, rows):
            broken = dict(chunk.broken)
            cells = {
                column: _inside(chunk, source, path, broken) if path else chunk.columns[source]
                for column, (source, path) in fields.items()
            }
            yield replace(chunk, columns=cells, broken=dict(sorted(broken.items())))


def _rivals_of(mapped: Collection[str]) -> set[str]:
    rivals: set[str] = set()
    for ways in ([set(way.split()) for way in ways] for ways in _RIVALS):
        if any(way.intersection(mapped) for way in ways):
            rivals.update(*(way for way in ways if way.isdisjoint(mapped)))
    return set(map(plain, rivals))


def find_field(table: Table, name: str) -> Field | None:
    """A column's own name may hold dots, so the longest one that fits is taken."""
    steps = name.split(".")
    for end in range(len(steps) if name else 0, 0, -1):
        start = ".".join(steps[:end])
        if column := start if start in table.columns else table.find(start):
            return column, steps[end:]
    return None


def _inside(chunk: Chunk, column: str, path: list[str], broken: dict[int, str]) -> list[Any]:
    found = []
    for index, cell in enumerate(chunk.values(column)):
        try:
            found.append(_follow(cell, path))
        except ValueError as error:
            found.append(None)
            broken[index] = f"{column} holds no {'.'.join(path)}, as {error}. Write it in JSON."
    return found


def _follow(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, str) and value.strip():
        value = parse_nested(value)
    if isinstance(value, list) and path[0].removeprefix("-").isdecimal():
        place = int(path[0])
        return _follow(value[place], path[1:]) if -len(value) <= place < len(value) else None
    if isinstance(value, dict):
        for end in range(len(path), 0, -1):
            if (key := ".".join(path[:end])) in value:
                return _follow(value[key], path[end:])
    return None
