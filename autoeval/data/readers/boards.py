"""Published leaderboards: Arena's JSON, or a table of model and score."""

import math
from pathlib import Path
from typing import Any

import polars as pl

from autoeval.data.readers.cells import read_names
from autoeval.data.readers.decoding import File, Text
from autoeval.data.readers.formats import open_table
from autoeval.data.readers.notation import parse_json
from autoeval.data.readers.sources import expand_sources
from autoeval.errors import InputError

_OVERALL = "full"
_SCORE_NAMES = ("score", "rating", "arena_score", "elo")


def read_board(source: str | Path, category: str | None = None) -> dict[str, float]:
    """Each model's published score."""
    path, *others = expand_sources([source])
    if others:
        raise InputError(f"{source} is {len(others) + 1} files, and a board is one. Name that one.")
    if (categories := _arena_categories(path)) is not None:
        return _arena_scores(path, categories, category or _OVERALL)
    if category:
        raise InputError(f"{path} is a single board, with no category {category!r}. Leave it out.")
    table, scores = open_table(path), dict[str, float]()
    model, score = table.require("model"), table.require(*_SCORE_NAMES)
    for chunk in table.chunks([model, score]):
        # Not 1,234, whose comma may mark thousands.
        decimal = chunk.text(score).str.replace(
            r"^(\d+),(\d{1,2}|\d{4,})$|^(\d{4}),(\d+)$", "$1$3.$2$4"
        )
        values = decimal.cast(pl.Float64, strict=False)
        advice = "Give a number such as 1234.5, or remove the row."
        chunk.refuse(~values.is_finite().fill_null(False), score, advice)
        for at, (name, value) in enumerate(zip(read_names(chunk, model), values, strict=True)):
            if scores.setdefault(name, value) != value:
                raise InputError(f"{chunk.place(at)}: {name} has two scores. Keep one of them.")
    return scores


def _arena_categories(path: Path) -> dict[str, dict[str, Any]] | None:
    """None for a file that is not one JSON object of objects."""
    if not path.name.lower().endswith((".json", ".json.gz")):
        return None
    text = Text(File(path)).read()
    try:
        content = parse_json(text)
    except ValueError:
        return None
    if isinstance(content, dict) and content and all(isinstance(v, dict) for v in content.values()):
        one_board = all("rating" in entry for entry in content.values())
        return {_OVERALL: content} if one_board else content
    return None


def _arena_scores(
    path: Path, categories: dict[str, dict[str, Any]], category: str
) -> dict[str, float]:
    if category not in categories:
        raise InputError(
            f"{path} has no category {category!r}. Choose one with --board-category: "
            f"{', '.join(categories)}."
        )
    scores = {}
    for model, entry in categories[category].items():
        rating = entry.get("rating") if isinstance(entry, dict) else None
        if not isinstance(rating, int | float) or not math.isfinite(rating):
            raise InputError(
                f"{path}: {model} has no number as its `rating` in {category}. Mend it."
            )
        scores[model] = float(rating)
    return scores
