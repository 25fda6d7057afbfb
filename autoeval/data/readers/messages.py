"""Cells that hold messages, as conversations."""

import re
from pathlib import PurePath
from typing import Any

from autoeval.data.conversations import without_lone_surrogates
from autoeval.data.readers.attachments import unread_images
from autoeval.data.readers.chunk import CellError, as_text
from autoeval.data.readers.notation import parse_nested
from data_schemas.messages import Conversation, Message, Part, Role

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}
_REASONING = ("thinking", "redacted_thinking", "reasoning")  # types of a part
_MESSAGES = re.compile(r"""(?s)\[\s*\{(?=.*?["'](?:role|from)["']\s*:).*\}\s*\]""")


def is_messages(cell: object) -> bool:
    if isinstance(cell, list):
        return bool(cell) and isinstance(cell[0], dict)
    return isinstance(cell, str) and bool(_MESSAGES.fullmatch(cell))


def unpacked(column: str, cell: object) -> object:
    """For columns of text or messages: a CSV cell holds messages as text, which is not the text."""
    return parse_list(column, cell) if is_messages(cell) else cell


def parse_list(column: str, cell: object) -> list[Any]:
    """A list, or the text of one, which is how a CSV cell holds it."""
    items = cell
    if isinstance(cell, str):
        try:
            items = parse_nested(as_text(column, cell) or "")
        except ValueError as error:
            advice = f"Expected a list in JSON or in Python's notation ({error}). Export it again."
            raise CellError(column, cell, advice) from None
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
    # VisionArena wraps each message, or each turn, in a list of its own.
    nested = (item if isinstance(item, list) else [item] for item in parse_list(column, cell))
    messages = tuple(_message(column, item) for items in nested for item in items)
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
    """Text, or a list of parts, of which any reasoning is left out. None is the empty text."""
    parts = content if isinstance(content, list) else [content]
    shown = [part for part in parts if not _is_reasoning(part)]
    return tuple(_part(column, part) for part in shown or [""])


def reasoning_in(content: object) -> str:
    """What `parse_content` leaves out."""
    parts = content if isinstance(content, list) else [content]
    return "".join(_words(part) for part in parts if _is_reasoning(part))


def _is_reasoning(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _REASONING


def _words(value: object) -> str:
    if isinstance(value, dict):
        value = [value.get(key) for key in ("thinking", "reasoning", "summary", "text")]
    if isinstance(value, list):
        return "".join(map(_words, value))
    return without_lone_surrogates(value) if isinstance(value, str) else ""


def _message(column: str, item: object) -> Message:
    if isinstance(item, dict) and item.keys() >= {"from", "value"}:  # ShareGPT
        item = {"role": item["from"], "content": item["value"]}
    if not isinstance(item, dict) or "role" not in item or "content" not in item:
        raise CellError(f"a message of {column}", item, "Expected the keys role and content.")
    role = _ROLES.get(str(item["role"]).lower())
    if role is None:
        raise CellError(f"a role in {column}", item["role"], "Expected system, user or assistant.")
    return Message(
        role, parse_content(column, item["content"]) + _program(column, item.get("object"))
    )


def _program(column: str, built: object) -> tuple[Part, ...]:
    """WebDev Arena keeps a reply's program apart from its words."""
    if not (isinstance(built, dict) and (code := as_text(column, built.get("code")))):
        return ()
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    language = PurePath(str(built.get("file_path") or "")).suffix.removeprefix(".") or "tsx"
    return (Part("text", f"{fence}{language}\n{code}\n{fence}"),)


def _part(column: str, part: object) -> Part:
    """An image is not yet read, and one without a source waits for the row's column of images."""
    if not isinstance(part, dict):
        return Part("text", as_text(column, part) or "")
    if "answer" in part:  # Arena-Hard
        return Part("text", as_text(column, part["answer"]) or "")
    kind = part.get("type") or "text"
    if kind in ("text", "input_text", "output_text") and "text" in part:
        return Part("text", as_text(column, part["text"]) or "")
    if kind in ("image", "image_url"):
        source = part.get(kind) or part.get("url") or part.get("path")
        return next(iter(unread_images(column, source)), Part("image", ""))
    raise CellError(
        f"a part of {column}",
        part,
        'Expected {"type": "text", "text": ...} or {"type": "image", "image": ...}.',
    )
