"""Before a long run, one of its own prompts goes through every target and judge.

What that costs is stored, and the run would have asked for it anyway. One prompt can fail by
chance, so it takes the first twenty to stop the run.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

import polars as pl

from autoeval.errors import RunError
from autoeval.judges.base import Judge
from autoeval.method.generate import answered_so_far, expected_tokens
from autoeval.method.run import Run
from autoeval.method.sample import NO_OPPONENT, contexts_of
from autoeval.models.collect import ENOUGH_TO_TELL, giving_up
from autoeval.targets.target import Target
from data_schemas.messages import Conversation
from data_schemas.spend import Purpose
from data_schemas.targets import Response

_SIZES = (1, ENOUGH_TO_TELL)


def try_target(
    target: Target, battles: pl.DataFrame, judges: Sequence[Judge], run: Run, *, must_answer: bool
) -> None:
    """`battles` are its sample. Each judge that is still untried votes on its answer."""
    tokens, contexts = expected_tokens(battles), dict(contexts_of(battles))
    responses = try_answering(target, contexts, tokens, run)
    if must_answer and not (target.recorded or _has_answer(responses)):
        raise giving_up(target, responses, run.store)
    untried = [judge for judge in judges if judge.costly and judge not in run.tried]
    if untried and battles["model_b"][0] != NO_OPPONENT:
        answers = answered_so_far(battles, target.name, responses)
        for judge in untried:
            try_judge(judge, answers, run, "judge")
            judge.close()


def try_answering(
    model: Target, contexts: Mapping[str, Conversation], tokens: int, run: Run
) -> dict[str, Response]:
    """The responses to the first few. A recorded model's cost nothing, so it gives all twenty."""
    for size in (ENOUGH_TO_TELL,) if model.recorded else _SIZES:
        asked = dict(islice(contexts.items(), size))
        if _has_answer(responses := run.responses(model, asked, tokens, gives_up=False)):
            break
    return responses


def _has_answer(responses: Mapping[str, Response]) -> bool:
    return any(response.status == "ok" for response in responses.values())


def try_judge(judge: Judge, battles: pl.DataFrame, run: Run, purpose: Purpose) -> None:
    """Once in a run. With too few battles to tell, it is left to be tried on others."""
    if not judge.costly or judge in run.tried or battles.is_empty():
        return
    check, cautions = judge.check, list(judge.cautions)
    for size in _SIZES:
        voted = run.votes(judge, battles.head(size), purpose)
        judge.check, judge.cautions = check, list(cautions)  # which so few battles cannot settle
        if run.dry_run or voted["vote"].count():
            run.tried.add(judge)
            return
    if battles.height >= ENOUGH_TO_TELL:
        raise RunError(
            f"{judge.name} gave no verdict that can be read in any of its first {ENOUGH_TO_TELL} "
            "battles. Check its server, its prompt and its max_tokens, or use another judge."
        )
