"""Cells that hold messages, as conversations."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from autoeval.data.conversations import TOOL_RESULT, is_reasoning, tagged, text_of
from autoeval.data.images import as_data_url
from autoeval.data.readers import tool_use
from autoeval.data.readers.chunk import CellError, as_text
from autoeval.data.readers.notation import nested_or_text, parse_nested
from autoeval.data.readers.tool_use import ToolResult, alternating, is_asked, joined
from data_schemas.messages import Conversation, Message, Part, Role

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}
# Roles of a message, or types of a part.
_CALLS = ("function_call", "tool_call", "tool_use", "server_tool_use", "mcp_tool_use")
_RESULTS = re.compile(
    r"tool|function|observation|ipython|(tool|function)_response|function_call_output|.*tool_result"
)
_HOLDERS = {"content", "tool_calls", "function_call"}
LIST_OF_TEXTS = re.compile(r"""\[\s*(["']|null\b|None\b)""")
_BARE_BASE64 = re.compile(r"(/9j/|iVBORw0KGg|R0lGOD|UklGR)[A-Za-z0-9+/=\s]{40}")
_SPEAKER = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")
_MESSAGES = re.compile(r"""(?s)\[\s*\{(?=.*?["'](?:role|from)["']\s*:).*\}\s*\]""")


def is_messages(cell: object) -> bool:
    if isinstance(cell, list):
        return bool(cell) and isinstance(cell[0], dict)
    return isinstance(cell, str) and bool(_MESSAGES.fullmatch(cell))


def unpacked(column: str, cell: object) -> object:
    """For columns of text or messages: a CSV cell holds messages as text, which is not the text."""
    return parse_list(column, cell) if is_messages(cell) else unpacked_reply(cell)


def unpacked_reply(cell: object) -> object:
    """Only the assistant's own messages are told from an answer in JSON."""
    return value if is_reply(value := nested_or_text(cell)) else cell


def is_reply(cell: object) -> bool:
    """Whether it is a message of the assistant's, or messages that start with one."""
    first = cell[0] if isinstance(cell, list) and cell else cell
    if not (isinstance(first, dict) and first.keys() & {"content", "value", "tool_calls"}):
        return False
    role = str(first.get("role") or first.get("from")).strip().lower()
    return _ROLES.get(role) == "assistant" or role in _CALLS


def listed_texts(cell: object) -> list[Any] | None:
    """The list of texts that a cell is or spells."""
    if isinstance(cell, str) and LIST_OF_TEXTS.match(cell):
        cell = nested_or_text(cell)
    is_texts = isinstance(cell, list) and all(isinstance(item, str | None) for item in cell)
    return cell if isinstance(cell, list) and is_texts else None


def parse_list(column: str, cell: object) -> list[Any]:
    """A list, or the text of one, which is how a CSV cell holds it."""
    if isinstance(items := cell, CellError):  # a layout's, which stops only work on the text
        raise items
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


def parse_messages(column: str, cell: object) -> Conversation:
    # VisionArena wraps each message, or each turn, in a list of its own.
    nested = (item if isinstance(item, list) else [item] for item in parse_list(column, cell))
    return alternating(_message(column, item) for items in nested for item in items)


def parse_context(column: str, cell: object) -> Conversation:
    """A list of messages, at least one of them the user's."""
    messages = parse_messages(column, cell)
    if not any(map(is_asked, messages)):
        raise CellError(column, cell, "It has no user message. Add the prompt, or remove the row.")
    return messages


def parse_conversation(column: str, cell: object) -> Conversation:
    """A list of messages that ends with a response."""
    return _ended(column, cell, parse_context(column, cell))


def answered(context: Conversation, column: str, cell: object) -> Conversation:
    """With a response, which is text, parts, a message or several messages."""
    if not is_reply(cell := unpacked_reply(cell)):
        return (*context, Message("assistant", parse_content(column, cell)))
    steps = parse_messages(column, cell if isinstance(cell, list) else [cell])
    return (*context, *_ended(column, cell, steps))


def _ended(column: str, cell: object, turns: Conversation) -> Conversation:
    if turns[-1].role != "assistant" and not isinstance(turns[-1], ToolResult):
        advice = f"It ends with a {turns[-1].role} message. End it with the response."
        raise CellError(column, cell, advice)
    return turns


def parse_transcript(text: str) -> list[dict[str, str]]:
    """The messages of a text as in Anthropic's HH-RLHF, or none."""
    before, *parts = _SPEAKER.split(text)
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [] if before else [{"role": role, "content": said} for role, said in turns]


def parse_content(column: str, content: object) -> tuple[Part, ...]:
    """Text, or a list of parts, of which any reasoning is left out. None is the empty text."""
    if not isinstance(content, list):
        return (_part(column, "" if is_reasoning(content) else content),)
    shown = [part for part in content if not is_reasoning(part)] or [""]
    if not any(_is_call(part) or _is_result(part) for part in shown):
        return tuple(_part(column, part) for part in shown)
    return joined(one for part in shown for one in _step(column, part))


def unread_images(column: str, cell: object) -> list[Part]:
    """From a path, bytes, a data URL, the hub's {bytes, path}, or a list of those."""
    match cell:
        case None | float():  # NaN is how pandas writes a missing cell
            return []
        case list():
            return [part for item in cell for part in unread_images(column, item)]
        case dict() if cell.keys() & {"bytes", "path", "url"}:
            return unread_images(column, cell.get("bytes") or cell.get("path") or cell.get("url"))
        case bytes():
            return [Part("image", as_data_url(cell))]
        case str() if cell.lstrip().startswith(('["', "['", "[]", '{"', "{'", "[{")):
            try:
                return unread_images(column, parse_nested(cell))
            except ValueError:
                pass
        case str() if _BARE_BASE64.match(cell):
            return [Part("image", f"data:;base64,{cell}")]
        case str():
            return [Part("image", cell.strip())] if cell.strip() else []
    raise CellError(column, cell, "Expected an image: a path, bytes or a data URL.")


def _message(column: str, item: object) -> Message:
    if isinstance(item, dict) and item.keys() >= {"from", "value"} and not item.get("role"):
        item = item | {"role": item["from"], "content": item["value"]}  # ShareGPT
    elif _is_call(item) or _is_result(item):  # an item of OpenAI's Responses
        assert isinstance(item, dict)
        if not item.get("role"):
            item = {"role": "assistant" if _is_call(item) else "user", "content": [item]}
    if not (isinstance(item, dict) and "role" in item and item.keys() & _HOLDERS):
        raise CellError(f"a message of {column}", item, "Expected the keys role and content.")
    name, content = str(item["role"]).strip().lower(), item.get("content")
    if (role := _ROLES.get(name)) is None:
        if name in _CALLS:
            return Message(
                "assistant", joined([Part("text", ""), *tool_use.calls(column, content)])
            )
        if _RESULTS.fullmatch(name):
            return ToolResult("user", _result(column, content))
        advice = "Expected system, user, assistant or tool."
        raise CellError(f"a role in {column}", item["role"], advice)
    parts = parse_content(column, item.get("refusal") or content)
    if called := item.get("tool_calls") or item.get("function_call"):
        parts = joined([*parts, *tool_use.calls(column, called)])
    if role == "user" and isinstance(content, list) and content and all(map(_is_result, content)):
        return ToolResult(role, parts)
    return Message(role, parts + _program(column, item.get("object")))


def _is_call(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in _CALLS


def _is_result(part: object) -> bool:
    return isinstance(part, dict) and bool(_RESULTS.fullmatch(str(part.get("type"))))


def _step(column: str, part: Any) -> Sequence[Part]:
    if _is_call(part):
        return tool_use.calls(column, part)
    if _is_result(part):
        return _result(
            column, part.get("output") if part.get("content") is None else part["content"]
        )
    return [_part(column, part)]


def _result(column: str, content: object) -> tuple[Part, ...]:
    """A tool returns parts, or any other data."""
    is_parts = isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") in ("text", "input_text", "image")
        for part in content
    )
    is_data = isinstance(content, list | dict) and not is_parts
    parts = parse_content(column, tool_use.as_json(content) if is_data else content)
    text = tagged(TOOL_RESULT, text_of(Message("user", parts)))
    return (Part("text", text), *(part for part in parts if part.kind == "image"))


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
    if "answer" in part and not part.get("type"):  # Arena-Hard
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
