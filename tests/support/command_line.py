"""Running `autoeval` from a test."""

import json
from typing import NamedTuple

from pipelines.cli import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one message of a refusal."""
        errors = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert (self.status, self.out, len(errors)) == (2, "", 1), self.err
        return errors[0]


def command(capsys, *arguments):
    """Runs `autoeval` in this process."""
    capsys.readouterr()
    status = 0
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    return Finished(status, *capsys.readouterr())
