"""Outside reward models get the input, and run the code, that their authors meant."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, dynamic_module_utils
from transformers.models.llama import modeling_llama

import pipelines
from autoeval.data.conversations import exchange, message, text_columns
from autoeval.errors import InputError
from autoeval.judges.neural.prescribed import AS_IT_IS, PRESCRIPTIONS, prescription_for
from autoeval.judges.opening import open_judge
from autoeval.models.weights import Weights
from autoeval.runtime.store import Store
from data_schemas.judges import JudgeSettings
from data_schemas.placement import PackSettings, RankSettings
from tests.support.text_arenas import answers, battles, strengths
from tests.support.tiny_reward_models import (
    plain_rewards,
    planted_pairs,
    rewrite_weights,
    save_tiny_model,
)

SKYWORK = "Skywork-Reward-V2-Qwen3-0.6B"
TRUSTING = JudgeSettings(trust_remote_code=True)

# As in ArmoRM: a lost import, a weight in no module, a reading at the first pad, flat logits.
GATED = """
import torch
from transformers import LlamaModel, LlamaPreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.models.llama.modeling_llama import LLAMA_INPUTS_DOCSTRING
from transformers.utils import add_start_docstrings_to_model_forward


class Gated(LlamaPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.model = LlamaModel(config)
        self.objectives = torch.nn.Linear(config.hidden_size, 3, bias=False)
        self.post_init()
        self.mixing = torch.nn.Parameter(torch.zeros(3, 3), requires_grad=False)
        self.gate = torch.nn.Linear(config.hidden_size, 3, bias=False)

    @add_start_docstrings_to_model_forward(LLAMA_INPUTS_DOCSTRING)
    def forward(self, input_ids, attention_mask=None):
        older = dict.fromkeys(["past_key_values", "output_attentions", "output_hidden_states"])
        whole = self.config.use_return_dict
        states = self.model(input_ids, attention_mask, return_dict=whole, **older)[0]
        pad = self.config.pad_token_id
        ends = -1 if pad is None else (input_ids == pad).int().argmax(1) - 1
        each = self.objectives(states[range(len(states)), ends]) @ self.mixing
        return SequenceClassifierOutput(logits=(each * self.gate(states[:, 2]).softmax(1)).sum(1))
"""


@pytest.fixture(scope="module")
def skywork(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / SKYWORK
    save_tiny_model(folder, "qwen3", 1, max_position_embeddings=40_960, initializer_range=0.2)
    shutil.copytree(folder, folder.with_name("other"))
    return folder


@pytest.fixture
def gated(tmp_path, monkeypatch):
    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    folder = tmp_path / "gated"
    save_tiny_model(folder, "qwen3", labels=1)  # for its tokenizer, which has no pad
    kept = {path: path.read_bytes() for path in folder.glob("tokenizer*")}
    save_tiny_model(folder, "llama", labels=1, pad_token_id=None, initializer_range=0.2)
    for path, content in kept.items():
        path.write_bytes(content)
    edit(folder / "tokenizer_config.json", unk_token=None, extra_special_tokens=["w19"])
    (folder / "gated.py").write_text(GATED)
    own = {"AutoModelForSequenceClassification": "gated.Gated"}
    edit(folder / "config.json", architectures=["Gated"], auto_map=own)

    def regate(weights):
        del weights["score.weight"]
        weights |= {f"{name}.weight": torch.randn(3, 32) / 6 for name in ("objectives", "gate")}
        weights["mixing"] = torch.randn(3, 3)

    rewrite_weights(folder, regate)
    yield folder
    vars(modeling_llama).pop("LLAMA_INPUTS_DOCSTRING", None)


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_system_message_is_read_as_the_users_with_a_caution(skywork):
    judge, other = (open_judge(f"rm:{skywork.with_name(name)}") for name in (SKYWORK, "other"))
    assert judge.identity != other.identity
    instructed = (message("system", "w1 w2"), *exchange("w3", "good"))
    folded, kept = plain_rewards(skywork, [exchange("w1 w2\n\nw3", "good"), instructed])
    assert abs(folded - kept) > 0.01
    assert other.scorer.score([instructed]).rewards == pytest.approx([kept], abs=1e-5)
    assert judge.scorer.score([instructed]).rewards == pytest.approx([folded], abs=1e-5)

    store = Store()
    judge.vote(text_columns([exchange("w3", "good")], [exchange("w3", "bad")]), store)
    assert judge.cautions == []
    for _ in range(2):
        judge.vote(text_columns([instructed], [instructed]), store)
    (caution,) = judge.cautions
    assert "advise against system messages" in caution


def test_the_authors_length_is_the_default_and_passing_it_is_said(skywork):
    def opened(name, **settings):
        judge = open_judge(f"rm:{skywork.with_name(name)}", settings=JudgeSettings(**settings))
        return judge.scorer.loaded()[1].max_length, judge.cautions

    assert opened(SKYWORK) == (16_384, [])
    assert opened("other") == (40_960, [])
    length, (caution,) = opened(SKYWORK, max_length=20_000)
    assert length == 20_000
    assert "at most 16,384" in caution


@pytest.mark.parametrize(
    ("place", "readme", "known"),
    [
        (f"models--Skywork--{SKYWORK}/snapshots/abc", "", True),
        ("skywork_reward_v2", "", True),
        ("judge", "---\nlicense: x\n---\n# Skywork-Reward-V2\n", True),
        ("judge", "# Ours\n# Against Skywork-Reward-V2\n", False),
        ("skywork-reward-v2-rivals/ours", "", False),
        ("Skywork-Reward-Llama-3.1-8B-v0.2", "", False),
    ],
)
def test_a_folder_is_known_where_that_can_be_told(tmp_path, place, readme, known):
    (folder := tmp_path / place).mkdir(parents=True)
    (folder / "README.md").write_text(readme)
    found = prescription_for(str(folder), Weights(str(folder), None))
    assert found == (PRESCRIPTIONS["skywork-reward-v2"] if known else AS_IT_IS)


def test_a_hub_name_is_known():
    for name, length in (f"Skywork/{SKYWORK}", 16_384), ("RLHFlow/ArmoRM-Llama3-8B-v0.1", 4096):
        assert prescription_for(name, Weights(name, "commit")).max_length == length


def test_a_gated_model_with_older_code_scores_as_that_code_does(gated):
    conversations = [side for pair in planted_pairs(4) for side in pair]
    scorer = open_judge(f"rm:{gated}", settings=TRUSTING).scorer
    found, encoder = scorer.score(conversations).rewards, scorer.loaded()[1]
    own = AutoModelForSequenceClassification.from_pretrained(gated, trust_remote_code=True)
    alone = [own(torch.tensor([encoder.encode(one).ids])).logits.item() for one in conversations]
    assert np.std(alone) > 0.05
    np.testing.assert_allclose(found, alone, atol=1e-5)
    halved = open_judge(f"rm:{gated}", settings=TRUSTING.model_copy(update={"precision": "bf16"}))
    np.testing.assert_allclose(halved.scorer.score(conversations).rewards, alone, atol=0.1)


def test_a_models_own_head_asks_for_trust_when_opened(gated):
    with pytest.raises(InputError, match=r"code of its own.*trust_remote_code"):
        open_judge(f"rm:{gated}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("from transformers.models.llama.modeling_llama import LlamaSdpa", "LlamaSdpa"),
        ("import a_package_that_is_absent", "a_package_that_is_absent"),
        ("def broken(:", "syntax"),
    ],
)
def test_code_that_cannot_be_imported_is_explained(gated, line, cause):
    (gated / "gated.py").write_text(f"{GATED}\n{line}\n")
    with pytest.raises(InputError, match=f"^The code that .* does not run with transf.*{cause}"):
        open_judge(f"rm:{gated}", settings=TRUSTING).scorer.score([exchange("w1", "good")])


def test_a_pack_from_before_the_prescription_still_ranks_with_a_warning(tmp_path, monkeypatch):
    save_tiny_model(tmp_path / SKYWORK, "qwen3", labels=1)
    votes, judge = battles(60, models=strengths(3)), f"rm:{tmp_path / SKYWORK}"
    with monkeypatch.context() as earlier:
        earlier.delitem(PRESCRIPTIONS, "skywork-reward-v2")
        pipelines.pack(votes, tmp_path / "pack", PackSettings(judge=judge), tmp_path / "work")
    settings = RankSettings(judge=judge, targets=[{"model": answers(votes, 0.5)}])
    ranking = pipelines.rank(tmp_path / "pack", settings, tmp_path / "work")
    assert any("made before" in warning for warning in ranking.warnings)
