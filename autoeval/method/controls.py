"""Controls: what a judge makes of answers that were spoiled on purpose, beside their originals."""

from collections.abc import Callable
from random import Random
from string import ascii_letters

import polars as pl

from autoeval.data.battles import has_text, shuffled
from autoeval.data.conversations import from_series, keyed, message, text_of
from autoeval.data.images import encoded, image_part, images_in, load_image
from autoeval.judges.base import Judge
from autoeval.method.run import Run
from data_schemas.doubts import Control, Fault
from data_schemas.messages import Message

_SHARE = 0.04  # of the calibration's calls
_FEWEST, _MOST = 3, 30  # battles for each fault
# Win rates that voters would not give: to a ruined answer, and to one that is whole, with more.
_RUINED, _WHOLE = 0.15, 0.4
_CYRILLIC = str.maketrans(ascii_letters, "".join(chr(0x430 + at) for at in range(26)) * 2)

Spoil = Callable[[Message, Message], Message]  # from an answer, and one to another prompt


def _written(spoil: Callable[[str, str], str]) -> Spoil:
    return lambda own, other: message("assistant", spoil(text_of(own), text_of(other)))


def _out_of_order(text: str, _: str) -> str:
    words = text.split(" ")
    return " ".join(Random(text).sample(words, len(words)))


def _blank(own: Message, _: Message) -> Message:
    black = load_image(images_in((own,))[0]).point(lambda _: 0)
    return Message("assistant", (image_part(encoded(black)),))


_OF_TEXT: dict[Fault, Spoil] = {
    "padding": _written(lambda own, other: f"{own}\n\n{other}"),
    "off_topic": lambda _, other: other,
    "loop": _written(lambda own, _: "\n\n".join([own] * 3)),
    "nonsense": _written(_out_of_order),
    "wrong_language": _written(lambda own, _: own.translate(_CYRILLIC)),
}
_OF_PICTURES: dict[Fault, Spoil] = {"off_topic": _OF_TEXT["off_topic"], "blank_picture": _blank}


def judge_controls(judge: Judge, judged: pl.DataFrame, run: Run, seed: int) -> list[Control]:
    """From the battles that it was calibrated on. With few of those, only the first faults."""
    if not (judge.reads_text and has_text(judged)):
        return []
    # A pointwise judge is called for each answer, and a pairwise one for each battle.
    calls = min(
        judged["battle"].n_unique(), pl.concat([judged["key_a"], judged["key_b"]]).n_unique()
    )
    by_content = judged.sort("key_a", "key_b").unique("battle", keep="first", maintain_order=True)
    drawn = shuffled(by_content, "controls", seed)
    drawn = drawn.unique("prompt_key", keep="first", maintain_order=True).head(_MOST)
    originals = from_series(drawn["conversation_a"])
    spoils = _OF_PICTURES if all(images_in(turns[-1:]) for turns in originals) else _OF_TEXT
    budget = int(_SHARE * calls)
    each = min(len(originals), max(_FEWEST, budget // len(spoils)))
    if budget < 2 * each or each < _FEWEST:
        return []

    originals, tables = originals[:each], []
    for fault, spoil in list(spoils.items())[: budget // each]:
        pairs = zip(originals, [*originals[1:], originals[0]], strict=True)
        spoiled = [(*own[:-1], spoil(own[-1], other[-1])) for own, other in pairs]
        sides = pl.DataFrame({**keyed(spoiled, "_a"), **keyed(originals, "_b")})
        tables.append(sides.with_columns(fault=pl.lit(fault), count=1))
    # A spoiling that changes nothing, as in another script, tests nothing.
    battles = pl.concat(tables).filter(pl.col("key_a") != pl.col("key_b"))
    votes = run.votes(judge, battles, "calibration").drop_nulls("vote")
    rates = votes.group_by("fault", maintain_order=True).agg(pl.len(), pl.col("vote").mean())
    return [
        Control(
            fault=fault,
            battles=size,
            win_rate=rate,
            falls_for=rate > (_WHOLE if fault in ("padding", "loop") else _RUINED),
        )
        for fault, size, rate in rates.iter_rows()
        if size >= _FEWEST
    ]
