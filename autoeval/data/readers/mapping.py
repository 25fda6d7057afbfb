"""A table under the column names that the user's mapping gives it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.notation import nested_or_text, parse_nested
from autoeval.data.readers.table import CHUNK_ROWS, Table, plain
from autoeval.data.readers.unfolding import first_rows
from autoeval.errors import InputError

Field = tuple[str, list[str]]  # a column, and the path inside its cells

EACH = "*"  # in a path, for every item of a list

_TEXTS = re.compile("prompt|(response|conversation)(_[ab])?|chosen|rejected")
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
        self.renamed = {*table.renamed, *(c for c, path in self._fields.values() if not path)}
        self.renamed -= self._fields.keys()
        nested = [ours for ours, (_, path) in self._fields.items() if path]
        self._beside = self._fields_beside()
        self._fields |= self._beside
        self._hidden = hidden
        super().__init__(
            table.name, table.folder, table.kind, [*self._fields, *kept], table.settings
        )
        self.warnings, self.layout = table.warnings, table.layout
        self.bulk_rows = CHUNK_ROWS if nested else table.bulk_rows
        for ours in nested:
            chunks = self.unchecked_chunks([ours], CHUNK_ROWS)
            if all(cell is None for chunk in chunks for cell in chunk.values(ours)):
                raise InputError(
                    f"No row of {self.name} has {columns[ours]}. Mend the mapping's entry for "
                    f"{ours}: write fields and places in lists with dots, as in turns.0.text."
                )
        self._warn_of_other_items()

    def _fields_beside(self) -> dict[str, Field]:
        """Those beside a text, or in a list of votes. They are listed as not read, as a column is.

        One may be a system message.
        """
        mapped = [(column, *path) for column, path in self._fields.values()]
        owners = dict.fromkeys(
            (column, *path[:-1])
            for ours, (column, path) in self._fields.items()
            if path and (_TEXTS.fullmatch(ours) or column.endswith(f".{EACH}"))
        )
        found = dict[tuple[str, ...], None]()
        for column, *path in owners:
            for row in first_rows(self._table, [column]):
                with suppress(ValueError):
                    if isinstance(cell := nested_or_text(follow(row[column], path)), dict):
                        found |= dict.fromkeys((column, *path, key) for key in cell)
        others = (steps for steps in found if all(one[: len(steps)] != steps for one in mapped))
        return {".".join(steps): (steps[0], list(steps[1:])) for steps in others}

    def _warn_of_other_items(self) -> None:
        """Such as the second annotator's, where the mapping has `annotations.0`."""
        named: dict[tuple[str, ...], set[int]] = {}
        for column, path in self._fields.values():
            for at, step in enumerate(path):
                if step.removeprefix("-").isdecimal():
                    named.setdefault((column, *path[:at]), set()).add(int(step))
        left_out = dict.fromkeys(named, 0)
        for row in self._table.records([steps[0] for steps in named]) if named else ():
            for steps, places in named.items():
                with suppress(ValueError):
                    items = nested_or_text(follow(row[steps[0]], list(steps[1:])))
                    count = len(items) if isinstance(items, list) else 0
                    read = {at % count for at in places if -count <= at < count}
                    left_out[steps] += count - len(read)
        for steps, count in left_out.items():
            if count:
                fields = ", ".join(".".join([*steps, str(at)]) for at in sorted(named[steps]))
                self.warn(
                    f"{self.name}: the mapping reads only {fields}, and leaves out {count:,} other "
                    f"items of that list. To make a vote of each, write {'.'.join(steps)}.{EACH}."
                )

    @property
    def unmapped(self) -> Table:
        return self._table.unmapped

    @property
    def fields(self) -> list[str]:
        return [*self._table.fields, *self._beside]

    def behind(self, columns: Iterable[str]) -> list[str]:
        sources = (self._fields.get(column, (column, []))[0] for column in columns)
        return self._table.behind(sources)

    def is_mapped(self, name: str) -> bool:
        return plain(name) in self._hidden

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
            found.append(follow(cell, path))
        except ValueError as error:
            found.append(None)
            broken[index] = f"{column} holds no {'.'.join(path)}, as {error}. Write it in JSON."
    return found


def follow(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, str) and value.strip():
        value = parse_nested(value)
    if isinstance(value, list) and path[0].removeprefix("-").isdecimal():
        place = int(path[0])
        return follow(value[place], path[1:]) if -len(value) <= place < len(value) else None
    if isinstance(value, dict):
        for end in range(len(path), 0, -1):
            if (key := ".".join(path[:end])) in value:
                return follow(value[key], path[end:])
    return None
