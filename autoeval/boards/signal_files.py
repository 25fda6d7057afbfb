"""The user's columns of signals, by the names of our models."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from autoeval.boards.matching import matched
from autoeval.data.readers import read_signals
from autoeval.data.readers.names import Names
from autoeval.data.readers.signals import SignalColumn, column_key
from autoeval.errors import InputError
from autoeval.rating import Floats
from data_schemas.placement import PlacementSettings

_FEWEST_TO_SHOW_A_SCALE = 4


@dataclass(frozen=True)
class SignalFiles:
    columns: Sequence[SignalColumn] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    read_warnings: Sequence[str] = ()

    @classmethod
    def read(cls, settings: PlacementSettings) -> Self:
        aliases = settings.signal_aliases
        if not settings.signals:
            return cls(aliases=aliases)
        found, today = read_signals(settings.signals, settings.reading), Names(settings.reading)
        on_board = settings.board.aliases if settings.board else {}
        for ours, theirs in aliases.items():
            if theirs not in found.models and ours not in on_board:
                raise InputError(
                    f"The alias {ours}={theirs} names {theirs!r}, which is not in "
                    f"{' or '.join(settings.signals)}."
                )
        renamed = {today(name): name for name in found.models if today(name) not in found.models}
        return cls(found.columns, renamed | aliases, found.warnings)

    @classmethod
    def stored(cls, values: Mapping[str, Mapping[str, float]]) -> Self:
        return cls(
            [
                SignalColumn(name, dict(cells), dict.fromkeys(cells, f"the pack, column {name!r}"))
                for name, cells in values.items()
            ]
        )

    @property
    def rows(self) -> set[str]:
        return {name for column in self.columns for name in column.values}

    def to_store(self, models: Collection[str]) -> dict[str, dict[str, float]]:
        """Under our names for these models. Any other row may be a target's."""
        stored = {}
        for column in self.columns:
            ours = {theirs: model for model, theirs in self._names(column, models).items()}
            aliased = {theirs: model for model, theirs in self.aliases.items()} | ours
            stored[column.name] = {aliased.get(m, m): value for m, value in column.values.items()}
        return stored

    def over(self, older: "SignalFiles") -> "SignalFiles":
        """These cells, and the older ones that they leave blank."""
        columns = {column_key(column.name): column for column in older.columns}
        for new in self.columns:
            old = columns.get(key := column_key(new.name), SignalColumn(new.name, {}, {}))
            replaced = self._names(new, old.values)
            kept = {model: value for model, value in old.values.items() if model not in replaced}
            columns[key] = SignalColumn(old.name, kept | new.values, old.cells | new.cells)
        return replace(self, columns=list(columns.values()))

    def table(self, models: Sequence[str], board: Collection[str]) -> tuple[Floats, list[str]]:
        """Those incumbents by columns, and a warning for each cell that is left out."""
        table, warnings = np.full((len(models), len(self.columns)), np.nan), []
        for at, column in enumerate(self.columns):
            names = self._names(column, board)
            for row, model in enumerate(models):
                if model in names and (fault := _off_scale(column, names[model])):
                    warnings.append(f"{fault} It was left out. Give it in the column's unit.")
                elif model in names:
                    table[row, at] = column.values[names[model]]
        return table, warnings

    def row(self, target: str, board: Collection[str]) -> list[float]:
        """A target's values, with NaN for a blank."""
        values = []
        for column in self.columns:
            name = self._names(column, [*board, target]).get(target)
            if name and (fault := _off_scale(column, name)):
                raise InputError(
                    f"{fault} Give it in the column's unit, or leave it blank if it is right."
                )
            values.append(column.values[name] if name else np.nan)
        return values

    def warnings(self, board: Collection[str], targets: Collection[str] = ()) -> Iterator[str]:
        yield from self.read_warnings
        rows, taken, used = self.rows, set[str](), set[str]()
        for column in self.columns:
            names = self._names(column, sorted(board))
            for target in targets:  # each by itself, as two may share a row
                names |= self._names(column, [*sorted(board), target])
            taken |= set(names.values())
            used |= names.keys()
        advice = "Match names with --alias OURS=THEIRS."
        if unmatched := sorted(rows - taken):
            yield f"These rows of the signals match no model: {', '.join(unmatched)}. {advice}"
        if rows and (absent := sorted(set(board) - used - set(targets))):
            yield f"The signals have no value for: {', '.join(absent)}."
        for target in targets if rows else ():
            if target not in used:
                yield (
                    f"The signals have no value for {target}, so it is placed by its answers "
                    "alone. Add a row with that name."
                )

    def _names(self, column: SignalColumn, models: Collection[str]) -> dict[str, str]:
        return matched(models, column.values, self.aliases)


def _off_scale(column: SignalColumn, name: str) -> str | None:
    """A fraction among percentages, or the reverse. A new record on one scale is neither."""
    value = column.values[name]
    others = sorted(other for model, other in column.values.items() if model != name)
    if len(others) < _FEWEST_TO_SHOW_A_SCALE:
        return None
    # A few of the others may be wrong in the same way.
    low, high = others[len(others) // 10], others[-1 - len(others) // 10]
    too_low = 0 < value <= 1 < 3 <= low or 0 < 100 * value < low
    ceiling = next((top for top in (1, 10) if low >= 0 and high <= top), None)
    too_high = value > (max(ceiling, 3 * high) if ceiling else 100 * max(abs(low), abs(high)))
    if not (too_low or too_high) or low == high:
        return None
    return (
        f"{column.cells[name]}: {name} has {value:g}, which is on another scale than the rest of "
        f"the column, mostly {low:g} to {high:g}."
    )
