"""Before a long run, one of its own prompts goes through every target and judge.

What that costs is stored, and the run would have asked for it anyway. One prompt can fail by
chance, so it takes the first twenty to stop the run.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

import polars as pl

from autoeval.errors import RunError
from autoeval.judges.base import Judge
from autoeval.method.generate import expected_tokens, seated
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
    tokens, contexts = expected_tokens(battles), contexts_of(battles)
    responses = try_answering(target, dict(contexts), tokens, run, must_answer=must_answer)
    for judge in judges if battles["model_b"][0] != NO_OPPONENT else ():
        if judge.costly and judge not in run.tried:
            answered = battles.filter([key in responses for key, _ in contexts])
            answers = seated(answered, target.name, responses).filter(status="ok")
            try_judge(judge, answers, run, "judge")
            judge.close()


def try_answering(
    model: Target, contexts: Mapping[str, Conversation], tokens: int, run: Run, *, must_answer: bool
) -> dict[str, Response]:
    """The responses to the first few. A recorded model's cost nothing, and are not held to it."""
    for size in _SIZES[model.recorded :]:
        asked = dict(islice(contexts.items(), size))
        responses = run.responses(model, asked, tokens, gives_up=False)
        answers = [response for response in responses.values() if response.status == "ok"]
        if model.recorded or answers:
            break
    if must_answer and not (answers or model.recorded):
        raise giving_up(model, responses, run.store)
    return responses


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
