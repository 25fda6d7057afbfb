"""Results on stdout, warnings on stderr."""

from typing import TYPE_CHECKING

from autoeval.progress import note

if TYPE_CHECKING:
    from pipelines.reports import Result


def show(result: "Result", as_json: bool) -> None:
    from pipelines.reports import by_domain, report  # late, to keep `--help` quick

    print(result.model_dump_json(indent=2) if as_json else report(result), flush=True)
    for part in by_domain(result):
        domain = getattr(part, "domain", None)
        for warning in part.warnings:
            note(f"Warning{f' ({domain})' if domain else ''}: {warning}")
