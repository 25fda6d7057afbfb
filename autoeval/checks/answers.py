"""From the faults of single answers to doubts about a target's score."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtrc

from autoeval.checks.faults import KINDS, tolerance
from autoeval.checks.pictures import picture_flags
from autoeval.checks.text import Flags, text_flags
from autoeval.data.battles import has_text
from autoeval.data.conversations import context_key, from_series, text_of
from autoeval.data.images import images_in
from autoeval.data.readers.returned import ID_PREFIX
from autoeval.data.spool import response_lengths
from autoeval.rating import Mask
from data_schemas.doubts import Control, Doubt, Fault
from data_schemas.messages import Conversation

MOST_TEXTS, _MOST_PICTURES = 500, 200  # prompts; a random part tells as much as all
FEWEST_CHECKED = 4  # prompts
_SURE, _SUSPECT = 0.005, 0.1  # the chance of so large an excess, for each fault
_USUAL = 0.5  # a rule that flags more of the opponents does not suit this arena
# Wordy models show a fault's faint signs too, so it takes this share, a sure one counting twice.
_FAINT = 0.07
_IN_ALL = 0.15  # the tolerance for all faults together
_EXAMPLES = 2


class Checked(NamedTuple):
    doubts: list[Doubt]
    unchecked: list[Fault]  # those that could not have been seen
    faults: dict[str, Fault]  # by context key, of the answers behind the doubts
    suspected: tuple[Fault, ...] = ()  # over their tolerance, but among too few prompts to tell
    flagged: frozenset[str] = frozenset()  # context keys of answers with any fault, however rare


def check_answers(battles: pl.DataFrame, controls: Sequence[Control] = ()) -> Checked:
    """Sets the answers in seat A, one by one, against those in seat B to the same prompts."""
    if not has_text(battles) or battles["prompt_key"].n_unique() < FEWEST_CHECKED:
        return Checked([], list(KINDS), {})
    answers, flags, usual = _flagged(battles)
    telling = {fault: np.atleast_2d(mask).mean(axis=1) <= _USUAL for fault, mask in usual.items()}
    unchecked = [fault for fault in usual if not telling[fault].any()]
    if "off_topic" not in flags:
        unchecked.append("off_topic")
    signs = _first_faults(flags, telling), _first_faults(usual, telling)
    ours, theirs = ({fault: rows[-1] for fault, rows in side.items()} for side in signs)

    def is_excessive(fault: Fault, level: float) -> bool:
        own, other = (side[fault] for side in signs)
        most, sure = tolerance(fault, controls), own[0].mean() - other[0].mean()
        with_faint = exceeds(own[-1], other[-1], max(most, _FAINT - sure), level)
        return with_faint or exceeds(own[0], other[0], most, level)

    doubted = [fault for fault in ours if is_excessive(fault, _SURE)]
    doubted = doubted or _together(ours, theirs)
    doubts, faults = [], dict[str, Fault]()
    for fault in sorted(doubted, key=lambda fault: -ours[fault].sum()):
        surest_first = np.argsort(-signs[0][fault].sum(axis=0), kind="stable")[: ours[fault].sum()]
        keys = [context_key(answers[at][:-1]) for at in surest_first]
        faults |= dict.fromkeys(keys, fault)
        doubts.append(_doubt(fault, keys, theirs[fault], controls))
    suspected = () if doubts else tuple(f for f in ours if is_excessive(f, _SUSPECT))
    faulty = compress(answers, _any_of(ours)) if ours else ()
    flagged = frozenset(context_key(answer[:-1]) for answer in faulty)
    return Checked(doubts, unchecked, faults, suspected, flagged)


def _flagged(battles: pl.DataFrame) -> tuple[list[Conversation], Flags, Flags]:
    """One answer to each of some prompts, with its flags and those of its opponent's."""
    # Keys are hashes, so this order is a shuffle that does not depend on that of the rows.
    battles = battles.sort("prompt_key", "key_b", "key_a")
    battles = battles.unique(["prompt_key", "key_b"], keep="first", maintain_order=True)
    nth = pl.int_range(pl.len()).over("prompt_key")
    first = battles.filter(nth == 0).head(MOST_TEXTS)
    ours, theirs = (from_series(first[f"conversation_{seat}"]) for seat in "ab")
    drawn = [(a, b) for a, b in zip(ours, theirs, strict=True) if _draws(a) and _draws(b)]
    if drawn := drawn[:_MOST_PICTURES]:
        flags, usual = (
            picture_flags([images_in(turns[-1:])[0] for turns in side])
            for side in zip(*drawn, strict=True)
        )
        return [answer for answer, _ in drawn], flags, usual

    second = battles.filter(nth == 1, pl.col("prompt_key").is_in(first["prompt_key"].implode()))
    others = dict(zip(second["prompt_key"], from_series(second["conversation_b"]), strict=True))
    flags, usual = text_flags(
        [text_of(turns[-2]) for turns in theirs],
        [text_of(turns[-1]) for turns in ours],
        [text_of(turns[-1]) for turns in theirs],
        [text_of(others.get(k, own)[-1]) for k, own in zip(first["prompt_key"], ours, strict=True)],
    )
    if "strange_tokens" in first.columns:
        flags["reasoning"] = flags["reasoning"] | first["strange_tokens"].to_numpy()
    # A model that does not think writes the label of reasoning only now and then.
    if "unmarked" in first.columns and 2 * first["unmarked"].sum() > first.height:
        flags["reasoning"] = flags["reasoning"] | first["unmarked"].to_numpy()
    if "truncated" in first.columns:
        # An opponent about as short may have had the same limit, which nothing records.
        own, other = (response_lengths(first[f"conversation_{seat}"]) for seat in "ab")
        flags["cut_off"] = flags["cut_off"] | (first["truncated"] & (other > 2 * own)).to_numpy()
    return ours, flags, usual


