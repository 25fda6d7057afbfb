"""`bench`, `inspect` and `score`."""

from typing import Annotated, Any

import typer

import pipelines
from data_schemas.bench import BenchSettings
from data_schemas.judges import JudgeSettings
from pipelines.cli import options as groups
from pipelines.cli.options import GENERAL, JUDGES, Kept, Work, flag, option, taking
from pipelines.cli.printing import show
from pipelines.cli.values import configured, given, judge_values, read_settings, spend_values
from pipelines.run.config import validated
from pipelines.run.run_folder import DEFAULT_FOLDER


@taking(groups.run, groups.reading, groups.judging, groups.serving, groups.spending)
def bench(
    judge: Annotated[list[str] | None, option(GENERAL, f"{JUDGES}. Repeat it for several.")] = None,
    samples: Annotated[int | None, option(GENERAL, "Rows of each subset. By default, all.")] = None,
    out: Work = DEFAULT_FOLDER,
    **options: Any,
) -> None:
    """Measure judges on RewardBench, RewardBench 2 or human votes, and audit their habits."""
    options |= locals() | {"judges": judge}
    values = given(options, BenchSettings)
    values |= {"judge_settings": judge_values(options), "spend": spend_values(options)}
    files, settings = configured(BenchSettings, options, values)
    run = pipelines.dry_run if options["dry_run"] else pipelines.bench
    show(run(files, settings, out), options["as_json"])


@taking(groups.judging)
def inspect(
    judge: Annotated[
        str, option(GENERAL, "A decoder reward model (rm: or a folder), or llm:MODEL.")
    ],
    prompt: Annotated[str, option(GENERAL, "The user's message.")],
    chosen: Annotated[str, option(GENERAL, "One answer.")],
    rejected: Annotated[str, option(GENERAL, "The answer to compare it with.")],
    check: Annotated[
        bool, flag(GENERAL, "--check", "First test the instruments on a planted rule.")
    ] = False,
    out: Work = DEFAULT_FOLDER,
    as_json: groups.Json = False,
    **options: Any,
) -> None:
    """Look inside a judge: its reward by token, by layer and by block."""
    settings = validated(JudgeSettings, judge_values(options))
    show(
        pipelines.inspect(judge, prompt, chosen, rejected, settings=settings, check=check, out=out),
        as_json,
    )


@taking(groups.reading, groups.judging)
def score(
    answers: Annotated[str, typer.Argument(help="A file with prompt and response, or messages.")],
    judge: Annotated[str, option(GENERAL, "A trained folder, or rm:, dpo:, llm: or python:.")],
    out: Kept = None,
    as_json: groups.Json = False,
    **options: Any,
) -> None:
    """Give a reward to each response in a file."""
    settings = validated(JudgeSettings, judge_values(options))
    show(pipelines.score(answers, judge, out, settings, read_settings(options)), as_json)
