"""Results on stdout, warnings on stderr."""

from autoeval.progress import note
from pipelines.reports import Result, by_domain, report


def show(result: Result, as_json: bool) -> None:
    print(result.model_dump_json(indent=2) if as_json else report(result), flush=True)
    for part in by_domain(result):
        domain = getattr(part, "domain", None)
        for warning in part.warnings:
            note(f"Warning{f' ({domain})' if domain else ''}: {warning}")