def _draws(conversation: Conversation) -> bool:
    return bool(images_in(conversation[-1:]))


def _first_faults(flags: Flags, telling: dict[Fault, Mask]) -> Flags:
    """One cause shows in several ways, so an answer counts for its first fault alone.

    Of its signs, only the `telling` ones stay, and each then holds the surer ones too.
    """
    found: Flags = {}
    for fault, mask in flags.items():
        if telling[fault].any():
            rows = np.logical_or.accumulate(np.atleast_2d(mask)[telling[fault]])
            found[fault] = rows & ~_any_of(found) if found else rows
    return found


def _together(ours: Flags, theirs: Flags) -> list[Fault]:
    """The commonest of several faults that are each rare, and too many in all."""
    rare: list[Fault] = [f for f in ours if f != "second_answer"]  # which is often a mere summary
    ours, theirs = ({fault: side[fault] for fault in rare} for side in (ours, theirs))
    if not (rare and exceeds(_any_of(ours), _any_of(theirs), _IN_ALL, _SURE)):
        return []
    excess = {fault: int(ours[fault].sum() - theirs[fault].sum()) for fault in rare}
    return [fault for fault in rare if 2 * excess[fault] >= max(excess.values())]


def _any_of(flags: Flags) -> Mask:
    return np.asarray(np.vstack(list(flags.values())).any(axis=0))


def exceeds(ours: Mask, theirs: Mask, tolerated: float, level: float) -> bool:
    """By that share or more, and beyond chance in a sign test, unless all have the fault."""
    more, fewer = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
    chance = float(bdtrc(more - 1, more + fewer, 0.5))
    return more - fewer >= tolerated * len(ours) and (chance < level or more == len(ours))


def _doubt(fault: Fault, keys: list[str], usual: Mask, controls: Sequence[Control]) -> Doubt:
    kind, examples = KINDS[fault], [ID_PREFIX + key for key in keys[:_EXAMPLES]]
    fooled = any(one.fault == kind.control and one.falls_for for one in controls)
    return Doubt(
        kind=fault,
        message=(
            f"{len(keys)} of the {len(usual)} answers checked {kind.symptom}, against "
            f"{usual.sum()} of the opponents'{', and this judge falls for that' * fooled}. "
            f"{kind.advice} See the answers to {' and '.join(examples)}."
        ),
        examples=examples,
    )
