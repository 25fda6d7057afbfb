"""What is doubtful in the votes that count, and what leaving those votes out would change."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from autoeval.boards.board import fit_board, rank_spread, to_votes
from autoeval.boards.clusters import numbered, prompts_of
from autoeval.data.readers.cleaning import CLEANING
from autoeval.data.readers.votes import LoadedVotes
from autoeval.errors import AutoEvalError, listed
from autoeval.rating import Integers
from autoeval.rating.bradley_terry import NO_CLUSTER
from autoeval.rating.ratings import Ratings
from autoeval.rating.voters import far_voters
from data_schemas.audit import FarVoter, FarVoters, SelfNaming, Shift, VoteAudit
from data_schemas.board import RatingSettings

_SHOWN = 3  # in a warning


@dataclass(frozen=True)
class Audit:
    """Of votes that were loaded with `with_self_naming` as their measure."""

    _battles: pl.DataFrame
    _loaded: LoadedVotes

    def of(
        self, battles: pl.DataFrame, rating: RatingSettings, *, name_voters: bool = True
    ) -> tuple[VoteAudit, list[str]]:
        """For the board of some of the votes, with its warnings. Voters are judged on all."""
        counts = {name: self._loaded.dropped[one.reason] for name, one in CLEANING.items()}
        audit = VoteAudit(
            dropped={name: votes for name, votes in counts.items() if votes},
            self_naming=_self_naming(battles, rating),
            far_voters=_far_voters(battles, self._far, rating),
        )
        warnings = []
        if unread := self._loaded.unread:
            warnings.append(
                f"The text of {unread:,} rows cannot be read. Their votes count, but were not "
                "searched for error messages. `autoeval check` lists them."
            )
        if audit.self_naming:
            warnings.append(_about_self_naming(audit.self_naming))
        if audit.far_voters:
            warnings.append(_about_voters(audit.far_voters, name_voters))
        return audit, warnings

    @cached_property
    def _far(self) -> list[FarVoter]:
        return find_far_voters(self._battles)


def find_far_voters(battles: pl.DataFrame) -> list[FarVoter]:
    """Among the votes' `person`s."""
    if "person" not in battles:
        return []
    prompts = prompts_of(battles)
    own = battles.select("model_a", "model_b", "outcome", "p_a", "count", "person", prompt=prompts)
    own = own.filter(pl.col("model_a") != pl.col("model_b"), pl.col("p_a") != 0.5)
    if own.is_empty():
        return []
    voter = numbered(own["person"], by_hash=True)
    votes = to_votes(own, RatingSettings(cluster="none"))
    if prompts is not None:
        votes = replace(votes, cluster=_codes(own["prompt"], own["count"]))
    found = far_voters(votes, voter.to_numpy())
    people = {one.voter: own["person"][voter.index_of(one.voter) or 0] for one in found}
    theirs = battles.filter(pl.col("person").is_in(list(people.values())))
    cast = dict(theirs.group_by("person").agg(pl.sum("count")).iter_rows())
    return [
        FarVoter(
            voter=people[one.voter],
            votes=cast[people[one.voter]],
            pattern=one.pattern,
            model=None if one.model is None else votes.models[one.model],
            decided=round(one.decided),
            followed=round(one.followed),
            expected=round(one.expected, 1),
        )
        for one in found
    ]


def _codes(labels: pl.Series, counts: pl.Series) -> Integers:
    """A vote that has its prompt to itself, as most do, needs no cluster."""
    hashes = labels.hash()
    order = np.sort(hashes.to_numpy())
    again = pl.Series(order[1:][order[1:] == order[:-1]])
    shared = labels.is_not_null() & (hashes.is_in(again.implode()) | (counts != 1))
    return np.where(shared.to_numpy(), (hashes.to_numpy() >> 1).astype(np.int64), NO_CLUSTER)


def _far_voters(
    battles: pl.DataFrame, found: list[FarVoter], rating: RatingSettings
) -> FarVoters | None:
    if not found:
        return None
    theirs = battles["person"].is_in([one.voter for one in found]).fill_null(False)
    present = set(battles["person"].filter(theirs))
    if not present:
        return None
    return FarVoters(
        voters=[one for one in found if one.voter in present],
        votes=battles["count"].filter(theirs).sum(),
        without=_shifts(battles, theirs, rating),
    )


