"""An operator's folder: files of votes, a config, and what `nightly` makes of them."""

import json
from datetime import date, timedelta

import tomlkit

from tests.support.command_line import command

FIRST_NIGHT = date(2025, 1, 1)


class NightlyFolder:
    def __init__(self, path, capsys, **settings):
        self.path, self._capsys, self.settings = path, capsys, {"votes": ["votes"]} | settings
        self.config, self.out = path / "nightly.toml", path / "nightly"
        (path / "votes").mkdir(parents=True)

    def add(self, name, votes):
        votes.write_parquet(self.path / "votes" / f"{name}.parquet")

    def arguments(self, night):
        self.config.write_text(tomlkit.dumps(self.settings))
        return ["nightly", str(self.config), "--json", f"--date={FIRST_NIGHT + timedelta(night)}"]

    def run(self, night=0, *options):
        return command(self._capsys, *self.arguments(night), *options)

    @property
    def published(self):
        return json.loads((self.out / "published/board.json").read_text())

    def files_holding(self, text):
        files = (path for path in self.out.rglob("*") if path.is_file())
        return [path.name for path in files if text.encode() in path.read_bytes()]
