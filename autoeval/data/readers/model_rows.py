"""The rows of a table of scores that are about a model, without its totals and footnotes."""

import re
from collections.abc import Iterator

from autoeval.data.readers.chunk import Chunk
from autoeval.data.readers.table import CHUNK_ROWS, Table
from autoeval.errors import NoRows

_FOOTNOTE = re.compile(r"(?i)[*†‡§¹²³#](?!\*\S+\*$)|\[\d+\] |```|(?:notes?|sources?) ?:")
_TOTAL = r"(?i)^(?:(?:grand )?totals?|sum|average|avg|mean|median):?$"
_RULE = re.compile(r":?-+:?")


def model_rows(table: Table, model: str, columns: list[str]) -> Iterator[Chunk]:
    rows = 0
    for whole in table.unchecked_chunks(columns, CHUNK_ROWS):
        chunk = whole.without([whole.number(at) for at in _remarks(whole)])
        chunk.refuse_rows(chunk.broken)
        totals = chunk.text(model).str.contains(_TOTAL).fill_null(False)
        for at in totals.arg_true():
            table.warnings.append(f"{chunk.place(at)} was left out, as it sums up other rows.")
        rows += (~totals).arg_true().len()
        yield chunk.only(~totals)
    if not rows:
        raise NoRows(f"{table.name} has column names but no rows. Export it again.")


def _remarks(chunk: Chunk) -> Iterator[int]:
    """The rows that are a footnote or a comment, or the rule under a Markdown table's header."""
    for at, row in enumerate(zip(*map(chunk.values, chunk.columns), strict=True)):
        texts = [text for cell in row if cell is not None and (text := str(cell).strip())]
        is_footnote = len(texts) == 1 and _FOOTNOTE.match(texts[0])
        if is_footnote or (texts and all(map(_RULE.fullmatch, texts))):
            yield at
