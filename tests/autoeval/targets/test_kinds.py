import pytest

from autoeval.targets.kinds import target_name
from autoeval.targets.opening import open_target
from data_schemas.targets import TargetSettings
from tests.support.tiny_chat_model import save_chat_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_chat_model(folder / "step-500")
    (folder / "latest").symlink_to("step-500")
    return folder


@pytest.mark.parametrize(
    ("inside", "source", "name"),
    [
        ("", "latest", "latest"),
        ("", "./latest/", "latest"),
        ("", "~/latest", "latest"),
        ("step-500", ".", "step-500"),
    ],
)
def test_a_folder_has_one_name_in_rank_and_nightly(folder, monkeypatch, inside, source, name):
    monkeypatch.chdir(folder / inside)
    monkeypatch.setenv("HOME", str(folder))
    settings = TargetSettings(model=f"hf:{source}")
    assert (open_target(settings).name, target_name(settings)) == (name, name)
