"""Telling a row of column names from a title, and a row of JSON from what wraps the rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from autoeval.data.readers.notation import keys_of_items
from autoeval.data.readers.table import plain
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

MOST_TITLE_ROWS = 30

MODEL_NAMES = ("model", "model_name", "model_id")
PROMPT_COLUMNS = ("prompt", "question", "instruction", "input", "query", "context", "messages")
ANSWER_LISTS = "answers completions responses candidates outputs generations summaries items"
TEXT_KEYS = ("answer", "response", "text", "content", "output", "completion", "body", "html")

Line = tuple[int, Sequence[object]]  # its number, and its cells
Fits = Callable[[list[str]], object]  # whether a table with these columns is the one wanted

_KNOWN = (
    "model_a model_b model_0 model_1 model_a_name model_b_name winner choice chosen rejected "
    "chosen_model rejected_model prompt caption response response_a response_b conversation "
    "conversation_a conversation_b messages instruction output generator model model_id "
    "prompt_id question_id uid choices score rating arena_score elo released family "
    "organization organisation maker arena_elo arena_elo_rating elo_rating model_name "
    "conversations states tstamp response1 response2 overall_preference output_1 output_2 "
    "generator_1 generator_2 preference custom_id annotations annotation_id annotator snapshot "
    "user_id"
)


def heading(name: str) -> str:
    """`plain`, and without a remark in brackets or the signs that web pages put around a name."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", plain(name[:200]))


def count_headings(names: Iterable[object], settings: ReadSettings) -> int:
    """How many of them are columns that a reader looks for."""
    fields = [field for field in settings.columns.values() if field]
    known = map(plain, [*_KNOWN.split(), *fields, *(field.split(".")[0] for field in fields)])
    return len({plain(name) for name in names if isinstance(name, str)}.intersection(known))


def lists_its_answers(row: Mapping[str, object]) -> bool:
    """Whether an object is a prompt with its answers, and so no wrapping of rows."""

    def has_prompt(names: Iterable[str]) -> bool:
        return any(plain(name) in (*PROMPT_COLUMNS, "info") for name in names)

    keys = keys_of_items(cell for name, cell in row.items() if plain(name) in ANSWER_LISTS.split())
    return has_prompt(row) and not has_prompt(keys) and any(key in keys for key in TEXT_KEYS)


def find_header(rows: Sequence[Sequence[object]], settings: ReadSettings) -> int | None:
    """The place of the row with most known names. None is looked at after a sure header."""
    best, most = None, 1
    for place, cells in enumerate(rows):
        is_sure = any(plain(str(cell)) in ("prompt", "winner") for cell in cells)
        if (known := count_headings(cells, settings)) > most or (is_sure and best is None):
            best, most = place, known
        if is_sure:
            break
    return best


def names_model(names: Iterable[object], settings: ReadSettings) -> bool:
    known = {*map(heading, (*MODEL_NAMES, settings.columns.get("model") or "model"))} - {""}
    return any(isinstance(name, str) and heading(name) in known for name in names)


def find_model_header(rows: Sequence[Sequence[object]], settings: ReadSettings) -> int | None:
    """For a table with one known name, mostly `model`: the fullest row with it."""
    if rows and count_headings(rows[0], settings) and not names_model(rows[0], settings):
        return None
    places = [place for place, cells in enumerate(rows) if names_model(cells, settings)]
    if not places and rows and sum(map(bool, rows[0])) == 1:  # a title
        places = [place for place, cells in enumerate(rows) if count_headings(cells, settings)]
    return max(places, key=lambda place: sum(map(bool, rows[place])), default=None)


def header_place(rows: Sequence[Sequence[object]], settings: ReadSettings) -> int:
    """Without known names, it is the first row."""
    place = find_header(rows, settings)
    return (find_model_header(rows, settings) if place is None else place) or 0


def without_headers(name: str, columns: Sequence[str], lines: Iterable[Line]) -> Iterator[Line]:
    """Files that were joined repeat their header."""

    def bare(cell: object) -> str:
        return str(cell or "")[:200].strip('\ufeff" ').lower()

    header = [name for name in map(bare, columns) if name]
    for number, cells in lines:
        if bare(cells[-1]) in header or not cells[-1]:
            names = [name for name in map(bare, cells) if name]
            if names == header:
                continue
            if sorted(names) == sorted(header):
                raise InputError(
                    f"{name}, line {number} is the header in another order, so the rows after it "
                    "would be misread. Keep the two parts in separate files."
                )
        yield number, cells
