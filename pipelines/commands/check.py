"""`check`: what AutoEval understands of some files, before any work is done on them."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from autoeval.boards.board import connected_components, leaderboard
from autoeval.data.battles import votes_by_model, without_text
from autoeval.data.readers import Reader, Sources, load_votes
from autoeval.data.readers.answers import AnswerFile, open_answers
from autoeval.data.readers.battles import BattleFile
from autoeval.data.readers.filters import NO_VOTE
from autoeval.data.readers.layouts import ANSWER_LAYOUTS, VOTE_LAYOUTS, own_columns, unfolded
from autoeval.data.readers.mapping import find_field
from autoeval.data.readers.reader import filter_warnings
from autoeval.data.readers.returned import ReturnedFile
from autoeval.data.readers.table import Table
from autoeval.data.readers.tags import VOTE_ID, VOTER
from autoeval.errors import NoRows
from autoeval.models.reasoning import strip_reasoning
from autoeval.targets.batch import BatchFile
from autoeval.targets.recorded import read_returned, responses_in, returned_files
from data_schemas.board import RatingSettings
from data_schemas.check import Check, CheckedFile
from data_schemas.reading import ReadSettings
from data_schemas.targets import THINK_TAGS
from pipelines.run.answers import without_reasoning

_VOTE_COLUMNS = (
    "model_a model_a_name model_0 winner chosen chosen_model label_0 response_a response_1 "
    "conversation_a image_a"
)
_ANSWER_COLUMNS = (
    "prompt response output messages conversation conversations choices file_name image custom_id"
)
_RETURNED: dict[type, str] = {
    BatchFile: "Batch results",
    ReturnedFile: "answers to exported prompts",
}
_File = BattleFile | AnswerFile | ReturnedFile
_TELLS_APART = ("id", "key_a", "time", "visit_id")


def check(files: Sources, reading: ReadSettings | None = None) -> Check:
    """Reads all of some files of votes or of answers. Bad rows are in the result, not raised."""
    settings = (reading or ReadSettings()).model_copy(update={"skip_bad_rows": True})
    reader = Reader(settings)
    if _holds_answers(tables := open_answers(files, reader)):
        if not tables[0].find("prompt", "messages") and (returned := returned_files(tables)):
            return _result("answers", returned, _about_returned(returned, reader))
        answers = [AnswerFile(table) for table in tables]
        frames = [_judged_part(frame) for file in answers for frame in file.frames(reader)]
        return _result("answers", answers, _about_answers(pl.concat(frames)) if frames else {})
    votes = load_votes(files, reader, names=False, tags={"id": VOTE_ID, "voter": VOTER})
    frames = list(map(without_text, votes.chunks()))
    return _result("votes", votes.files, _about_votes(pl.concat(frames)) if frames else {})


def _holds_answers(tables: Sequence[Table]) -> bool:
    names, mapped = _VOTE_COLUMNS.split(), tables[0].settings.columns
    votes = any(table.find(*names) or own_columns(table, VOTE_LAYOUTS) for table in tables) or any(
        name in names and find_field(tables[0], field) for name, field in mapped.items()
    )
    if votes or not all(table.find(*_ANSWER_COLUMNS.split()) for table in tables):
        return False
    # A ranking has a prompt too.
    return not any(unfolded(table.unmapped).layout for table in tables)


def _result(holds: str, files: Sequence[_File], figures: dict[str, Any]) -> Check:
    checked = [_checked(file, holds) for file in files]
    rows, bad = sum(one.rows for one in checked), sum(len(one.bad_rows) for one in checked)
    warnings = [text for file in files for text in file.table.warnings]
    # Bad rows and those without a vote have fields of their own.
    dropped = (pair for file in files for pair in filter_warnings(file.table).items())
    warnings += [text for reason, text in dropped if reason != NO_VOTE.reason]
    figures["warnings"] = warnings + figures.get("warnings", [])
    return Check.model_validate(
        {"holds": holds, "files": checked, "rows": rows, "bad_rows": bad} | figures
    )


def _checked(file: _File, holds: str) -> CheckedFile:
    table = file.table
    read = (file.votes if isinstance(file, BattleFile) else table).behind(file.columns)
    return CheckedFile(
        file=table.name,
        format=table.kind,
        layout=_RETURNED.get(type(file)) or table.layout or _layout(table, holds),
        columns=list(dict.fromkeys(read if table.layout else file.columns)),
        unread_columns=[field for field in table.fields if field not in read],
        rows=table.rows,
        comparisons=table.comparisons if table.comparisons > table.rows else None,
        rows_without_vote=table.left_out[NO_VOTE.reason],
        bad_rows=sorted(table.bad_rows),
        reasons=table.reasons,
    )


def _layout(table: Table, holds: str) -> str:
    layouts = ANSWER_LAYOUTS if holds == "answers" else VOTE_LAYOUTS
    return next((layout.name for layout in layouts if layout.fits(table)), "votes without text")


def _judged_part(answers: pl.DataFrame) -> pl.DataFrame:
    stripped = without_reasoning(answers)
    return stripped.drop("conversation").with_columns(reasoned=stripped["key"] != answers["key"])


def _about_returned(files: Sequence[ReturnedFile], reader: Reader) -> dict[str, Any]:
    try:
        answers = read_returned(files, reader)
    except NoRows:
        return {}
    responses = [strip_reasoning(response, THINK_TAGS) for response in responses_in(answers)]
    failed = pl.Series([response.status != "ok" for response in responses])
    reasoned = pl.Series([bool(response.reasoning) for response in responses])
    figures = _about_answers(answers.with_columns(failed=failed, reasoned=reasoned))
    if cut := sum(response.truncated for response in responses):
        figures["warnings"].append(
            f"{cut:,} of {len(responses):,} answers reached the token limit."
        )
    errors = [response.error for response in responses if response.error]
    figures["warnings"] += [f"{len(errors):,} requests failed, as in: {one}." for one in errors[:1]]
    return figures


def _about_answers(answers: pl.DataFrame) -> dict[str, Any]:
    failed, reasoned = (int(answers[name].sum()) for name in ("failed", "reasoned"))
    set_apart = f"{reasoned:,} of {answers.height:,} answers have reasoning, which is not judged."
    return {
        "warnings": [set_apart] if reasoned else [],
        "models": _most_first(dict(answers["model"].drop_nulls().value_counts().iter_rows())),
        "outcomes": {"answered": answers.height - failed, "failed": failed},
        "prompts": answers["context_key"].n_unique(),
        "duplicates": answers.height - answers.n_unique(["model", "key"]),
    }


def _about_votes(battles: pl.DataFrame) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "outcomes": _most_first(dict(battles.group_by("outcome").agg(pl.sum("count")).iter_rows()))
    }
    if "prompt_key" in battles:
        figures["prompts"] = battles["prompt_key"].drop_nulls().n_unique()
    if "time" in battles:
        figures |= {"first_vote": battles["time"].min(), "last_vote": battles["time"].max()}
    if any(name in battles and battles[name].count() for name in _TELLS_APART):
        figures["duplicates"] = battles.height - battles.n_unique()
    named = battles.drop_nulls("model_a") if "model_a" in battles else battles.clear()
    if named.height:
        groups = connected_components(named)
        figures |= {"models": _most_first(votes_by_model(named)), "groups": groups}
    return figures | {"warnings": list(_warnings(named, battles.height - named.height))}


def _warnings(named: pl.DataFrame, unnamed: int) -> Iterator[str]:
    if unnamed:
        yield f"{unnamed:,} rows name no models, so only `train` and `bench` can read these files."
    if named.height and (named["model_a"] != named["model_b"]).any():
        yield from leaderboard(named, RatingSettings()).warnings
    elif named.height:
        yield "In every row a model meets itself, so there can be no board."


def _most_first(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
