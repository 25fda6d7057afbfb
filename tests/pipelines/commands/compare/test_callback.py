"""The callback, in real training runs of a tiny model."""

import random

import numpy as np
import polars as pl
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import pipelines
from autoeval import InputError, RunError
from data_schemas import CompareSettings, PackSettings
from tests.support.text_arenas import battles, by_length
from tests.support.tiny_chat_model import ask, save_chat_model

ANSWERING = {"max_tokens": 6, "batch_size": 20}


def noisy_length(chats):
    """A judge that draws from every stream, as loading a real one does."""
    random.random(), np.random.random(), torch.rand(1)
    return [len(chat[-1]["content"]) / 40 for chat in chats]


noisy_length.version = "1"
SETTINGS = CompareSettings(judge=noisy_length, samples=20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    save_chat_model(folder / "model")
    settings = PackSettings(judge=noisy_length, min_votes=50, samples=40)
    pipelines.pack(battles(400, respond=by_length), folder / "pack", settings, folder / "work")
    return folder


def trainer_of(folder, out, steps=30, **arguments):
    """It teaches the model to end its turn at once, with dropout."""
    model = AutoModelForCausalLM.from_pretrained(folder / "model", attention_dropout=0.3)
    tokenizer = AutoTokenizer.from_pretrained(folder / "model", pad_token="</s>")
    texts = (f"<s>u:Question 0-{at}?</s>a:</s>" for at in range(100, 164))
    ids = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    rows = [{"input_ids": own, "labels": [-100] * (len(own) - 1) + own[-1:]} for own in ids]
    arguments = {"save_steps": 15, "logging_steps": 15, "learning_rate": 0.02, **arguments}
    asked = TrainingArguments(out, max_steps=steps, use_cpu=True, disable_tqdm=True, **arguments)
    return Trainer(model, asked, train_dataset=rows, processing_class=tokenizer)


def watched(trainer, folder, settings=SETTINGS, **more):
    callback = pipelines.CompareCallback(trainer, folder / "pack", settings, **ANSWERING, **more)
    trainer.add_callback(callback)
    return callback


def logged(trainer, key):
    return {line["step"]: line[key] for line in trainer.state.log_history if key in line}


def test_it_sees_a_model_fall_silent_and_leaves_the_training_as_it_was(folder, tmp_path):
    plain = trainer_of(folder, tmp_path / "plain")
    plain.train()
    draws = random.random(), np.random.random(), torch.rand(1)
    trainer = trainer_of(folder, tmp_path / "watched", report_to="tensorboard")
    callback = watched(trainer, folder)
    trainer.train()

    assert draws == (random.random(), np.random.random(), torch.rand(1))
    for ours, theirs in zip(trainer.model.parameters(), plain.model.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    assert logged(trainer, "loss") == logged(plain, "loss") != {}

    found = {step: result.comparisons[0] for step, result in callback.results.items()}
    assert {step: one.verdict for step, one in found.items()} == {
        0: "same",
        15: "worse",
        30: "worse",
    }
    assert (found[30].baseline, found[30].regressions[0].kind) == ("step-0", "blank")
    assert logged(trainer, "autoeval/worse") == {0: 0, 15: 1, 30: 1}
    (events,) = {file.parent for file in (tmp_path / "watched").rglob("events.out.*")}
    scalars = EventAccumulator(str(events)).Reload().Scalars("train/autoeval/gap")
    assert {one.step: one.value for one in scalars} == pytest.approx(
        logged(trainer, "autoeval/gap")
    )
    assert "WORSE" in (tmp_path / "watched/autoeval/step-30/summary.md").read_text()


def baseline_answers(out, step):
    rows = pl.read_parquet(out / f"autoeval/step-{step}/head-to-head.parquet").sort("prompt")
    return rows["prompt"].to_list(), rows["response_b"].to_list()


def test_a_resumed_run_keeps_the_first_baseline(folder, tmp_path):
    watched(first := trainer_of(folder, tmp_path, steps=15), folder)
    first.train()
    callback = watched(second := trainer_of(folder, tmp_path), folder)
    second.train(resume_from_checkpoint=True)
    assert callback.results[30].comparisons[0].baseline == "step-0"
    prompts, answers = baseline_answers(tmp_path, 30)
    assert answers == [one.text for one in ask(f"hf:{folder}/model", prompts, **ANSWERING)]

    watched(lost := trainer_of(folder, tmp_path, steps=45), folder, out=tmp_path / "elsewhere")
    with pytest.raises(RunError, match="resume with the same settings"):
        lost.train(resume_from_checkpoint=True)


def test_against_the_previous_one_and_anew_in_a_used_folder(folder, tmp_path):
    answers = []
    for rate in (0.0, 0.001):
        trainer = trainer_of(folder, tmp_path, steps=5, learning_rate=rate, save_strategy="no")
        callback = watched(trainer, folder, against="previous", every=2)
        trainer.train()
        pairs = [
            (one.model, one.baseline) for r in callback.results.values() for one in r.comparisons
        ]
        assert pairs[1:] == [("step-2", "step-0"), ("step-4", "step-2"), ("step-5", "step-4")]
        answers.append(baseline_answers(tmp_path, 4))
    assert answers[0] != answers[1]


def test_a_run_that_stops_early_has_its_last_step_compared(folder, tmp_path):
    class Stopping(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 3

    callback = watched(trainer := trainer_of(folder, tmp_path), folder)
    trainer.add_callback(Stopping)
    trainer.train()
    assert list(callback.results) == [0, 3]


def test_a_judge_that_fails_in_mid_run_costs_no_training(folder, tmp_path, capsys):
    def failing(chats):
        return [] if trainer.state.global_step else noisy_length(chats)

    failing.version, failing.__qualname__ = "1", noisy_length.__qualname__
    trainer = trainer_of(folder, tmp_path, steps=2, learning_rate=0.003)
    callback = watched(trainer, folder, CompareSettings(judge=failing, samples=20))
    trainer.train()
    assert (trainer.state.global_step, list(callback.results)) == (2, [0])
    assert "step 2 was not compared" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"every": 0}, "every cannot be 0"),
        ({"against": "last"}, "against cannot be"),
        ({"settings": CompareSettings(fail_on="worse")}, "takes no fail_on"),
        ({"lora": "adapter"}, "cannot honour lora"),
    ],
)
def test_a_mistake_shows_before_training(folder, tmp_path, more, cause):
    with pytest.raises(InputError, match=cause):
        watched(trainer_of(folder, tmp_path), folder, **more)


def test_a_model_in_memory_answers_as_its_folder_does_and_is_given_back(folder, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder / "model", attention_dropout=0.5)
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    model.generation_config.repetition_penalty = 5.0
    for held in (model, get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))):
        held.train()
        model.model.layers[0].eval()
        modes, config = [module.training for module in held.modules()], model.generation_config
        sides = (
            {"model": f"hf:{folder}/model", **ANSWERING},
            {"model": (held, tokenizer), **ANSWERING},
        )
        settings = CompareSettings(
            judge=noisy_length, samples=20, baseline=sides[0], targets=sides[1:]
        )
        (one,) = pipelines.compare(folder / "pack", settings, tmp_path).comparisons
        assert (one.model, one.verdict, one.changed) == ("model", "same", 0)
        assert [module.training for module in held.modules()] == modes
        assert (model.generation_config is config, config.repetition_penalty) == (True, 5.0)
