"""Separating a model's reasoning from its answer, since only the answer is judged."""

from data_schemas.targets import Response, Status


def strip_reasoning(response: Response, tags: tuple[str, str]) -> Response:
    """Moves inline reasoning out of the text, and marks a response that is left with no answer."""
    if response.status != "ok" or response.image:
        return response
    opening, closing = tags
    text, reasoning = response.text, response.reasoning
    thought, closed, answer = text.partition(closing)
    opened = text.lstrip().startswith(opening)
    # A lone closing tag ends a block that the template opened. Both tags inside a text are the
    # answer's own words, as is any tag once a server has set the reasoning apart.
    inline = not reasoning and (opened or bool(closed and opening not in thought))
    if inline:
        text, reasoning = answer.lstrip(), thought.strip().removeprefix(opening).strip()
    status: Status = "ok"
    if not text.strip():
        unfinished = (inline and not closed) or response.truncated
        status, text = "unfinished_reasoning" if unfinished else "empty", ""
    return response.model_copy(
        update={"status": status, "text": text, "reasoning": reasoning or None}
    )
