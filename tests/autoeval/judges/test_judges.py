"""rm:, dpo:, llm: and a user's own classifier, on real architectures at toy size."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pipelines
from autoeval.data.conversations import chat_messages, exchange
from autoeval.errors import InputError, RunError
from autoeval.judges.generative.readout import GenerativeJudge
from autoeval.judges.opening import open_judge, open_judges
from autoeval.models.tiny import tiny_causal_lm
from data_schemas.backtest import BacktestSettings
from data_schemas.bench import BenchSettings
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Message, Part
from tests.support.command_line import command
from tests.support.ranking import row
from tests.support.text_arenas import answers, battles, saved, strengths, word_quality
from tests.support.tiny_chat_model import save_chat_model
from tests.support.tiny_reward_models import plain_rewards, planted_pairs, save_tiny_model

ITEMS = [("2 + 2?", "4"), ("A colour?", "Blue"), ("Hi", "Go away"), ("Why?", "Because </s> it is")]


def planted(chats):
    return [word_quality(chat[-1]["content"]) for chat in chats]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, seed in (("policy", 0), ("reference", 1)):
        for part in tiny_causal_lm(seed):
            part.save_pretrained(folder / name)
    save_tiny_model(folder / "reward", "qwen3", labels=1)
    save_tiny_model(folder / "headless", "qwen3")
    save_chat_model(folder / "bytes")
    save_chat_model(folder / "base", template=None)
    return folder


@pytest.mark.parametrize(
    ("line", "method"),
    [
        ("score answers.parquet --judge dpo:{}/policy --reference-free sum", "__call__"),
        ("score answers.parquet --judge llm:{}/policy", "__call__"),
        ("score answers.parquet --judge llm:{}/policy", "to"),
        ("score answers.parquet --judge rm:{}/reward", "to"),
        ("train votes.parquet --out out --features {}/policy", "__call__"),
        ("inspect --judge rm:{}/reward --prompt Hi --chosen Yes --rejected No", "__call__"),
    ],
)
def test_a_full_gpu_is_explained(models, tmp_path, monkeypatch, capsys, line, method):
    def full(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.chdir(tmp_path)
    saved(votes := battles(20), tmp_path / "votes.parquet")
    saved(answers(votes, 0), tmp_path / "answers.parquet")
    monkeypatch.setattr(torch.nn.Module, method, full)
    fix = "leave --workers out" if method == "to" else "ran out of memory. Lower --judge-max-length"
    assert fix in command(capsys, *line.format(models).split()).error


def own_logits(model, tokenizer, judge, item, readout):
    ids = judge.question([exchange(item[0], answer) for answer in item[1:]], readout).ids
    assert tokenizer.decode(ids).endswith("assistant\n")
    with torch.no_grad():
        logits = model(torch.tensor([ids])).logits[0, -1].float()
    return lambda word: logits[tokenizer.convert_tokens_to_ids(word)].item()


def test_readouts_are_the_models_own_logits():
    model, tokenizer = tiny_causal_lm(0)
    judge = GenerativeJudge.from_causal_lm(model, tokenizer)
    assert judge.readouts() == ["verdict", "verdict_ab", "likert", "rubric"]
    for item, score in zip(ITEMS, judge.score(ITEMS), strict=True):
        logit = own_logits(model, tokenizer, judge, item, "verdict")
        assert score == pytest.approx(logit("Yes") - logit("No"), abs=1e-4)

    logit = own_logits(model, tokenizer, judge, ITEMS[0], "likert")
    odds = np.exp([logit(str(rating)) for rating in range(1, 6)])
    assert judge.score(ITEMS[:1], "likert") == pytest.approx(
        odds @ range(1, 6) / odds.sum(), abs=1e-4
    )

    logit = own_logits(model, tokenizer, judge, ITEMS[0], "rubric")
    odds = np.exp([logit(str(grade)) for grade in range(1, 10)])
    assert judge.score(ITEMS[:1], "rubric") == pytest.approx(
        odds @ range(1, 10) / odds.sum(), abs=1e-4
    )

    pair, swapped = ("Q?", "one", "two"), ("Q?", "two", "one")
    ab, ba = (own_logits(model, tokenizer, judge, item, "verdict_ab") for item in (pair, swapped))
    expected = (ab("A") - ab("B") - ba("A") + ba("B")) / 2
    assert judge.score([pair, swapped], "verdict_ab") == pytest.approx(
        [expected, -expected], abs=1e-4
    )


def test_a_bf16_model_is_read_in_float32():
    model, tokenizer = tiny_causal_lm(0)
    judge = GenerativeJudge.from_causal_lm(model.to(torch.bfloat16), tokenizer)
    ids = judge.question([exchange(*ITEMS[0])], "verdict").ids
    with torch.no_grad():
        hidden = model.model(torch.tensor([ids])).last_hidden_state[0, -1].float()
    yes, no = model.lm_head.weight[judge.label_ids("verdict")].detach().float()
    assert judge.score(ITEMS[:1]) == pytest.approx((hidden @ (yes - no)).item(), abs=1e-5)


def test_the_last_prefix_is_the_score_and_likert_has_none():
    judge = GenerativeJudge.from_tiny(seed=1)
    for item, readout in ((ITEMS[0], "verdict"), (("Q?", "one", "three"), "verdict_ab")):
        prefixes = judge.score_prefixes(item, readout)
        assert len(prefixes) > 100
        assert prefixes[-1] == pytest.approx(judge.score([item], readout)[0], abs=1e-5)
    with pytest.raises(InputError, match="likert"):
        judge.score_prefixes(ITEMS[0], "likert")


def test_confidence_tells_a_random_model_from_one_that_gives_verdicts():
    checks = [
        GenerativeJudge.from_tiny(seed).validate_judgment_position(ITEMS) for seed in range(5)
    ]
    assert np.mean([check.confidence for check in checks]) < 0.1
    assert not checks[0].validated

    model, tokenizer = tiny_causal_lm(0)
    yes = tokenizer.convert_tokens_to_ids("Yes")
    model.lm_head.bias = torch.nn.Parameter(100.0 * (torch.arange(len(tokenizer)) == yes))
    check = GenerativeJudge.from_causal_lm(model, tokenizer).validate_judgment_position(ITEMS, k=3)
    assert (check.validated, check.confidence, check.k) == (True, 1, 3)


def test_long_answers_are_cut_and_the_question_survives():
    judge = GenerativeJudge.from_tiny(max_length=500, readout="verdict_ab")
    question = judge.question([exchange("Q?", "a" * 900), exchange("Q?", "b" * 9000)], "verdict_ab")
    text = judge.causal.tokenizer.decode(question.ids)
    assert question.cut
    assert len(question.ids) <= 500
    assert all(part in text for part in ("Q?", "a" * 30, "<answer_b>", "b" * 30, "with A or B."))


def test_the_dpo_reward_is_the_log_ratio_over_the_response_alone(models):
    tokenizer = AutoTokenizer.from_pretrained(models / "policy")
    conversation = exchange("A question?", "An answer")
    chat = chat_messages(conversation)
    ids = tokenizer.apply_chat_template(chat)["input_ids"]
    start = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"])

    def log_p(name):
        with torch.no_grad():
            logits = AutoModelForCausalLM.from_pretrained(models / name)(torch.tensor([ids])).logits
        return logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]][start - 1 :].numpy()

    policy = log_p("policy")
    cases = [
        ({"reference": str(models / "reference")}, (policy - log_p("reference")).sum()),
        ({"reference_free": "sum"}, policy.sum()),
        ({"reference_free": "avg"}, policy.mean()),
        ({"reference_free": "norm"}, -np.linalg.norm(policy)),
    ]
    for settings, expected in cases:
        judge = open_judge(f"dpo:{models / 'policy'}", settings=JudgeSettings(**settings))
        assert judge.scorer.score([conversation]).rewards == pytest.approx(expected, abs=1e-4)
        assert bool(judge.cautions) == ("reference_free" in settings)


def test_an_outside_reward_model_gives_the_rewards_of_transformers(models):
    conversations = [side for pair in planted_pairs(3) for side in pair]
    rewards = open_judge(f"rm:{models / 'reward'}").scorer.score(conversations).rewards
    assert rewards == pytest.approx(plain_rewards(models / "reward", conversations), abs=1e-5)


@pytest.mark.parametrize(
    "judge",
    [
        "rm:{}/reward",
        "dpo:{0}/policy --reference {0}/reference",
        "llm:{}/policy",
        "llm:{}/policy --readout verdict_ab",
        "llm:{}/policy --readout likert",
        "python:tests.autoeval.judges.test_judges:planted",
    ],
)
def test_every_judge_ranks_backtests_and_benches(models, tmp_path, capsys, monkeypatch, judge):
    monkeypatch.setattr("autoeval.runtime.progress.shows_bars", lambda: True)
    votes = battles(36, models=strengths(6)).with_columns(count=60)
    source, new = (
        saved(votes, tmp_path / "votes.parquet"),
        saved(answers(votes, 0), tmp_path / "new.parquet"),
    )
    shared = (source, "--judge", *judge.format(models).split(), "--out", tmp_path / "run", "--json")
    ranked = command(capsys, "rank", *shared, "--target", f"file:{new}", "--samples", 10)
    assert row(ranked.json)["low"] < row(ranked.json)["high"]
    if judge.startswith("llm"):
        assert ranked.err.index("confidence 0.00") < ranked.err.index(
            "Scoring" if "_ab" not in judge else "Judging"
        )
        assert any("do not rely" in text for text in ranked.json["warnings"])
    assert len(command(capsys, "backtest", *shared).json["models"]) == 6
    audit = command(capsys, "bench", *shared).json["judges"][0]["audit"]
    assert (audit["flips_with_order"] is not None) == ("verdict_ab" in judge)


def test_one_readout_serves_a_local_and_a_served_judge(models):
    specs = [f"llm:{models / 'policy'}", "api:j"]
    settings = JudgeSettings(base_url="http://127.0.0.1:1/v1", labels=("0", "3", "8"))
    local, served = open_judges(specs, 0, settings.model_copy(update={"readout": "rubric"}))
    assert local.identity["prompt"] == served.identity["prompt"]
    assert local.raw == served.raw is True
    served = open_judges(specs, 0, settings.model_copy(update={"readout": "likert"}))[1]
    assert served.abilities == {"votes"}


def test_the_scale_of_raw_rewards_changes_nothing(tmp_path):
    source = saved(battles(1200, models=strengths(6)), tmp_path / "votes.parquet")
    small, large = (
        pipelines.backtest(
            [source], BacktestSettings(judge=lambda chats, k=k: np.multiply(planted(chats), k) + 7)
        )
        for k in (0.001, 500)
    )
    assert small.arena.mae == pytest.approx(large.arena.mae, abs=0.01)
    assert small.calibrated.mae == pytest.approx(large.calibrated.mae, abs=0.01)
    assert small.arena.mae < 20


def test_a_classifier_is_served_from_the_store_only_if_it_names_its_version(tmp_path):
    class Counting:
        calls = 0

        def __call__(self, chats):
            self.calls += len(chats)
            return planted(chats)

    source, classifier = saved(battles(10), tmp_path / "votes.parquet"), Counting()
    for version, calls in ((None, 20), (None, 40), ("1", 60), ("1", 60), ("2", 80)):
        classifier.version = version
        pipelines.bench([source], BenchSettings(judges=[classifier]), tmp_path / "run")
        assert classifier.calls == calls
    for broken, cause in (
        (lambda _: [1], "one number for each"),
        (lambda c: [np.nan] * len(c), "nan"),
    ):
        with pytest.raises(RunError, match=cause):
            pipelines.bench([source], BenchSettings(judges=[broken]), tmp_path / "run")


@pytest.mark.parametrize(
    ("judge", "cause"),
    [
        ("rm:{}/headless", "no reward head"),
        ("llm:{}/base", "no chat template"),
        ("dpo:{0}/base --reference {0}/bytes", "no chat template"),
        ("llm:{}/bytes", "'Yes' is not a single token"),
        ("llm:{}/policy --readout likert --labels 9,10", "'10' is not a single token"),
        ("dpo:{}/policy", "--reference MODEL"),
        ("dpo:{0}/policy --reference {0}/policy", "its own reference"),
        ("dpo:{0}/policy --reference {0}/bytes", "another vocabulary"),
        ("dpo:{0}/policy --reference {0}/absent", "absent"),
        ('llm:{0}/policy --judge-engine-args {{"seed":1}}', "Add --judge-engine vllm"),
        ("length --readout likert", "cannot honour readout, which is for llm:"),
        ("python:functools:partial", "cannot be made without arguments"),
        ("python:no_such_module:f", "cannot be imported"),
    ],
)
def test_a_judge_that_cannot_work_gets_one_clear_error(models, tmp_path, capsys, judge, cause):
    arguments = (saved(battles(2), tmp_path / "votes.parquet"), "--out", tmp_path / "run")
    assert (
        cause
        in command(capsys, "bench", *arguments, "--judge", *judge.format(models).split()).error
    )


def test_an_empty_response_is_scored_from_its_end_token():
    model, tokenizer = tiny_causal_lm(0)
    tokenizer.chat_template = tokenizer.chat_template.replace("</s>", "</s>;")
    encoder = GenerativeJudge.from_causal_lm(model, tokenizer).encoder
    for response in ("", "?", "Hi"):
        (ids, *_), start = encoder.encode_response(exchange("Q", response))
        assert tokenizer.decode(ids[start:]) == f"{response}</s>;"


def test_what_a_generative_judge_would_misread_is_refused():
    with pytest.raises(InputError, match="start with a space"):
        GenerativeJudge.from_tiny(labels=["Yes", " No"])
    judge, question = GenerativeJudge.from_tiny(), Message("user", (Part("image", "cat.png"),))
    with pytest.raises(InputError, match="holds an image"):
        judge.score([[(question, exchange("Q", "A cat")[1])]])
    with pytest.raises(InputError, match="prompt, response"):
        judge.score([{"prompt": "Q", "response": "A"}])


def test_one_engines_rewards_are_not_stored_as_the_others(models, monkeypatch):
    monkeypatch.setattr("autoeval.judges.neural.vllm_scorer.require_vllm", lambda *_: None)
    plain, named, vllm = (
        open_judge(f"rm:{models / 'reward'}", settings=JudgeSettings(engine=engine)).identity
        for engine in (None, "transformers", "vllm")
    )
    assert plain == named != vllm
