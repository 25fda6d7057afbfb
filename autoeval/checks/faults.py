"""How each fault of an answer shows, where it usually comes from, and how much is too much."""

from collections.abc import Sequence
from typing import NamedTuple

from data_schemas.doubts import Control, Fault

# Shares of a target's answers, over the opponents' share. Where the judge takes a broken answer
# for a whole one, each hundredth of them is worth about three points.
_STRICT, _LENIENT = 0.04, 0.15


class Kind(NamedTuple):
    label: str
    symptom: str  # follows "these answers"
    advice: str
    control: Fault | None  # that tells whether a judge falls for it
    tolerance: float = _STRICT  # unless the judge is known not to


KINDS: dict[Fault, Kind] = {
    "reasoning": Kind(
        "reasoning in the answer",
        "show signs of reasoning that could not be set apart",
        "Its reasoning was probably judged with its answer. Decode with special tokens, and name "
        "unknown markers with --reasoning-tags OPENING,CLOSING. Or use a reasoning parser.",
        None,
    ),
    "template_tokens": Kind(
        "template tokens",
        "hold tokens of a chat template or a tokenizer",
        "Special tokens are probably decoded as text, or the template is another model's. Check "
        "the chat template. Special tokens around reasoning go in --reasoning-tags.",
        None,
    ),
    "invented_turns": Kind(
        "invented turns",
        "run on into turns that nobody asked for",
        "The model probably does not stop at the end of its turn. Check its stop token and its "
        "chat template.",
        "padding",
    ),
    "same_answer": Kind(
        "one answer to many prompts",
        "are the same as answers to other prompts",
        "The prompt probably does not reach the model, or the checkpoint has collapsed. Check the "
        "chat template, and any cache in front of the server.",
        "off_topic",
    ),
    "echo": Kind(
        "echoed prompts",
        "repeat their prompt",
        "The prompt was probably decoded with the answer, or no chat template was used. Keep only "
        "the new tokens.",
        None,
        0.1,
    ),
    "wrong_language": Kind(
        "another script or language",
        "are in another script or language than the opponents' answers, or in none",
        "The tokenizer is probably another model's, or a system prompt sets a language. Check "
        "both, and the file's encoding. Where the opponents give bare code, ask for that alone.",
        "wrong_language",
    ),
    "loop": Kind(
        "loops",
        "repeat themselves",
        "The model probably fails to stop, or was rewarded for length. Check its stop token, and "
        "sample as its makers advise.",
        "loop",
    ),
    "nonsense": Kind(
        "nonsense",
        "are or end in words out of order, or garbled text",
        "The weights or the tokenizer are probably damaged, or the temperature is too high. Check "
        "those, and any quantisation.",
        "nonsense",
    ),
    "off_topic": Kind(
        "answers to other prompts",
        "fit other prompts better than their own",
        "Answers were probably joined to the wrong prompts: join them by prompt_id, and never by "
        "their order. Or the model answers in another language than it is asked in.",
        "off_topic",
    ),
    "padding": Kind(
        "padding",
        "are padded with stock phrases, filler or text on another topic",
        "The model probably runs past its stop token, or was rewarded for length. Check the stop "
        "token, and remove whatever a system prompt or a server adds to each answer.",
        "padding",
    ),
    "run_together": Kind(
        "texts run together",
        "run one sentence into the next, with no space",
        "Its reasoning was probably judged with its answer, as the markers between them were "
        "dropped. Decode with special tokens, or serve the model with a reasoning parser.",
        None,
        0.1,
    ),
    "cut_off": Kind(
        "unfinished answers",
        "stop in mid-sentence",
        "They probably reached a token limit or a wrong stop sequence. Raise --max-tokens, or the "
        "limit where they were generated.",
        None,
        _LENIENT,
    ),
    "second_answer": Kind(
        "second answers",
        "begin again part of the way through",
        "The model probably runs past its stop token, or several samples were joined. Check the "
        "stop token, and keep one sample for each prompt.",
        None,
        0.1,
    ),
    "blank_picture": Kind(
        "blank pictures",
        "are blank pictures or noise",
        "A safety filter probably blacked them out, or half precision overflowed. Check the "
        "filter, the precision and the number of steps.",
        "blank_picture",
    ),
}


def tolerance(fault: Fault, controls: Sequence[Control]) -> float:
    """A judge that marks a fault down scores it about as voters would, so more of it may pass."""
    kind = KINDS[fault]
    resists = any(one.fault == kind.control and not one.falls_for for one in controls)
    return _LENIENT if resists else kind.tolerance
