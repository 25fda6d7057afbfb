"""What can be told of a program without running it. Saved heads depend on every detail here."""

import keyword
from collections.abc import Sequence

import numpy as np
import polars as pl
import regex
from numpy.typing import NDArray

from autoeval.judges.light.blocks import Block
from autoeval.judges.light.code.programs import find_program, last_exchange
from autoeval.judges.light.code.syntax import check_syntax
from autoeval.judges.light.text_features import LONGEST_TEXT, threads
from data_schemas.messages import Conversation

UNKNOWN = 0.5  # of a signal that is 1 for yes and 0 for no

_SD = 0.15
_PIECE = 1000  # conversations

_QUOTED = regex.compile(r"""([`'"])(?<!\w\w.)(.{0,200}?)\1""")
_WORD = regex.compile(r"\w+")
_BINDING = regex.compile(r"(?:for(?<!\w...)|lambda(?<!\w.{6})|as(?<!\w..))\b(.{0,40}?)(?:\bin\b|:)")
_READ = ["prompt", "code", "unquoted", "bound", "quoted", "used", "strings", "given"]
_PLACEHOLDER = (
    r"(?m)\b(?:TODO|FIXME|NotImplemented(?:Error)?)\b|(?i:(?:your|rest of(?: the)?) code)"
    r"|\.\.\.[ \t]*$|['\"]<\w+>"
)


class StaticSignals(Block):
    """Whether the last response's code parses, and how closely it follows the prompt."""

    signals = ("parses", "has a placeholder", "uses all that the prompt quotes")

    def __call__(self, conversations: Sequence[Conversation]) -> NDArray[np.float32]:
        halves = []
        # Python reads the next piece while polars and the parser's process work on the last.
        with threads() as aside:
            for start in range(0, len(conversations), _PIECE):
                exchanges = list(map(last_exchange, conversations[start : start + _PIECE]))
                programs = [find_program(*exchange) for exchange in exchanges]
                syntax = aside.submit(check_syntax, programs)
                read = [
                    _read(prompt[:LONGEST_TEXT], program.code[:LONGEST_TEXT])
                    for (prompt, _), program in zip(exchanges, programs, strict=True)
                ]
                halves.append((syntax, aside.submit(_features(read).collect)))
        parses = [one.parses for syntax, _ in halves for one in syntax.result()]
        rows = pl.concat(features.result() for _, features in halves).to_numpy()
        known = [UNKNOWN if one is None else one for one in parses]
        return np.column_stack([known, rows]).astype(np.float32)

    def prior_sd(self, width: int) -> NDArray[np.float64]:
        return np.full(width, _SD)


def _features(rows: list[tuple[str | int, ...]]) -> pl.LazyFrame:
    """Python reads the quotes and bindings, whose patterns look behind. Polars does the rest."""
    read = pl.DataFrame(rows, _READ, orient="row").lazy()
    prompt, code, unquoted = pl.col("prompt"), pl.col("code"), pl.col("unquoted")
    words = read.with_columns(
        asked=_distinct(prompt, r"\w+"),
        named=_distinct(code, r"\w+"),
        bound=_distinct(pl.col("bound"), r"\w+"),
        # Not an attribute, a call or what is assigned to.
        free=_distinct(unquoted, r"\.?\w+(?: ?[(=])?").list.filter(
            pl.element().str.contains(r"^[\w--\d]\w*$") & ~pl.element().is_in(keyword.kwlist)
        ),
        once=unquoted.str.extract_all(r"\w+").list.filter(pl.element().is_unique()),
    )
    asked, named, bound = pl.col("asked"), pl.col("named"), pl.col("bound")
    sets = words.with_columns(
        asked_numbers=_numbers(asked),
        numbers=_numbers(named),
        free=pl.col("free").list.set_difference(bound),
        topics=_stems(asked),
        stems=_stems(named),
        called=_stems(_distinct(code, r"\w+ ?\(")),
    )
    features = [
        code.str.contains(_PLACEHOLDER),
        # Whether the code takes up the names and values that the prompt puts in quotes.
        pl.col("used") == pl.col("quoted"),
        *_coverage(pl.col("used"), pl.col("quoted")),
        # Whether its strings and numbers are the prompt's, or made up.
        *_coverage(pl.col("given"), pl.col("strings")),
        *_among("asked_numbers", "numbers"),
        *_among("numbers", "asked_numbers"),
        # Whether the variables that it reads are the prompt's, and whether it uses those it binds.
        *_among("free", "asked"),
        _shared("bound", "once").log1p(),
        # Whether its names, and those it calls above all, start like words of the prompt.
        _among("topics", "stems")[0],
        *_among("stems", "topics"),
        *_among("called", "topics"),
        _shared("stems", "topics").log1p(),
        _shared("called", "topics").log1p(),
    ]
    columns = (one.cast(pl.Float64).alias(str(at)) for at, one in enumerate(features))
    return sets.select(columns)


def _read(prompt: str, code: str) -> tuple[str | int, ...]:
    """The cells of _READ: four texts, then counts of what each side quotes and the other has."""
    pieces, text = _QUOTED.split(code), _squeezed(prompt)
    strings, unquoted = set(map(_squeezed, pieces[2::3])), '""'.join(pieces[::3])
    given = sum(string in text for string in strings if string)
    bound, used = " ".join(_BINDING.findall(unquoted)), 0
    if quoted := set(map(_squeezed, _QUOTED.split(prompt)[2::3])) - {""}:
        words, text = set(_WORD.findall(code.lower())), _squeezed(code)
        used = sum(item in (words if _WORD.fullmatch(item) else text) for item in quoted)
    return prompt, code, unquoted, bound, len(quoted), used, len(strings), given


def _distinct(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.extract_all(pattern).list.unique()


def _numbers(words: pl.Expr) -> pl.Expr:
    return _distinct(" " + words.list.join(" "), r" \d+")


def _stems(words: pl.Expr) -> pl.Expr:
    """The first letters of each word, or of each part of a name in camel case."""
    parts = words.list.join(" ").str.extract_all(r"\p{Lu}?\p{Ll}{2,}|\p{Lu}{2,}")
    return parts.list.eval(pl.element().str.to_lowercase().str.head(3)).list.unique()


def _shared(items: str, others: str) -> pl.Expr:
    return pl.col(items).list.set_intersection(others).list.len()


def _among(items: str, others: str) -> list[pl.Expr]:
    return _coverage(_shared(items, others), pl.col(items).list.len())


def _coverage(found: pl.Expr, total: pl.Expr) -> list[pl.Expr]:
    """The share that was found, and how many were not."""
    return [pl.when(total > 0).then(found / total).otherwise(UNKNOWN), (total - found).log1p()]


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())
