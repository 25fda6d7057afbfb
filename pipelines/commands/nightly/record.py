"""One domain's past: its day-one estimates and its earlier boards, brought to tonight's scale.

A board is centred on its models' mean, which moves as models arrive. So each entry keeps the scores
of some well-voted models, and is shifted by as much as those have moved since.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date

import numpy as np

from autoeval.boards.board import shifted
from autoeval.data.readers.names import Names
from autoeval.rank import RankedTarget
from autoeval.rating.track_record import correction_from
from autoeval.runtime.hashing import digest
from data_schemas.board import BoardRow, Interval, Leaderboard
from data_schemas.domains import OVERALL
from data_schemas.nightly import (
    Correction,
    DayOne,
    FirstEstimate,
    HistoryPoint,
    NightlyState,
    Snapshot,
)

_LANDMARKS = 20


class DomainRecord:
    def __init__(
        self,
        state: NightlyState,
        name: str | None,
        human: Leaderboard,
        enough_votes: int,
        aliases: Names,
    ) -> None:
        # Scores with and without style control are different quantities.
        controlled = human.settings.style_features if human.settings.style_control else ()
        self._key = " / ".join([name or OVERALL, *controlled])
        self._live = {row.model: row for row in human.models}
        self._bounded = [row for row in human.models if None not in (row.low, row.high)]
        self._enough_votes, self._aliases = enough_votes, aliases
        self._snapshots = [one for one in state.snapshots if one.domain == self._key]
        self._first: dict[str, FirstEstimate] = {}
        for entry in state.first_estimates:
            if entry.domain == self._key:
                self._first.setdefault(aliases(entry.model), entry)

    def is_settled(self, model: str) -> bool:
        return model in self._live and self._live[model].votes >= self._enough_votes

    def was_placed(self, model: str) -> bool:
        return any(self._aliases(row.model) == model for _, row, _ in self._past())

    def correction(self) -> Correction:
        errors, half_widths = [], []
        for row in self._bounded:
            entry = self._first.get(row.model)
            if entry and entry.uncorrected and self.is_settled(row.model):
                then = self._moved(entry.uncorrected, entry.landmarks)
                if then and then.high is not None:
                    errors.append((entry.date, row.model, row.score - then.score))
                    half_widths.append(then.high - then.score)
        order = sorted(range(len(errors)), key=errors.__getitem__)
        found = np.array([errors[at][-1] for at in order])
        return correction_from(found, np.array(half_widths)[order])

    def add(
        self,
        state: NightlyState,
        today: date,
        results: list[RankedTarget],
        rows: Sequence[BoardRow],
    ) -> NightlyState:
        """Notes tonight's row of each model ever placed. A second run in a day replaces them.

        A model's day one is the first night on which it is trusted.
        """
        placed = {result.target.name: result for result in results}
        steady = sorted(
            (row for row in self._bounded if row.model not in placed),
            key=lambda row: (-row.votes, row.model),
        )[:_LANDMARKS]
        landmarks = {row.model: row.score for row in steady if 4 * row.votes >= steady[0].votes}
        new = {
            model: FirstEstimate(
                model=model,
                domain=self._key,
                date=today,
                landmarks=landmarks,
                identity=digest(result.target.identity),
                estimate=result.placement.calibrated,
                uncorrected=result.placement.uncorrected if result.placement.has_say else None,
            )
            for model, result in placed.items()
            if not result.doubts and (model not in self._first or self._is_another_model(result))
        }
        # Once its answers prove broken, what the same model scored before is void.
        void = {
            model
            for model, first in self._first.items()
            if (result := placed.get(model)) and result.checked.faults
            if first.identity == digest(result.target.identity)
        }
        kept = (
            entry
            for entry in state.first_estimates
            if entry.domain != self._key or self._aliases(entry.model) not in {*new, *void}
        )
        self._first = {m: one for m, one in (self._first | new).items() if m not in void}
        followed = [
            BoardRow.model_validate(row.model_dump())
            for row in rows
            if row.model in placed or (row.model in self._first and self.is_settled(row.model))
        ]
        tonight = Snapshot(date=today, domain=self._key, landmarks=landmarks, rows=followed)
        self._snapshots = [*(one for one in self._snapshots if one.date != today), tonight]
        others = [one for one in state.snapshots if one.domain != self._key]
        return state.model_copy(
            update={
                "first_estimates": [*kept, *new.values()],
                "snapshots": others + self._snapshots,
            }
        )

    def last_estimate(self, model: str) -> BoardRow | None:
        """For a target that could not be placed tonight."""
        for snapshot, row, moved in reversed(list(self._past())):
            if self._aliases(row.model) == model and row.source != "human":
                note = f"As of {snapshot.date}: it could not be placed since."
                live = self._live.get(model)  # format 1 summed a mixed row's two kinds of vote
                votes = live.votes if live and row.source == "mixed" else row.votes
                update = {**moved.model_dump(), "model": model, "note": note, "votes": votes}
                return row.model_copy(update=update)
        return None

    def day_ones(self) -> Iterator[DayOne]:
        for model, entry in self._first.items():
            if estimate := self._moved(entry.estimate, entry.landmarks):
                live = self._live.get(model)
                yield DayOne(
                    model=model,
                    date=entry.date,
                    estimate=estimate,
                    live=live and shifted(live, 0),
                    human_votes=live.votes if live else 0,
                    settled=self.is_settled(model),
                )

    def history(self) -> dict[str, list[HistoryPoint]]:
        days: dict[str, dict[date, HistoryPoint]] = defaultdict(dict)
        for snapshot, row, moved in self._past():
            if row.trusted:
                point = HistoryPoint(**moved.model_dump(), date=snapshot.date, source=row.source)
                days[self._aliases(row.model)][snapshot.date] = point
        return {model: list(points.values()) for model, points in sorted(days.items())}

    def _is_another_model(self, result: RankedTarget) -> bool:
        """A checkpoint that was replaced before any vote on it says nothing of the live score."""
        name = result.target.name
        if self._first[name].identity in (None, digest(result.target.identity)):
            return False
        last = self.last_estimate(name)
        return last is not None and last.source == "autoeval"

    def _past(self) -> Iterator[tuple[Snapshot, BoardRow, Interval]]:
        for snapshot in self._snapshots:
            if (shift := self._shift(snapshot.landmarks)) is not None:
                yield from ((snapshot, row, shifted(row, shift)) for row in snapshot.rows)

    def _moved(self, interval: Interval, landmarks: Mapping[str, float]) -> Interval | None:
        shift = self._shift(landmarks)
        return None if shift is None else shifted(interval, shift)

    def _shift(self, landmarks: Mapping[str, float]) -> float | None:
        """None when every one of them has left the board."""
        now = {row.model: row.score for row in self._bounded}
        then = {self._aliases(model): score for model, score in landmarks.items()}
        moves = [now[model] - score for model, score in then.items() if model in now]
        return float(np.mean(moves)) if moves else None
