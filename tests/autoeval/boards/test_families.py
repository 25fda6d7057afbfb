import pytest

from autoeval.boards.families import Families
from autoeval.data.readers import read_families
from autoeval.errors import InputError


@pytest.mark.parametrize(
    "relatives",
    [
        ["gpt-4-0613", "GPT 3.5 Turbo", "chatgpt-4o-latest", "o3-mini", "openai/gpt-oss-20b"],
        ["gemini-pro", "gemma-2-9b-it", "bard-jan-24"],
        ["meta-llama/Meta-Llama-3-8B", "llama2-70b", "codellama-34b"],
        ["qwen1.5-72b-chat", "Qwen/Qwen3-8B", "qwq-32b"],
        ["acme-7b", "acme_13b-step400"],
    ],
)
def test_relatives_are_guessed_from_their_names(relatives):
    assert len(set(map(Families().of, relatives))) == 1


def test_strangers_and_numbered_models_stay_apart():
    names = [
        "gpt-4",
        "gpt4all-13b",
        "gpt-j-6b",
        "olmo-7b",
        "m1",
        "m2",
        "model-1",
        "model-2",
        "模型",
    ]
    assert len(set(map(Families().of, names))) == len(names)


def test_a_given_family_holds_for_its_unlisted_relatives_too():
    families = Families({"GPT_4": "OAI", "vicuna-13b": "Meta", "llama-2": "meta"})
    found = map(families.of, ["gpt-4", "gpt-5", "vicuna-7b", "llama-3", "claude-2"])
    assert list(found) == ["oai", "oai", "meta", "meta", "anthropic"]


def test_a_file_of_families(tmp_path):
    (file := tmp_path / "families.csv").write_text("Our models\n\nModel;Family\na;x\nb;\n\nc; 1\n")
    assert read_families(file) == {"a": "x", "c": "1"}
    file.write_text("model,family\na,x\na,y\n")
    with pytest.raises(InputError, match="a is of the family y, but an earlier row says x"):
        read_families(file)
