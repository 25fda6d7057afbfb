"""Where a row holds its answers: in a column each, or in a list."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from autoeval.data.readers.chunk import CellError
from autoeval.data.readers.formats.headings import ANSWER_LISTS, TEXT_KEYS
from autoeval.data.readers.layouts.verdicts import ANSWER, Answer, numbers
from autoeval.data.readers.notation import keys_of_items
from autoeval.data.readers.table import Table, plain
from autoeval.data.readers.unfolding import (
    Record,
    as_list,
    as_object,
    first_rows,
    found,
)

MODEL = "model|modelname|generator"
_MODELS = "models model_names generation_models"
_MODEL_KEYS = ("model", "model_name", "model_id", "generator", "policy")
# What belongs to one answer: its column beside two responses, and its keys in a list's objects.
_PARTS = {
    "system_prompt_{}": "system_prompt custom_system_prompt system_message system_instruction",
    "tool_calls_{}": "tool_calls function_call",
}
_LATER_TURN = re.compile(r"response([a-h])(?:turn)?(\d+)|turn(\d+)response([a-h])")
_GRADES = {"rank": "lowest", "rating": "highest", "overall_score": "highest", "score": "highest"}


class Candidates(NamedTuple):
    """An answer in a list has no label but its id. `grades` gives ranks, if they carry any."""

    columns: list[str]
    read: Callable[[Record], list[Answer]]
    made: list[str]
    grades: Callable[[Record], list[float | None]] | None = None
    is_pair: bool = False
    others: Sequence[str] = ()  # the other fields of a list's objects, such as answers[].note
    graded_by: str = ""  # the one of those that `grades` reads


def labelled(table: Table, stems: str) -> dict[str, str]:
    """The columns such as `answer1` or `response_b` of the first stem that has several."""
    for stem in stems.split("|"):
        pattern = re.compile(rf"{stem}([a-h]|\d\d?|left|right)|(left|right){stem}")
        named = ((pattern.fullmatch(plain(column)), column) for column in table.columns)
        columns = {label[1] or label[2]: column for label, column in named if label}
        if len(columns) > 1:
            return dict(sorted(columns.items(), key=lambda one: (one[0].zfill(9), one[0])))
    return {}


def in_columns(table: Table) -> Candidates | None:
    mapped = table.settings.columns
    texts, models = labelled(table, ANSWER), labelled(table, MODEL)
    if not (labels := list(texts or models)):
        if table.find("conversation_a", "image_a") or mapped.keys() & {"model_a", "response_a"}:
            return Candidates([], lambda _: [Answer("a"), Answer("b")], [], is_pair=True)
        return None
    if len(models) == len(labels):
        models = dict(zip(labels, models.values(), strict=True))
    elif models:
        raise table.lacks("model for each answer", f"It needs one for each of {', '.join(labels)}.")

    parts = _parts_in_columns(table, labels)

    def answer(row: Record, label: str) -> Answer:
        own = {name: row.get(columns.get(label, "")) for name, columns in parts.items()}
        return Answer(label, row.get(texts.get(label, "")), row.get(models.get(label, "")), own)

    def read(row: Record) -> list[Answer]:
        shown = [answer(row, label) for label in labels]
        while len(shown) > 2 and shown[-1][1:3] == (None, None):  # a row with fewer answers
            shown.pop()
        return shown

    columns = [column for some in (texts, models, *parts.values()) for column in some.values()]
    answers = Candidates(columns, read, _made(texts, models, parts), is_pair=len(labels) == 2)
    for name, best in _GRADES.items():
        if list(graded := labelled(table, plain(name))) == labels:
            return _graded(answers, name, list(graded.values()), best)
        if listed := table.find(f"{name}s"):
            return _graded(answers, listed, [listed], best)
    return answers


def _parts_in_columns(table: Table, labels: list[str]) -> dict[str, dict[str, str]]:
    """They follow their answer to its seat. A pair's a and b are there already."""
    parts: dict[str, dict[str, str]] = {}
    if labels == ["a", "b"]:
        return parts
    # With numbers, these may well belong to the prompt.
    sides = {f"{name}_{{}}": [name] for name in ("conversation", "image") if "a" in labels}
    for name, keys in (_wanted_parts(table) | sides).items():
        spellings = {label: " ".join(f"{key}_{label}" for key in keys) for label in labels}
        parts[name] = found(table, spellings)
    for column in table.columns:
        if later := _LATER_TURN.fullmatch(plain(column)):
            label, turn = later[1] or later[4], later[2] or later[3]
            parts.setdefault(f"response_{{}}_{turn}", {})[label] = column
    return {name: columns for name, columns in parts.items() if columns}


