"""The user's columns of signals, by the names of our models."""

from bisect import bisect_left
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

Stored = Mapping[str, Mapping[str, float]]  # by column and model

_FEWEST_TO_SHOW_A_SCALE = 4
_NEAR_FULL_MARKS, _LOWEST_RATING = 80, 500


@dataclass(frozen=True)
class SignalFiles:
    columns: Sequence[SignalColumn] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    read_warnings: Sequence[str] = ()

    @classmethod
    def read(cls, settings: PlacementSettings, packed: Stored | None = None) -> Self:
        """The settings' files, over the table of a pack."""
        aliases, today = settings.signal_aliases, Names(settings.reading)
        files, rows = cls(aliases=aliases), list[str]()
        if settings.signals:
            found = read_signals(settings.signals, settings.reading)
            rows += found.models
            renamed = {today(name): name for name in rows if today(name) not in rows}
            files = cls(found.columns, renamed | aliases, found.warnings)
        files = files._over(packed) if packed else files
        on_board = settings.board.aliases if settings.board else {}
        for ours, theirs in aliases.items():
            if theirs not in {*rows, *files.rows} and ours not in on_board:
                sources = " or ".join([*settings.signals, *["the pack's signals"] * bool(packed)])
                raise InputError(
                    f"The alias {ours}={theirs} names {theirs!r}, which is not in {sources}."
                    if sources
                    else "--alias matches names in --board or --signals. Add one of those."
                )
        return files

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

    def _over(self, packed: Stored) -> Self:
        """These cells, and the pack's that they leave blank."""
        columns = {
            column_key(name): SignalColumn(
                name, dict(cells), dict.fromkeys(cells, f"the pack, column {name!r}")
            )
            for name, cells in packed.items()
        }
        for new in self.columns:
            old = columns.get(key := column_key(new.name), SignalColumn(new.name, {}, {}))
            replaced = self._names(new, old.values)
            kept = {model: value for model, value in old.values.items() if model not in replaced}
            columns[key] = SignalColumn(old.name, kept | new.values, old.cells | new.cells)
        return replace(self, columns=list(columns.values()))

    def table(self, models: Sequence[str], board: Collection[str]) -> tuple[Floats, list[str]]:
        """Those models by columns, with NaN for a blank, and a warning for each cell left out."""
        table, faults = self._read(models, board)
        return table, [
            f"{fault} It was left out. Give it in the column's unit." for fault in faults
        ]

    def check(self, target: str, board: Collection[str]) -> None:
        if faults := self._read([target], board)[1]:
            raise InputError(
                f"{faults[0]} Give it in the column's unit, or leave it blank if it is right."
            )

    def _read(self, models: Sequence[str], board: Collection[str]) -> tuple[Floats, list[str]]:
        """Only the board's rows set a column's scale, so no target has a part in another's."""
        table, faults = np.full((len(models), len(self.columns)), np.nan), []
        for at, column in enumerate(self.columns):
            names = self._names(column, list(dict.fromkeys([*board, *models])))
            known = {model: column.values[names[model]] for model in board if model in names}
            ordered = sorted(known.values())
            for row, model in enumerate(models):
                if (name := names.get(model)) is None:
                    continue
                others = ordered.copy()
                if model in known:
                    del others[bisect_left(others, known[model])]
                if fault := _off_scale(column, name, others):
                    faults.append(fault)
                else:
                    table[row, at] = column.values[name]
        return table, faults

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


def _off_scale(column: SignalColumn, name: str, others: list[float]) -> str | None:
    """A fraction among percentages, or the reverse. A new record on one scale is neither.

    The `others` are sorted.
    """
    value = column.values[name]
    if len(others) < _FEWEST_TO_SHOW_A_SCALE:
        return None
    # A few of the others may be wrong in the same way.
    low, high = others[len(others) // 10], others[-1 - len(others) // 10]
    is_fraction = 0 < value < 1 < 3 <= low or value == 1 < _NEAR_FULL_MARKS <= high <= 100
    among_ratings = 0 < value <= 100 and _LOWEST_RATING <= low <= high < 2 * low
    too_low = is_fraction or among_ratings or 0 < 100 * value < low
    if low >= 0 and high <= 1:
        too_high = value > max(1, 3 * high)
    elif low >= 0 and high <= 10:  # marks out of ten, or percentages on a hard benchmark
        too_high = value > max(10, 3 * high, 10 * low)
    else:
        too_high = value > 100 * max(abs(low), abs(high))
    if not (too_low or too_high) or low == high:
        return None
    return (
        f"{column.cells[name]}: {name} has {value:g}, which is on another scale than the rest of "
        f"the column, mostly {low:g} to {high:g}."
    )
