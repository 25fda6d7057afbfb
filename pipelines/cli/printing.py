"""Results on stdout, warnings on stderr."""

from autoeval.progress import note
from pipelines.reports import Result, report


def show(result: Result, as_json: bool) -> None:
    print(result.model_dump_json(indent=2) if as_json else report(result), flush=True)
    for warning in result.warnings:
        note(f"Warning: {warning}")