def _wanted_parts(table: Table) -> dict[str, list[str]]:
    """A mapping's `system` stands for all answers, or turns theirs off."""
    is_mapped = "system" in table.settings.columns
    return {
        name: keys.split()
        for name, keys in _PARTS.items()
        if not (is_mapped and name.startswith("system"))
    }


def _graded(answers: Candidates, name: str, columns: Sequence[str], best: str) -> Candidates:
    """By a column for each answer, or by one with a list."""

    def grades(row: Record) -> list[float | None]:
        count, cells = len(answers.read(row)), [row[column] for column in columns]
        cells = cells[:count] if len(columns) > 1 else as_list(name, cells[0]) or [None] * count
        if len(cells) != count:
            raise CellError(name, cells, f"Expected {count}: one for each answer.")
        return numbers(name, cells, best=best)

    return answers._replace(columns=[*answers.columns, *columns], grades=grades)


def in_list(table: Table) -> Candidates | None:
    own = found(table, {"texts": ANSWER_LISTS, "models": _MODELS})
    if not (column := own.get("texts") or own.get("models")):
        return None
    if not any(
        isinstance(row[column], list) and row[column] for row in first_rows(table, [column])
    ):
        return None
    keys = keys_of_items(row[column] for row in table.records([column]))

    def first(names: Iterable[str]) -> str:
        return next((name for name in names if name in keys), "")

    text, model, grade = first(TEXT_KEYS), first(_MODEL_KEYS), first(_GRADES)
    has_text = "texts" in own and (text or not keys)
    wanted = _wanted_parts(table) if has_text else {}
    parts = {name: key for name, names in wanted.items() if (key := first(names))}
    # Scores are among the others until they are known to give the votes.
    others = {
        f"{column}[].{key}": key for key in keys if key not in ("id", text, model, *parts.values())
    }

    def items(row: Record) -> list[Record]:
        cells = as_list(column, row[column])
        return [as_object(column, one) if keys else {"": one} for one in cells]

    def answer(item: Record, name: object) -> Answer:
        cells = ({ours: item.get(key) for ours, key in some.items()} for some in (parts, others))
        return Answer(
            str("" if item.get("id") is None else item["id"]), item.get(text), name, *cells
        )

    def read(row: Record) -> list[Answer]:
        listed = items(row)
        models = [item.get(model) if model else None for item in listed]
        if "models" in own and not model:
            models = as_list(own["models"], row[own["models"]])
        if len(models) != len(listed):
            raise CellError(own["models"], models, f"Expected {len(listed)}: one for each answer.")
        return list(map(answer, listed, models))

    def grades(row: Record) -> list[float | None]:
        return numbers(grade, [one.get(grade) for one in items(row)], best=_GRADES[grade])

    made = _made(has_text, model or "models" in own, parts)
    answers = Candidates(list(own.values()), read, made, others=list(others))
    for name, best in _GRADES.items():
        if name == grade:
            return answers._replace(grades=grades, graded_by=f"{column}[].{grade}")
        if listed := table.find(f"{name}s"):
            return _graded(answers, listed, [listed], best)
    return answers


def _made(texts: object, models: object, parts: Iterable[str]) -> list[str]:
    names = ["model_{}"] * bool(models) + ["response_{}"] * bool(texts) + list(parts)
    return [name.format(seat) for name in names for seat in "ab"]
