"""What a person said of some answers: which is best, or their order. It becomes pairs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from autoeval.data.readers.chunk import CellError
from autoeval.data.readers.layouts.scales import number
from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.outcomes import Spellings, meaning_of
from autoeval.data.readers.unfolding import Record

ANSWER = "response|answer|output|completion|generation|summary|sample|candidate|reply|text|option"

_LABEL = re.compile(
    rf"(?:{ANSWER}|model|assistant)?([a-z]|\d+)(?:(?:is)?(?:much|slightly)?(?:better|best)|wins|winner)?"
)
_TIES = ("tiewinner", "equal", "equallygood", "same")
_SIDES = {"left": 0, "right": 1}


class Answer(NamedTuple):
    label: str  # its id, or the end of its column's name
    text: object = None
    model: object = None
    parts: Mapping[str, object] = {}  # its further columns, with {} in their names for its seat
    others: Mapping[str, object] = {}  # what else its object in a list holds


Pair = tuple[int, int, object]  # two places among the answers, and the winner; None for no vote


def by_ranks(ranks: Sequence[float | None]) -> Iterator[Pair]:
    """Each answer meets each other. The lowest rank is the best."""
    for a, b in combinations(range(len(ranks)), 2):
        one, other = ranks[a], ranks[b]
        if one is None or other is None:
            yield a, b, None
        else:
            yield a, b, "tie" if one == other else "model_a" if one < other else "model_b"


def numbers(column: str, cells: Sequence[object], *, best: str) -> list[float | None]:
    """As ranks. `best` is lowest or highest."""
    try:
        values = list(map(number, cells))
    except ValueError:
        raise CellError(column, list(cells), "Expected a number for each answer.") from None
    return values if best == "lowest" else [None if one is None else -one for one in values]


def unwrapped(cell: object) -> Any:
    """Without what Label Studio puts around the value of a Choices, Pairwise or Ranker tag."""
    value = nested_or_text(cell)
    if isinstance(value, list) and len(value) == 1:
        return unwrapped(value[0])
    if isinstance(value, dict):
        for tag in ("choices", "selected", "ranker"):
            if (inner := value.get(tag)) is not None:
                return None if (tag, inner) == ("selected", "none") else unwrapped(inner)
        value = {key: own for key, own in value.items() if own is not None}
    return None if value in ("", [], {}) or value != value else value


def listed(cell: object, answers: Sequence[Answer]) -> Any:
    """Unwrapped, and with text such as "C, A, B" as a list."""
    verdict = unwrapped(cell)
    if isinstance(verdict, str) and place(verdict, answers) is None:
        names = [name.strip() for name in re.split("[,;|]", verdict)]
        names = names if len(names) > 1 else verdict.split()
        if len(names) > 1 and all(
            place(one, answers) is not None or one.isdecimal() for one in names
        ):
            return names
    return verdict


def pairs(
    column: str,
    cell: object,
    answers: Sequence[Answer],
    spellings: Spellings,
    *,
    ticked: bool = False,
) -> list[Pair]:
    """From the name of the best answer, or from all their names with the best first.

    A list of `ticked` answers has no order, as with the checkboxes of Label Studio's Choices.
    """
    if (verdict := listed(cell, answers)) is None:
        return []
    ranks: Mapping[Any, float | None]
    if is_told(word := unwrapped(cell), spellings):
        return list(_chosen(column, word, answers, spellings))
    if isinstance(verdict, str) and re.search("[>=]", verdict) and place(verdict, answers) is None:
        ranks = {
            one: at for at, tied in enumerate(re.split(">+", verdict)) for one in tied.split("=")
        }
    elif isinstance(verdict, list | dict):
        ranks = _ranks(column, verdict)
    else:
        return list(_chosen(column, verdict, answers, spellings))
    places = {_known(column, name, answers): rank for name, rank in ranks.items()}
    if (
        isinstance(verdict, list)
        and not isinstance(verdict[0], dict)
        and (ticked or "choices" in str(cell))
    ):
        every = by_ranks([at not in places for at in range(len(answers))])
        return [pair for pair in every if pair[0] in places or pair[1] in places]
    return list(by_ranks([places.get(at) for at in range(len(answers))]))


def is_told(word: object, spellings: Spellings) -> bool:
    """Whether the user has said what it means."""
    return meaning_of(str(word), dict.fromkeys(spellings, "told")) == "told"


def _ranks(column: str, verdict: Any) -> Mapping[Any, float | None]:
    if isinstance(verdict, dict) and verdict.keys() == {"rank", "value"}:  # Argilla
        verdict = [
            {"rank": r, "value": v} for r, v in zip(verdict["rank"], verdict["value"], strict=False)
        ]
    elif isinstance(verdict, dict) and len(verdict) == 1:  # a Ranker, under its own name
        (verdict,) = verdict.values()
    if isinstance(verdict, list) and all(isinstance(one, dict) for one in verdict):
        ranks = numbers(column, [one.get("rank") for one in verdict], best="lowest")
        return dict(zip((str(one.get("value")) for one in verdict), ranks, strict=True))
    if isinstance(verdict, dict) and not any(isinstance(one, list) for one in verdict.values()):
        return dict(zip(verdict, numbers(column, [*verdict.values()], best="lowest"), strict=True))
    if not isinstance(verdict, list) or len(set(map(str, verdict))) < len(verdict):
        advice = "Expected one list of the answers, with the best first. Buckets have no order."
        raise CellError(column, verdict, advice)
    return {str(name): at for at, name in enumerate(verdict)}


def _chosen(
    column: str, word: object, answers: Sequence[Answer], spellings: Spellings
) -> Iterator[Pair]:
    meaning = meaning_of(str(word), spellings) or ("tie" if _bare(word) in _TIES else None)
    told = is_told(word, spellings)
    best = None if told else place(word, answers)
    if best is None and meaning in ("a", "b") and (told or len(answers) == 2):
        best = "ab".index(meaning)
    if best is None and meaning in ("tie", "both_bad"):
        yield from ((a, b, meaning) for a, b in combinations(range(len(answers)), 2))
    elif meaning != "no_vote":
        best = _known(column, word, answers) if best is None else best
        yield from ((at, best, "model_b") for at in range(best))
        yield from ((best, at, "model_a") for at in range(best + 1, len(answers)))


def place(word: object, answers: Sequence[Answer]) -> int | None:
    """Of the one answer that a word names: by its label, as in "Answer 2", or by its model."""
    text = str(word).strip().removesuffix(".0")
    label = found[1] if (found := _LABEL.fullmatch(_bare(text))) else None
    for names, name in (
        ([one.label for one in answers], text),
        ([str(one.model).strip().lower() for one in answers], text.lower()),
        ([one.label.lower() for one in answers], label),
    ):
        if name is not None and names.count(name) == 1:
            return names.index(name)
    if len(answers) == 2 and label in ("a", "b"):
        return "ab".index(label)
    return _SIDES.get(text.lower()) if len(answers) == 2 else None


def _known(column: str, word: object, answers: Sequence[Answer]) -> int:
    if (at := place(word, answers)) is None:
        advice = (
            f"Expected one of {', '.join(one.label for one in answers)}, a model's name, tie or "
            "both_bad. Correct it, or say what it means with --outcome VALUE=MEANING."
        )
        raise CellError(column, word, advice)
    return at


def _bare(word: object) -> str:
    return re.sub(r"[\s_()-]", "", str(word).lower())


def as_votes(answers: Sequence[Answer], judged: Sequence[Pair], shared: Record) -> Iterator[Record]:
    for a, b, winner in judged:
        yield shared | _seated(answers[a], answers[b], winner) if winner else {"has_label": False}


def _seated(first: Answer, second: Answer, winner: object) -> Record:
    cells = {"winner": winner}
    for seat, answer in (("a", first), ("b", second)):
        cells |= {f"model_{seat}": answer.model, f"response_{seat}": answer.text}
        cells |= {name.format(seat): cell for name, cell in answer.parts.items()}
    for name, cell in first.others.items():
        cells[name] = cell if cell == second.others[name] else [cell, second.others[name]]
    return cells
