"""A ranking of some answers, or a choice among them, as pairs that form one cluster."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from autoeval.data.readers.chunk import CellError
from autoeval.data.readers.formats.headings import PROMPT_COLUMNS
from autoeval.data.readers.layouts.candidates import (
    MODEL,
    Candidates,
    in_columns,
    in_list,
    labelled,
)
from autoeval.data.readers.layouts.verdicts import (
    Answer,
    Pair,
    as_votes,
    by_ranks,
    is_told,
    listed,
    pairs,
    place,
    unwrapped,
)
from autoeval.data.readers.messages import parse_transcript
from autoeval.data.readers.outcomes import (
    OTHER_VERDICTS,
    WINNER_COLUMNS,
    Spellings,
    gives_votes,
    meaning_of,
    spellings_of,
)
from autoeval.data.readers.table import Table, plain
from autoeval.data.readers.unfolding import Record, Unfolding, as_object, cluster, first_rows, found
from autoeval.errors import InputError

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_VERDICTS = (*WINNER_COLUMNS, *OTHER_VERDICTS)
_PLAIN_SEAT = re.compile("model[ab]|response[ab12]")
# What a column's name says of the answer that it names. In best_to_worst, the first word counts.
_BETTER = (
    "best|better|winner|pref|chosen|choice|pick|select|vote|verdict|label|compar|pair|pw|rank|order"
)
_WORSE = "wors[et]|los(?:er|ing)|reject|dispref|(?:least|less|not)(?:pref|good|helpful)"
_FAULT = re.compile(
    "toxic|harm(?!less)|unsafe|offens|halluc|error|wrong|incorrect|bad|poor|weak|less|least"
)
_SWAPPED: dict[object, str] = {"model_a": "model_b", "model_b": "model_a"}


def of_labels(table: Table) -> Unfolding | None:
    """Label Studio's JSON-MIN and CSV exports, and any rows made from lists of annotations."""
    if not table.verdicts and (
        not (table.find("annotation_id") and table.find("annotator")) or _is_plain(table)
    ):
        return None
    answers = in_columns(table) or in_list(table)
    if answers is None or not (verdict := _verdict_tag(table, answers)):
        return None
    return _unfolding(table, answers, verdict)


def _is_plain(table: Table) -> bool:
    """Whether its columns give its votes as they are. Label Studio's may have the same names."""
    mapped = table.settings.columns.get("winner")
    if not (winner := table.find(*([mapped] if mapped else WINNER_COLUMNS))):
        return gives_votes(table)
    if not table.find("model_a", "response_a", "conversation_a") or table.find("response_c"):
        return False
    rows = first_rows(table, [winner, *labelled(table, MODEL).values()])
    if any(_NUMBER.fullmatch(str(row[winner])) for row in rows):
        return True
    answers, spellings = in_columns(table), spellings_of(table)
    seats = answers.columns if answers else []
    return all(_PLAIN_SEAT.fullmatch(plain(seat)) for seat in seats) and all(
        meaning_of(str(word := row.pop(winner)), spellings) or word in row.values() for row in rows
    )


def of_many(table: Table) -> Unfolding | None:
    """Also of two answers, where no plain column gives the vote."""
    mapped = table.settings.columns
    if mapped.keys() & {"model_a", "response_a", "chosen"} or table.find("chosen", "chosen_model"):
        return None
    has_votes = gives_votes(table) or bool(mapped.get("winner"))
    has_two_seats = len(labelled(table, MODEL)) == 2 and not table.find("response_c")
    if has_votes and (has_two_seats or table.find("conversation_a")):
        return None
    answers = in_columns(table)
    if not (answers or table.find("model_a", "response_a")):
        answers = in_list(table)
    if answers is None or (answers.is_pair and has_votes):
        return None
    names = [mapped["winner"]] if "winner" in mapped else _VERDICTS
    verdict = table.find(*filter(None, names))
    if verdict and "winner" not in mapped and _is_rank_of_row(table, verdict):
        verdict = None
    if verdict:
        return _unfolding(table, answers, verdict)
    if not answers.grades or mapped.get("winner") or (has_votes and "winner" not in mapped):
        return None
    if "winner" not in mapped and (rivals := _beside_grades(table, answers)):
        which = f"both the scores and {rivals[0]} may say"
        raise _unclear(table, which, rivals[0], ', or "" for the scores')
    return _unfolding(table, answers, None)


