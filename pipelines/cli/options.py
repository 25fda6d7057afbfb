"""Groups of options that several commands share. Each is written once, as a signature.

An option that is not given is None or False, so each default stays in its settings model.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel

from data_schemas.board import RatingSettings
from data_schemas.domains import Domain
from data_schemas.placement import PlacementSettings
from data_schemas.targets import TargetSettings
from pipelines.run.run_folder import DEFAULT_FOLDER

Command = Callable[..., None]

GENERAL, PLACING, TARGETS = "Options", "Placing", "Targets"
_BOARD, _JUDGE, _SERVERS, _SPEND = "Board", "Judge", "Servers", "Spending"
_FILES = "Reading files"


def option(
    panel: str, text: str, default: tuple[type[BaseModel], str] | None = None, *names: str
) -> Any:
    shown = str(default[0].model_fields[default[1]].default) if default else False
    return typer.Option(*names, help=text, show_default=shown, rich_help_panel=panel)


def flag(panel: str, name: str, text: str) -> Any:
    return option(panel, text, None, name)


def taking(*groups: Command) -> Callable[[Command], Command]:
    """Gives a command the options of these groups, which arrive in its `**options`."""

    def add(command: Command) -> Command:
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for function in (command, *groups)
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        command.__dict__["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return add


Json = Annotated[bool, flag(GENERAL, "--json", "Print the result as JSON.")]
Seed = Annotated[
    int | None, option(GENERAL, "Fixes every random choice.", (RatingSettings, "seed"))
]
Work = Annotated[
    Path, option(GENERAL, f"Keeps the work, and resumes it. By default, {DEFAULT_FOLDER}.")
]
Kept = Annotated[Path | None, option(GENERAL, "Keep the work and the result here.")]
Arena = Annotated[
    str | None, option(GENERAL, "text, vision, image or code. By default, as the votes look.")
]
RunCode = Annotated[
    bool, flag(GENERAL, "--run-code", "Let the judge run each answer's code, in a sandbox.")
]
JUDGES = (
    "A trained folder, rm:MODEL, dpo:MODEL, llm:MODEL, api:MODEL, python:MODULE:NAME, length, "
    "random or column:NAME"
)
VOTES_HELP = "Files, folders, globs or hf://datasets/... of human votes"


def run(
    votes: Annotated[
        list[str] | None,
        typer.Argument(help=f"{VOTES_HELP}. Also a pack for rank, or a benchmark for bench."),
    ] = None,
    config: Annotated[
        Path | None, option(GENERAL, "A TOML file of votes and settings. Options override it.")
    ] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None: ...


def reading(
    mapping: Annotated[
        Path | None, option(_FILES, "A TOML file that describes your columns and values.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, flag(_FILES, "--skip-bad-rows", "Leave bad rows out, and count them.")
    ] = False,
    outcome: Annotated[
        list[str] | None,
        option(_FILES, "VALUE=a, b, tie, both_bad or no_vote: what a winner means. Repeatable."),
    ] = None,
    winner_is: Annotated[str | None, option(_FILES, "seat, name or probability.")] = None,
    name_case: Annotated[
        str | None, option(_FILES, "keep or lower: for names that differ only in case.")
    ] = None,
    date_order: Annotated[str | None, option(_FILES, "day-first or month-first.")] = None,
    encoding: Annotated[str | None, option(_FILES, "Of files that are not Unicode.")] = None,
    sheet: Annotated[str | None, option(_FILES, "Of an Excel workbook.")] = None,
) -> None: ...


def rating(
    reweight: Annotated[
        bool, flag(_BOARD, "--reweight", "Weigh every pair of models alike.")
    ] = False,
    arena_exact: Annotated[
        bool, flag(_BOARD, "--arena-exact", "Arena's own formulas, quirks included.")
    ] = False,
    ci: Annotated[
        str | None, option(_BOARD, "sandwich or bootstrap.", (RatingSettings, "ci"))
    ] = None,
    bootstrap_rounds: Annotated[
        int | None, option(_BOARD, "Resamples.", (RatingSettings, "bootstrap_rounds"))
    ] = None,
    ties: Annotated[str | None, option(_BOARD, "half or drop.", (RatingSettings, "ties"))] = None,
    cluster: Annotated[
        str | None,
        option(
            _BOARD, "auto (by prompt_id), prompt (by text) or none.", (RatingSettings, "cluster")
        ),
    ] = None,
    style_control: Annotated[
        bool, flag(_BOARD, "--style-control", "Take out length and markdown.")
    ] = False,
    style_features: Annotated[
        str | None, option(_BOARD, "Control only for these of length,headers,bold,lists.")
    ] = None,
    anchor: Annotated[str | None, option(_BOARD, "MODEL=SCORE: shifts every score to fit.")] = None,
) -> None: ...


def published(
    board: Annotated[
        str | None,
        option(_BOARD, "Give scores on this published board's scale: Arena's JSON, or a CSV."),
    ] = None,
    board_category: Annotated[
        str | None, option(_BOARD, "Of Arena's JSON. By default, full.")
    ] = None,
    alias: Annotated[
        list[str] | None, option(_BOARD, "OURS=THEIRS: a model's name on that board. Repeatable.")
    ] = None,
) -> None: ...


def domains(
    domain: Annotated[
        list[str] | None,
        option(
            _BOARD,
            "Only these votes: overall, coding, math, hard_prompts, creative_writing, "
            "instruction_following, multi_turn, long_queries, COLUMN=VALUE, COLUMN=*, "
            "where:FILTER, like:FILE or prompts:FILE. Repeatable.",
        ),
    ] = None,
    similarity: Annotated[
        float | None,
        option(_BOARD, "like: the least cosine to an example.", (Domain, "similarity")),
    ] = None,
    embedder: Annotated[str | None, option(_BOARD, "like: the sentence encoder.")] = None,
) -> None: ...


def placing(
    judge: Annotated[
        str | None,
        option(
            PLACING,
            f"{JUDGES}. Without one, the light reward model is trained on the votes.",
        ),
    ] = None,
    arena: Arena = None,
    answers: Annotated[
        str | None, option(PLACING, "The incumbents' responses, for votes that have no text.")
    ] = None,
    opponent: Annotated[
        list[str] | None,
        option(PLACING, "NAME=TARGET: an incumbent that answers your own prompts. Repeatable."),
    ] = None,
    min_votes: Annotated[
        int | None,
        option(
            PLACING,
            "Votes that a model needs to be calibrated on.",
            (PlacementSettings, "min_votes"),
        ),
    ] = None,
    enough_votes: Annotated[
        int | None,
        option(PLACING, "Human votes that replace the judge.", (PlacementSettings, "enough_votes")),
    ] = None,
    calibration_samples: Annotated[
        int | None,
        option(
            PLACING,
            "Battles judged for each incumbent.",
            (PlacementSettings, "calibration_samples"),
        ),
    ] = None,
    workers: Annotated[
        int | None,
        option(GENERAL, "Generate and score on this many Ray workers, here or at RAY_ADDRESS."),
    ] = None,
) -> None: ...


def judging(
    judge_revision: Annotated[str | None, option(_JUDGE, "A hub branch, tag or commit.")] = None,
    judge_max_length: Annotated[int | None, option(_JUDGE, "Tokens that it reads.")] = None,
    judge_trust_remote_code: Annotated[
        bool, flag(_JUDGE, "--judge-trust-remote-code", "Run the model's own Python code.")
    ] = False,
    judge_run_code: RunCode = False,
    judge_precision: Annotated[
        str | None, option(_JUDGE, "A transformers reward model's: float32, bf16 or int8 (CPU).")
    ] = None,
    judge_engine: Annotated[str | None, option(_JUDGE, "rm: transformers or vllm.")] = None,
    judge_engine_args: Annotated[str | None, option(_JUDGE, "rm: JSON for vLLM's LLM.")] = None,
    judge_reference: Annotated[
        str | None, option(_JUDGE, "dpo: the model that it was trained from.", None, "--reference")
    ] = None,
    judge_reference_free: Annotated[
        str | None, option(_JUDGE, "dpo: sum, avg or norm.", None, "--reference-free")
    ] = None,
    judge_readout: Annotated[
        str | None, option(_JUDGE, "llm: verdict, verdict_ab or likert.", None, "--readout")
    ] = None,
    judge_labels: Annotated[
        str | None, option(_JUDGE, "llm: its verdict words, such as Yes,No.", None, "--labels")
    ] = None,
    judge_prompt: Annotated[
        str | None, option(_JUDGE, "llm:, api: the judging prompt, or its file.")
    ] = None,
) -> None: ...


def serving(
    base_url: Annotated[str | None, option(_SERVERS, "The server of api: models.")] = None,
    api_key_env: Annotated[str | None, option(_SERVERS, "The variable with its key.")] = None,
    judge_base_url: Annotated[str | None, option(_SERVERS, "The judge's own server.")] = None,
    judge_api_key_env: Annotated[
        str | None, option(_SERVERS, "The variable with that one's key.")
    ] = None,
) -> None: ...


def spending(
    dry_run: Annotated[
        bool, flag(_SPEND, "--dry-run", "Count requests, tokens and cost; call no model.")
    ] = False,
    max_requests: Annotated[int | None, option(_SPEND, "Stop before sending more.")] = None,
    max_total_tokens: Annotated[int | None, option(_SPEND, "Stop before using more.")] = None,
    max_cost: Annotated[float | None, option(_SPEND, "Stop before spending more.")] = None,
    target_price: Annotated[
        str | None, option(_SPEND, "PROMPT,COMPLETION for a million tokens.")
    ] = None,
    judge_price: Annotated[str | None, option(_SPEND, "The same for the judge.")] = None,
) -> None: ...


def _setting(name: str, text: str) -> Any:
    return option(TARGETS, text, (TargetSettings, name))


def targets(
    target: Annotated[
        list[str] | None,
        option(
            TARGETS, "vllm:MODEL, hf:MODEL, api:MODEL, diffusers:MODEL or file:PATH. Repeatable."
        ),
    ] = None,
    name: Annotated[list[str] | None, option(TARGETS, "Its name; one for each target.")] = None,
    temperature: Annotated[float | None, _setting("temperature", "0 is greedy.")] = None,
    top_p: Annotated[float | None, _setting("top_p", "Nucleus sampling.")] = None,
    max_tokens: Annotated[int | None, _setting("max_tokens", "The longest answer.")] = None,
    system_prompt: Annotated[str | None, option(TARGETS, "Put before every prompt.")] = None,
    chat_template: Annotated[str | None, option(TARGETS, "Jinja text, or a file.")] = None,
    chat_template_args: Annotated[str | None, option(TARGETS, "JSON for the template.")] = None,
    lora: Annotated[str | None, option(TARGETS, "An adapter's folder or hub name.")] = None,
    revision: Annotated[str | None, option(TARGETS, "A hub branch, tag or commit.")] = None,
    engine_args: Annotated[
        str | None, option(TARGETS, "JSON for vLLM's LLM, or for from_pretrained.")
    ] = None,
    processor_args: Annotated[
        str | None, option(TARGETS, "JSON for a vision model's processor.")
    ] = None,
    pipeline_args: Annotated[
        str | None, option(TARGETS, "JSON for each call of a diffusers pipeline.")
    ] = None,
    batch_size: Annotated[
        int | None, _setting("batch_size", "For hf: and diffusers: targets.")
    ] = None,
    trust_remote_code: Annotated[
        bool, flag(TARGETS, "--trust-remote-code", "Run the model's own Python code.")
    ] = False,
    extra_body: Annotated[str | None, option(TARGETS, "JSON added to each request.")] = None,
    concurrency: Annotated[int | None, _setting("concurrency", "Requests at once.")] = None,
    retries: Annotated[int | None, _setting("retries", "After a passing fault.")] = None,
    timeout: Annotated[float | None, _setting("timeout", "Seconds for a request.")] = None,
) -> None: ...
