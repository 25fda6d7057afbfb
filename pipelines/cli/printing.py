"""Results on stdout, warnings on stderr."""

import json
import re
import sys
from contextlib import suppress

from autoeval.errors import needing_room
from autoeval.runtime.progress import note, printable
from data_schemas.base import Record


def show(result: Record, as_json: bool, *, full_board: bool = False) -> None:
    from pipelines.reports import by_domain, report  # late, to keep `--help` quick

    if as_json:  # escaped, as JSON must stay JSON in a locale that lacks a model's letters
        text = result.model_dump_json(indent=2)
        _print(re.sub(r"[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], text))
    else:
        _print("\n".join(map(printable, report(result, full_board=full_board).split("\n"))))
    for part in by_domain(result):
        domain = getattr(part, "domain", None)
        for warning in part.warnings:
            note(f"Warning{f' ({domain})' if domain else ''}: {warning}")


def _print(text: str) -> None:
    with needing_room("The output"):
        try:
            print(text, flush=True)
        except OSError:
            with suppress(OSError):  # or Python would try again at exit, and complain again
                sys.stdout.close()
            raise
