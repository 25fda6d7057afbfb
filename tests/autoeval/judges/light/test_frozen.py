import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pipelines
from autoeval.data.conversations import exchange
from autoeval.errors import InputError
from autoeval.judges.light.frozen import FrozenFeatures
from autoeval.judges.trained import TrainedJudge
from data_schemas.training import TrainSettings
from tests.support.text_arenas import battles, saved
from tests.support.tiny_chat_model import save_chat_model


def test_the_likelihood_is_the_models_own_on_the_response_alone(tmp_path):
    folder = str(save_chat_model(tmp_path))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer.encode("User: Why?\n\nAssistant: Because.")])
    labels = ids.clone()
    labels[0, : -len(tokenizer.encode(" Because.", add_special_tokens=False))] = -100
    loss = AutoModelForCausalLM.from_pretrained(folder)(ids, labels=labels).loss.item()
    features = FrozenFeatures(folder, {})([exchange("Why?", "Because.")])
    assert features[0, 0] == pytest.approx(-loss, abs=1e-4)


def test_refits_are_free_and_other_weights_are_refused(tmp_path, monkeypatch):
    model, votes = save_chat_model(tmp_path / "lm"), saved(battles(100), tmp_path / "votes.parquet")
    first = pipelines.train([votes], tmp_path / "one", TrainSettings(features=str(model)))
    assert first.held_out.model.accuracy > 0.55
    monkeypatch.setattr(FrozenFeatures, "_compute", None)
    again = TrainSettings(features=str(model), seed=1)
    assert pipelines.train([votes], tmp_path / "two", again).checksum != first.checksum
    (model / "notes.txt").write_text("another checkpoint")
    with pytest.raises(InputError, match="not those that this judge was trained on"):
        TrainedJudge(tmp_path / "one")
