"""Rows of a chosen and a rejected answer, as preference data sets and RewardBench hold them."""

from collections.abc import Iterator, Sequence
from itertools import product

from autoeval.data.conversations import message
from autoeval.data.readers.chunk import CellError, Chunk, as_text
from autoeval.data.readers.formats.headings import PROMPT_COLUMNS
from autoeval.data.readers.layouts.layout import Layout, Sides, TextColumns, having
from autoeval.data.readers.messages import (
    answered,
    is_reply,
    listed_texts,
    parse_context,
    parse_conversation,
    parse_list,
    parse_messages,
    parse_prompt,
    parse_transcript,
    unpacked,
)
from autoeval.data.readers.notation import nested_or_text
from autoeval.data.readers.outcomes import is_preferences
from autoeval.data.readers.table import Table
from autoeval.data.readers.unfolding import Record, Unfolding, cluster, found
from data_schemas.messages import Conversation

_ROWS_SEEN = 1000


def fits(table: Table) -> bool:
    return is_preferences(table) and bool(table.find("chosen"))


def text_columns(table: Table) -> TextColumns:
    return TextColumns(preference_columns(table), _chosen_and_rejected)


def _chosen_and_rejected(chunk: Chunk, columns: tuple[str, ...]) -> list[Sides]:
    def read(*cells: object) -> Sides:
        chosen, rejected = read_sides(columns, cells)
        if len(chosen) + len(rejected) > 2:
            advice = "The first rows have one answer a side. Give every row a list, or none."
            raise CellError("the number of answers", len(chosen) + len(rejected), advice)
        return chosen[0], rejected[0]

    return chunk.convert(read, *columns)


def named(chosen: str, rejected: str) -> Layout:
    """Under other names. In ms-swift, the chosen answer is the response, or the last message."""

    def fits(table: Table) -> bool:
        return having(f"{chosen} {rejected}")(table) and not table.find("chosen", "rejected")

    return Layout("chosen and rejected", fits, columns={"chosen": chosen, "rejected": rejected})


def pairs_in_lists(table: Table) -> Unfolding | None:
    """Where a side is a list of answers, each chosen one meets each rejected one."""
    names = [f"{side}{end}" for end in ("", "_model") for side in ("chosen", "rejected")]
    own = found(table, {name: name for name in names}) if is_preferences(table) else {}
    start = next(table.unchecked_chunks(list(own.values()), _ROWS_SEEN), None) if own else None
    listed = [column for column in own.values() if start and _holds_lists(start.values(column))]
    if not listed:
        return None
    about = found(table, {"id": "id", "prompt": " ".join(PROMPT_COLUMNS)})

    def answers(row: Record, side: str) -> list[Record]:
        cells = {name: row[own[name]] for name in (side, f"{side}_model") if name in own}
        lists = {n: nested_or_text(cell) for n, cell in cells.items() if own[n] in listed}
        lists = {name: items for name, items in lists.items() if _is_several(items)}
        if len(set(map(len, lists.values()))) > 1:
            raise CellError(
                f"{side}_model", cells[f"{side}_model"], "Expected one for each answer."
            )
        each = zip(*lists.values(), strict=True) if lists else [()]
        return [cells | dict(zip(lists, items, strict=True)) for items in each]

    def votes(row: Record) -> Iterator[Record]:
        name = row.get(about.get("id", ""))
        shared = {
            "prompt_id": cluster(row, name, *(row[c] for c in (*own.values(), *about.values())))
        }
        both = product(answers(row, "chosen"), answers(row, "rejected"))
        return (shared | chosen | rejected for chosen, rejected in both)

    return Unfolding([*own.values(), *about.values()], [*own, "prompt_id"], votes)


def _holds_lists(cells: list[object]) -> bool:
    """A list in text may be one answer, unless every row has one."""
    spelled = (listed_texts(cell) for cell in cells if cell is not None)
    return any(map(_is_several, cells)) or (any(cells) and all(spelled))


def _is_several(cell: object) -> bool:
    """And not the messages of one answer."""
    return isinstance(cell, list) and bool(cell) and not isinstance(cell[0], dict)


def preference_columns(table: Table) -> tuple[str, ...]:
    """Without a column for the prompt, each side is a whole conversation."""
    prompt = table.find("conversations", *PROMPT_COLUMNS, "conversation")  # ShareGPT's comes first
    more = table.find("input") if prompt == table.find("instruction") else None  # as in Alpaca
    return table.require("chosen"), table.require("rejected"), *filter(None, [prompt, more])


def read_sides(
    columns: Sequence[str], cells: Sequence[object], *, listed: bool = False
) -> tuple[list[Conversation], list[Conversation]]:
    """The chosen answers and the rejected ones, each with its context."""
    chosen, rejected, *prompt = map(unpacked, columns, cells)
    context: Conversation = ()
    if prompt and isinstance(prompt[0], list):
        context = parse_context(columns[2], prompt[0])
    elif prompt:
        texts = parse_prompt(columns[2], prompt[0]), *map(as_text, columns[3:], prompt[1:])
        context = (message("user", "\n\n".join(filter(None, texts))),)
    right = _answers(columns[0], chosen, context, listed)
    if context and context[-1] == right[0][-1]:  # the messages go on to the chosen answer
        context = context[:-1]
        right = _answers(columns[0], chosen, context, listed)
    return right, _answers(columns[1], rejected, context, listed)


def _answers(column: str, cell: object, context: Conversation, listed: bool) -> list[Conversation]:
    items = parse_list(column, cell) if listed or isinstance(cell, list) else [cell]
    if not items:
        raise CellError(column, cell, "It has no answer. Add one, or remove the row.")
    if isinstance(cell, list) and isinstance(items[0], dict):  # the messages of one answer
        items = [items]
    return [_answer(column, item, context) for item in items]


def _answer(column: str, cell: object, context: Conversation) -> Conversation:
    if isinstance(cell, list):  # the reply, as in TRL, or else the whole conversation
        goes_on = context and is_reply(cell) and context[-1] not in parse_messages(column, cell)
        return answered(context, column, cell) if goes_on else parse_conversation(column, cell)
    if context:
        return answered(context, column, cell if is_reply(cell) else as_text(column, cell))
    if not (isinstance(cell, str) and (turns := parse_transcript(cell))):
        advice = "Add a column `prompt`, or give the whole conversation as a list of messages."
        raise CellError(column, cell, advice)
    return parse_conversation(column, turns)
