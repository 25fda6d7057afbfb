"""Comparing on prompts that no incumbent has answered: the baseline is the only opponent.

Its answers stand under the name of a middling incumbent. The judge's gap between the two models
is then read off the incumbents' line, as any other is.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from autoeval.data.battles import shuffled
from autoeval.data.conversations import conversation_key, from_series, keyed, prompt_key
from autoeval.method.calibrate import Reference
from autoeval.method.pack import Pack
from autoeval.method.sample import NO_OPPONENT
from autoeval.runtime.hashing import as_numbers
from data_schemas.messages import Conversation


def on_own_prompts(pack: Pack, prompts: Sequence[Conversation]) -> Pack:
    battles = own_battles(pack.battles, prompts, pack.settings.seed)
    return replace(
        pack,
        battles=battles,
        prompts=battles["prompt_key"].unique(),
        evidence=replace(pack.evidence, resemblance=False),
    )


def own_battles(eligible: pl.DataFrame, prompts: Sequence[Conversation], seed: int) -> pl.DataFrame:
    """Until the baseline has answered, any answer shows what kind and length the arena wants."""
    (example,) = from_series(eligible["conversation_b"].head(1))
    battles = pl.DataFrame(
        {
            **keyed([(*prompt, example[-1]) for prompt in prompts], "_b"),
            "prompt_key": [prompt_key(prompt) for prompt in prompts],
        }
    )
    battles = battles.with_columns(
        model_b=pl.lit(NO_OPPONENT),
        count=pl.lit(1, pl.Int64),
        battle=pl.Series(as_numbers(pl.Series(map(conversation_key, prompts), dtype=pl.String))),
    )
    return shuffled(battles, "sample", seed)


def against(answers: pl.DataFrame, other: pl.DataFrame, reference: Reference) -> pl.DataFrame:
    """With the other's answers in seat B, or their own where it gave none."""
    seat = (
        other[f"{name}_a"]
        .zip_with(other["status"] == "ok", answers[f"{name}_a"])
        .alias(f"{name}_b")
        for name in ("conversation", "key")
    )
    return answers.with_columns(*seat, model_b=pl.lit(_middling(reference)))


def _middling(reference: Reference) -> str:
    scores, survey = reference.incumbents.board.scores, reference.judge_scores
    judged = {
        model: score
        for model, score in scores.items()
        if survey and model in survey.opponents.scores
    }
    models = sorted(judged or scores, key=lambda model: (scores[model], model))
    return models[len(models) // 2]