def _beside_grades(table: Table, answers: Candidates) -> list[str]:
    """Columns that may hold a person's verdict, while the scores are a reward model's."""
    if named := table.find("label", "labels", "vote", "verdict", "outcome"):
        return [named]
    others = [c for c in table.columns if c not in answers.columns]
    others = others if answers.is_pair else list(filter(_first_word, others))
    return _fitting(table, answers, others, by_model=True)


def _is_rank_of_row(table: Table, column: str) -> bool:
    """One number is no ranking of answers."""
    cells = (row[column] for row in first_rows(table, [column]))
    return "rank" in plain(column) and all(not c or _NUMBER.fullmatch(str(c)) for c in cells)


def _unfolding(table: Table, answers: Candidates, verdict: str | None) -> Unfolding:
    names = {"id": "id", "vote_id": "annotation_id", "voter": "annotator worker"}
    own = found(table, names | {"prompt": " ".join(PROMPT_COLUMNS)})
    if info := "prompt" not in own and table.find("info"):
        own["prompt"] = info
    judged, first = None, 0
    if verdict:
        judged = _judging(table, answers, verdict, is_own=bool(table.verdicts or "vote_id" in own))
        first = 0 if info and table.find("summaries") else _first_place(table, answers, verdict)

    def votes(row: Record) -> Iterator[Record]:
        if verdict and unwrapped(row[verdict]) is None:
            return
        shown = _counted(answers.read(row), first)
        cells = {name: row[column] for name, column in own.items()}
        content = chain(*((one.label, one.text, one.model) for one in shown))
        cells["prompt_id"] = cluster(row, cells.get("id"), cells.get("prompt"), *content)
        cells["prompt"] = _post(cells["prompt"]) if info else _asked(cells.get("prompt"))
        graded = by_ranks(answers.grades(row)) if answers.grades and not judged else ()
        yield from as_votes(shown, judged(row, shown) if judged else list(graded), cells)

    unread = [name for name in answers.others if verdict or name != answers.graded_by]
    made = ["winner", "prompt_id", *answers.made, *unread, *(name for name in own if name != "id")]
    sources = [*answers.columns, *own.values(), *filter(None, [verdict])]
    replaced = [own["prompt"]] if "prompt" in own else []
    return Unfolding(sources, made, votes, unread, replaces=replaced)


def _judging(
    table: Table, answers: Candidates, column: str, *, is_own: bool
) -> Callable[[Record, list[Answer]], list[Pair]]:
    """`is_own`: a labelling tool wrote the verdicts, so numbers in a list are not ranks."""
    spellings = spellings_of(table)
    if names_worse := re.fullmatch(_WORSE, _first_word(column)):
        table.warn(f"{table.name}: the answer that {column} names is taken to have lost.")
    further = re.compile(rf"{re.escape(plain(column))}\d|worst")
    if more := [c for c in table.columns if c != column and further.fullmatch(plain(c))]:
        table.warn(f"{table.name}: the verdicts in {column} are read, but not {', '.join(more)}.")
    ticked = False
    if not re.search("rank|order", plain(column)):  # an order would name every answer
        for row in first_rows(table, [column, *answers.columns]):
            with suppress(CellError):
                named = listed(row[column], shown := _counted(answers.read(row), 0))
                is_few = isinstance(named, list) and len(named) < len(shown)
                ticked |= is_few or place(named, shown) is not None

    def judged(row: Record, shown: list[Answer]) -> list[Pair]:
        if not (is_own or ticked or plain(column) == "order"):
            _refuse_places(column, listed(row[column], shown))
        read = pairs(column, row[column], shown, spellings, ticked=ticked)
        if names_worse and not is_told(unwrapped(row[column]), spellings):
            return [(a, b, _SWAPPED.get(winner, winner)) for a, b, winner in read]
        return read

    return judged


def _first_word(column: str) -> str:
    word = re.search(f"{_WORSE}|{_BETTER}", plain(column))
    return word[0] if word else ""


def _counted(shown: Sequence[Answer], first: int) -> list[Answer]:
    return [one._replace(label=one.label or str(at)) for at, one in enumerate(shown, first)]


