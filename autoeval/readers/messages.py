"""Cells that hold messages, as conversations."""

from typing import Any

from autoeval.readers.chunk import CellError, as_text
from autoeval.readers.formats import parse_json
from data_schemas.messages import Conversation, Message, Part, Role

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


def parse_list(column: str, cell: object) -> list[Any]:
    """A list, or the JSON text of one, which is how a CSV cell holds it."""
    items = cell
    if isinstance(cell, str):
        try:
            items = parse_json(cell)
        except ValueError:
            raise CellError(
                column,
                cell,
                "Expected a list in JSON. pandas writes Python's own notation to CSV, which is "
                "not read: use the original Parquet file, or export JSON Lines.",
            ) from None
    if not isinstance(items, list):
        raise CellError(column, cell, "Expected a list, with one item a message or turn.")
    return items


def parse_prompt(column: str, cell: object) -> str:
    prompt = as_text(column, cell)
    if not prompt:
        raise CellError(column, None, "Give the prompt, or remove the row.")
    return prompt


def parse_context(column: str, cell: object) -> Conversation:
    """A list of messages, at least one of them the user's."""
    messages = tuple(_message(column, item) for item in parse_list(column, cell))
    if not any(message.role == "user" for message in messages):
        raise CellError(column, cell, "It has no user message. Add the prompt, or remove the row.")
    return messages


def parse_conversation(column: str, cell: object) -> Conversation:
    """A list of messages that ends with a response."""
    conversation = parse_context(column, cell)
    if conversation[-1].role != "assistant":
        raise CellError(
            column,
            cell,
            f"It ends with a {conversation[-1].role} message. End it with the response.",
        )
    return conversation


def parse_content(column: str, content: object) -> tuple[Part, ...]:
    """Text, or a list of parts. No content at all is the empty text."""
    parts = content if isinstance(content, list) else [content]
    return tuple(_part(column, part) for part in parts or [""])


def _message(column: str, item: object) -> Message:
    if not isinstance(item, dict) or "role" not in item or "content" not in item:
        raise CellError(f"a message of {column}", item, "Expected the keys role and content.")
    role = _ROLES.get(str(item["role"]).lower())
    if role is None:
        raise CellError(f"a role in {column}", item["role"], "Expected system, user or assistant.")
    return Message(role, parse_content(column, item["content"]))


def _part(column: str, part: object) -> Part:
    if not isinstance(part, dict):
        return Part("text", as_text(column, part) or "")
    kind = part.get("type", "text")
    if kind == "text" and "text" in part:
        return Part("text", as_text(column, part["text"]) or "")
    if kind in ("image", "image_url"):
        image = part.get(kind)
        image = image.get("url") if isinstance(image, dict) else image
        if isinstance(image, str) and image:
            return Part("image", image)
    raise CellError(
        f"a part of {column}",
        part,
        'Expected {"type": "text", "text": ...} or {"type": "image", "image": ...}.',
    )