def _self_naming(battles: pl.DataFrame, rating: RatingSettings) -> SelfNaming | None:
    if "names_itself_a" not in battles:
        return None
    if not (either := battles["names_itself_a"] | battles["names_itself_b"]).any():
        return None
    seats = pl.concat(
        battles.filter(f"names_itself_{seat}").select("count", model=f"model_{seat}")
        for seat in "ab"
    )
    counts = seats.group_by(pl.col("model").cast(pl.String)).sum()
    return SelfNaming(
        votes=battles["count"].filter(either).sum(),
        models=dict(counts.sort(-pl.col("count"), "model").iter_rows()),
        without=_shifts(battles, either, rating),
    )


def _shifts(battles: pl.DataFrame, left_out: pl.Series, rating: RatingSettings) -> list[Shift]:
    """Empty if the other votes give no board. Models on both keep their mean, or the anchor."""
    quick = rating.model_copy(update={"ci": "sandwich", "cluster": "none", "anchor": None})
    with suppress(AutoEvalError):
        before, after = (
            _places(fit_board(some, quick)) for some in (battles, battles.filter(~left_out))
        )
        moves = {model: after[model][0] - before[model][0] for model in before if model in after}
        if moves:
            held = moves.get(rating.anchor.model) if rating.anchor else None
            centre = sum(moves.values()) / len(moves) if held is None else held
            shifts = [
                Shift(
                    model=model,
                    points=round(moves[model] - centre, 1) + 0.0 if model in moves else None,
                    rank=rank,
                    new_rank=after[model][1] if model in moves else None,
                )
                for model, (_, rank) in before.items()
            ]
            return sorted(
                shifts, key=lambda one: -np.inf if one.points is None else -abs(one.points)
            )
    return []


def _places(ratings: Ratings) -> dict[str, tuple[float, int]]:
    """The score and rank of each model that has an estimate."""
    ranks, _, _ = rank_spread(ratings.scores, ratings.low, ratings.high)
    rated = np.flatnonzero(ratings.rated)
    return {ratings.models[at]: (float(ratings.scores[at]), int(ranks[at])) for at in rated}


def _about_self_naming(found: SelfNaming) -> str:
    models = listed([f"{model} ({votes:,})" for model, votes in found.models.items()], _SHOWN)
    are = "vote is" if found.votes == 1 else "votes are"
    return (
        f"{found.votes:,} {are} on an answer that names its own model or maker: {models}. "
        f"Such votes count. {_change(found.without)}"
    )


def _about_voters(found: FarVoters, name_voters: bool) -> str:
    def described(one: FarVoter) -> str:
        did = {
            "backs": f"backs {one.model}",
            "opposes": f"votes against {one.model}",
            "contrary": "picks the weaker model",
        }[one.pattern]
        who = repr(one.voter) if name_voters else "one"
        return (
            f"{who} {did} in {one.followed:,} of {one.decided:,} "
            f"votes without a tie, where others would in {one.expected:,.0f}"
        )

    are = "voter is" if len(found.voters) == 1 else "voters are"
    shown = "; ".join(map(described, found.voters[:_SHOWN]))
    more = "" if name_voters else " `autoeval leaderboard` names them."
    if name_voters and len(found.voters) > _SHOWN:
        more = " --json lists the others."
    return (
        f"{len(found.voters):,} {are} far from everyone else: {shown}.{more} Their "
        f"{found.votes:,} votes count. {_change(found.without)}"
    )


def _change(shifts: list[Shift]) -> str:
    def described(one: Shift) -> str:
        if one.points is None:
            return f"{one.model} would have no score"
        rank = "" if one.rank == one.new_rank else f" (rank {one.rank} to {one.new_rank})"
        return f"{one.model} would move by {one.points:+.1f} points{rank}"

    if not shifts:
        return "Without them, no scores could be compared."
    moved = sum(one.rank != one.new_rank for one in shifts)
    ranks = {0: "No rank", 1: "1 rank"}.get(moved, f"{moved:,} ranks")
    largest = [one for one in shifts if one.points != 0][:_SHOWN]
    scores = ", ".join(map(described, largest)) or "no score would move"
    return f"Without them, {scores}. {ranks} would change."