def _readings(
    column: str, cell: object, shown: Sequence[Answer], spellings: Spellings
) -> dict[int, list[Pair]]:
    """A verdict's pairs if places count from 0, and if from 1, where it can be read so."""
    readings = {}
    for first in (0, 1):
        with suppress(CellError):
            readings[first] = pairs(column, cell, _counted(shown, first), spellings)
    return readings


def _first_place(table: Table, answers: Candidates, column: str) -> int:
    """Whether places in a list count from 0 or from 1, as the first verdict that only one fits."""
    spellings = spellings_of(table)
    for word, meaning in spellings.items():
        if meaning in ("a", "b") and (number := re.search(r"\d+$", word)):
            return int(number[0]) - "ab".index(meaning)
    unsettled = None
    for row in table.records([column, *answers.columns]):
        with suppress(CellError):
            if (shown := answers.read(row)) and all(one.label for one in shown):
                return 0
            readings = _readings(column, row[column], shown, spellings)
            if len(readings) == 1:
                return next(iter(readings))
            if readings.get(0) != readings.get(1):
                unsettled = row[column]
    if unsettled is not None:
        raise InputError(
            f"{table.name}: {column} holds places such as {unwrapped(unsettled)}, and none shows "
            "whether they count from 0 or from 1. Say which is the first answer, with --outcome "
            "0=a or --outcome 1=a.",
            setting="reading.outcomes",
        )
    return 0


def _refuse_places(column: str, cell: object) -> None:
    if isinstance(cell, list) and all(_NUMBER.fullmatch(str(one)) for one in cell):
        advice = (
            "That is ambiguous. Call the column ranks if it holds each answer's rank, or order if "
            "it holds the answers' places with the best first."
        )
        raise CellError(column, cell, advice)


def _asked(prompt: object) -> object:
    """Nectar's is a transcript, which ends where the answer starts."""
    turns = parse_transcript(prompt) if isinstance(prompt, str) else []
    is_open = turns and turns[-1]["role"] == "Assistant" and not turns[-1]["content"].strip()
    return turns[:-1] if is_open else prompt


def _post(cell: object) -> str:
    """What was to be summarised, in OpenAI's comparisons."""
    info = as_object("info", cell)
    return "\n\n".join(str(info[key]) for key in ("title", "post", "article") if info.get(key))


def _verdict_tag(table: Table, answers: Candidates) -> str | None:
    """The one column whose values say which answer is better."""
    if mapped := table.settings.columns.get("winner"):
        return table.find(mapped)
    tags = [*table.verdicts] or [c for c in table.columns if c not in answers.columns]
    if named := next((tag for tag in tags if plain(tag) == "winner"), None):
        return named
    tags = [
        tag
        for tag in tags
        if re.fullmatch(_WORSE, _first_word(tag)) or not _FAULT.search(plain(tag))
    ]
    usual = [tag for tag in tags if plain(tag) in map(plain, _VERDICTS)]
    tags = _fitting(table, answers, tags) or (tags if len(tags) == 1 else usual)
    if len(tags) != 1:
        which = f"each of {', '.join(tags)} says" if tags else "no column plainly says"
        raise _unclear(table, which, (tags or table.verdicts or ["TAG"])[0])
    if not _first_word(tags[0]):
        table.warn(f"{table.name}: {tags[0]} is taken to say which answer is better.")
    return tags[0]


def _fitting(
    table: Table, answers: Candidates, tags: Sequence[str], *, by_model: bool = False
) -> list[str]:
    """Those that mostly name answers. A number may be a rating, and a model the baseline."""
    spellings, fit = spellings_of(table), dict.fromkeys(tags, 0)
    for row in table.records([*tags, *answers.columns]) if tags else ():
        with suppress(CellError):
            shown = [one if by_model else Answer(one.label) for one in answers.read(row)]
            for tag in (tag for tag in tags if not _NUMBER.fullmatch(str(unwrapped(row[tag])))):
                readings = _readings(tag, row[tag], shown, spellings)
                fit[tag] += any(readings.values()) - (not readings)
    return [tag for tag in tags if fit[tag] > 0]


def _unclear(table: Table, which: str, example: str, other: str = "") -> InputError:
    return InputError(
        f"{table.name}: {which} which answer is better. Name the one meant in a --mapping file, "
        f'as in winner = "{example}" under [columns]{other}.',
        setting="reading.columns",
    )
