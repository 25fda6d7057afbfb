"""The judge's preference within each category and language of the prompts."""

from collections.abc import Iterator, Sequence
from typing import Literal

import chardet
import polars as pl

from autoeval.data.battles import exchange_texts
from autoeval.data.readers.tags import CATEGORY, LANGUAGE, LONG_QUERY
from autoeval.method.domains import LANGUAGES
from autoeval.method.head_to_head import in_points, win_rate
from autoeval.runtime.spend import estimated_tokens
from data_schemas.comparison import Slice

_FEWEST_PROMPTS, _MOST_SLICES = 10, 20  # in each; of each kind
_READ = 400  # characters of a text, for its language


def slices(pairs: pl.DataFrame, labels: Sequence[pl.DataFrame]) -> Iterator[Slice]:
    """Each prompt takes the first label that those tables give its `prompt_key`.

    Without any, its text says whether it is about code or long, and what its language is.
    """
    pairs = pairs.drop_nulls("vote")
    ours, theirs = (exchange_texts(pairs[f"conversation_{seat}"]) for seat in "ab")
    categories, languages = (_labelled(pairs, labels, tag) for tag in (CATEGORY, LANGUAGE))
    if not categories.count():
        texts = zip(ours["prompt"], ours["response"], theirs["response"], strict=True)
        categories = pl.Series([_categories(*three) for three in texts], dtype=pl.String)
    if not languages.count():
        languages = pl.Series(map(_language, *theirs), dtype=pl.String)
    languages = languages.str.to_lowercase().replace(LANGUAGES)
    yield from _by("category", pairs, categories)
    yield from _by("language", pairs, languages)


def _labelled(pairs: pl.DataFrame, labels: Sequence[pl.DataFrame], tag: str) -> pl.Series:
    known = [one.select("prompt_key", tag).sort(tag) for one in labels if tag in one.columns]
    if not known:
        return pl.Series(dtype=pl.String)
    first = pl.concat(known).filter(pl.col(tag) != "").unique("prompt_key", keep="first")
    return pairs.select("prompt_key").join(first, "prompt_key", "left", maintain_order="left")[tag]


def _categories(prompt: str, *answers: str) -> str:
    code = "with code" if any("```" in text for text in (prompt, *answers)) else "without code"
    return f"{code}\nlong_queries" if estimated_tokens(prompt) > LONG_QUERY else code


def _language(prompt: str, answer: str) -> str | None:
    """Many a prompt is too short to tell by itself."""
    return chardet.detect(f"{prompt[:_READ]} {answer[:_READ]}".encode())["language"]


def _by(by: Literal["category", "language"], pairs: pl.DataFrame, names: pl.Series) -> list[Slice]:
    """Largest first. Names that differ only in case are one."""
    table = pairs.select(
        "vote", "key_a", "key_b", name=names.str.normalize("NFKC").str.split("\n")
    ).explode("name")
    found = []
    for _, own in table.drop_nulls("name").group_by(pl.col("name").str.to_lowercase().alias("low")):
        if own.height >= _FEWEST_PROMPTS:
            gap, low, high = in_points(rate := win_rate(own), own.height)
            name, size = min(own["name"].mode()), own.height
            found.append(
                Slice(by=by, name=name, prompts=size, win_rate=rate, gap=gap, low=low, high=high)
            )
    return sorted(found, key=lambda one: (-one.prompts, one.name))[:_MOST_SLICES]
