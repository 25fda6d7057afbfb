import json
import tomllib

import pytest
from jsonschema import Draft202012Validator

import pipelines
from pipelines.run.config import read_config
from tests.support import ROOT
from tests.support.command_line import command

RECIPES = ROOT / "recipes"


def test_schemas_are_printed_and_saved(tmp_path, capsys):
    schemas = command(capsys, "schema").json
    assert command(capsys, "schema", "ranking").json == schemas["ranking"]
    assert command(capsys, "schema", "--out", tmp_path).out.split() == list(schemas)
    for name, schema in schemas.items():
        assert json.loads((tmp_path / f"{name}.schema.json").read_text()) == schema
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_as_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "my.toml").write_text(
        'format_version = 1\njudge = "café"\n', encoding, newline="\r\n"
    )
    assert read_config(tmp_path / "my.toml") == {"judge": "café"}


def test_an_unknown_schema_names_the_known_ones(capsys):
    assert "rank-config, ranking" in command(capsys, "schema", "rank").error


@pytest.mark.parametrize(
    ("name", "recipe"), [("nightly-config", "nightly.toml"), ("train-config", "arena-140k.toml")]
)
def test_a_config_schema_takes_a_recipe_and_no_mistake(name, recipe):
    validator = Draft202012Validator(pipelines.schema(name)[name])
    config = tomllib.loads((RECIPES / recipe).read_text())
    validator.validate(config)
    for mistake in ({"sede": 1}, {"seed": -1}, {"votes": 3}):
        assert not validator.is_valid(config | mistake)
