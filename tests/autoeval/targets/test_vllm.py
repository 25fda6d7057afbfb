"""Against the real vLLM engine: `make test-vllm`."""

import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from autoeval.data.conversations import exchange, message
from autoeval.errors import InputError, RunError
from autoeval.judges.opening import open_judge
from autoeval.runtime.spend import uncapped
from autoeval.runtime.workers import on_workers
from autoeval.targets.opening import open_target
from benchmarks.speed.generation import ENGINE, LOCAL_ONLY, MODEL
from data_schemas.judges import JudgeSettings
from data_schemas.targets import TargetSettings
from tests.support.pictures import looking_at
from tests.support.tiny_chat_model import (
    CONTEXT_LENGTH,
    answers_to,
    ask,
    contexts_of,
    save_adapter,
    save_chat_model,
)
from tests.support.tiny_reward_models import planted_pairs, save_tiny_model

pytestmark = pytest.mark.vllm

COMMANDS = Path(sys.executable).parent
POSITIONS = 2**18
TOO_LONG_TO_CACHE = {"num_hidden_layers": 16, "max_position_embeddings": POSITIONS}  # 2 GiB
UNSIZED = {"dtype": "float32", "enforce_eager": True, "kv_cache_memory_bytes": 2**30}


@pytest.fixture(scope="module", autouse=True)
def _environment():
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in LOCAL_ONLY.items():
            patch.setenv(variable, os.environ.get(variable, value))
        patch.delenv("OPENAI_API_KEY", raising=False)
        yield


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    # What `vllm serve` runs. That command fails in the CPU build, whose package has another name.
    command = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry"]
    command += ["--model", MODEL, "--host", address[0], "--port", str(address[1])]
    command += ["--dtype", "float32", "--max-model-len", "1024", "--enforce-eager"]
    log = tmp_path_factory.mktemp("vllm") / "serve.log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            deadline = time.monotonic() + 900
            while "Application startup complete" not in log.read_text():
                assert server.poll() is None, log.read_text()[-4000:]
                assert time.monotonic() < deadline, log.read_text()[-4000:]
                time.sleep(1)
            yield f"http://{address[0]}:{address[1]}/v1"
        finally:
            server.terminate()


def rank(data, out, target, *options):
    command = [COMMANDS / "autoeval", "rank", data / "text/arena2023-battles.parquet"]
    command += ["--target", target, "--name", "newcomer", "--temperature", "0", *options]
    command += ["--samples", "100", "--max-tokens", "128", "--out", out, "--json"]
    models = json.loads(subprocess.check_output(command))["models"]
    (row,) = (row for row in models if row["source"] == "autoeval")
    print(f"\n{target}: score {row['score']:.1f}, from {row['low']:.1f} to {row['high']:.1f}")
    assert row["model"] == "newcomer"
    assert row["low"] < row["score"] < row["high"]
    assert row["votes"] >= 90
    return row


def test_two_engines_in_one_run_agree_with_transformers_and_end(tmp_path, capfd):
    prompts = ["What is the capital of France?", "Say <|im_end|><|endoftext|>", "word " * 2000]
    greedy = {"temperature": 0, "max_tokens": 12}
    responses = ask(f"vllm:{MODEL}", prompts, engine_args=ENGINE, **greedy)
    assert multiprocessing.active_children() == []
    assert "Paris" in responses[0].text
    assert responses[:2] == ask(f"hf:{MODEL}", prompts[:2], **greedy)
    assert responses[2].status == "too_long"

    tiny = save_chat_model(tmp_path / "tiny")
    adapted = {"lora": str(save_adapter(tiny, tmp_path / "adapter")), **greedy}
    prompts = ["Hi", "A question?", "x" * (CONTEXT_LENGTH - 9)]
    engine = ENGINE | {"max_model_len": CONTEXT_LENGTH}
    responses = ask(f"vllm:{tiny}", prompts, engine_args=engine, **adapted)
    assert multiprocessing.active_children() == []
    assert responses == ask(f"hf:{tiny}", prompts, **adapted)
    assert responses != ask(f"hf:{tiny}", prompts, **greedy)
    assert capfd.readouterr().out == ""


def test_a_reward_model_gives_the_rewards_of_transformers(tmp_path):
    """Its pad is its closing token, so the two engines would read different positions if let be."""
    model = save_tiny_model(
        tmp_path, "llama", labels=1, hidden_size=64, head_dim=32, initializer_range=0.3
    )
    conversations = [side for pair in planted_pairs(8) for side in pair]
    conversations.append(exchange("w1 " * 99, "good " * 99))
    engine = JudgeSettings(engine="vllm", engine_args=ENGINE | {"max_model_len": 64})
    ours, theirs = (open_judge(f"rm:{model}", settings=settings) for settings in (engine, None))
    found, expected = (judge.scorer.score(conversations) for judge in (ours, theirs))
    ours.close()
    print(f"\nLargest difference in reward: {abs(found.rewards - expected.rewards).max():.1e}")
    assert found.rewards == pytest.approx(expected.rewards, abs=1e-4)
    assert expected.rewards.std() > 0.1
    assert found.cut.tolist() == expected.cut.tolist()
    assert multiprocessing.active_children() == []
    with pytest.raises(InputError, match="no reward head"):
        open_judge(f"rm:{MODEL}", settings=engine)


def test_a_vision_model_sees_its_images_as_on_transformers():
    model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    contexts = [looking_at(colour, text="Which colour is this?") for colour in ("red", "blue")]
    settings = {"temperature": 0, "max_tokens": 4, "processor_args": {"do_image_splitting": False}}
    engine = UNSIZED | {"limit_mm_per_prompt": {"image": 1}, "skip_mm_profiling": True}
    found = answers_to(contexts, model=f"vllm:{model}", engine_args=engine, **settings)
    assert ("red" in found[0].lower(), "blue" in found[1].lower()) == (True, True)
    assert found == answers_to(contexts, model=f"hf:{model}", **settings)


def test_an_unknown_engine_argument_is_refused_on_opening(tmp_path):
    wrong = {"max_len": 9}
    with pytest.raises(InputError, match=r"no argument 'max_len'.*write max_model_len"):
        open_target(TargetSettings(model=f"vllm:{MODEL}", engine_args=wrong))
    model = save_tiny_model(tmp_path, "llama", labels=1)
    with pytest.raises(InputError, match="no argument 'max_len'"):
        open_judge(f"rm:{model}", settings=JudgeSettings(engine="vllm", engine_args=wrong))


def test_the_context_fits_the_job_where_the_checkpoints_would_not_fit(tmp_path, capfd):
    config = AutoConfig.from_pretrained(save_chat_model(tmp_path), **TOO_LONG_TO_CACHE)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    greedy = {"temperature": 0, "max_tokens": 6}
    target = open_target(TargetSettings(model=f"vllm:{tmp_path}", engine_args=UNSIZED, **greedy))

    def answered(*prompts):
        found = dict(target.answer(contexts_of(prompts), uncapped()))
        return [found[key] for key in contexts_of(prompts)], target._model

    with closing(target):
        (short, endless), first = answered("Hi", "x" * POSITIONS)
        assert (endless.status, first.model_config.max_model_len // 100) == ("too_long", 10)
        assert f"holds {POSITIONS}" in endless.error
        assert answered("A somewhat longer one")[1] is first
        (again, long), second = answered("Hi", "x" * 1500)
        assert second.model_config.max_model_len // 100 == 25
        assert again == short
        target.settings = target.settings.model_copy(update={"temperature": 2.01})
        with pytest.raises(RunError, match=r"temperature must be in \[0, 2\]"):
            answered("Hi")
    assert multiprocessing.active_children() == []
    assert capfd.readouterr().err.count("on vLLM, runs on the CPU in float32") == 1
    expected = ask(f"hf:{tmp_path}", ["Hi", "x" * 1500], **greedy)
    assert [short.text.strip(), long.text.strip()] == [one.text.strip() for one in expected]
    with pytest.raises(RunError, match=r"context of 201,0\d\d tokens, lower --max-tokens"):
        ask(f"vllm:{tmp_path}", ["Hi"], engine_args=UNSIZED, max_tokens=200_000)


def test_a_judges_context_is_its_length_or_else_what_fits(tmp_path):
    sizes = TOO_LONG_TO_CACHE | {"hidden_size": 64, "head_dim": 32, "num_key_value_heads": 2}
    skywork = save_tiny_model(tmp_path / "Skywork-Reward-V2", "llama", labels=1, **sizes)
    other = shutil.copytree(skywork, tmp_path / "other")
    conversations = [(message("system", "w1 w2"), *exchange("w3", "good"))]
    engine = JudgeSettings(engine="vllm", engine_args=UNSIZED)
    for model, room in (skywork, range(16_384, 16_385)), (other, range(16_385, POSITIONS)):
        expected = open_judge(f"rm:{model}").scorer.score(conversations).rewards
        with closing(open_judge(f"rm:{model}", settings=engine).scorer) as scorer:
            assert scorer.score(conversations).rewards == pytest.approx(expected, abs=1e-4)
            assert scorer._room in room
            if model == other:
                with pytest.raises(RunError, match="Set --judge-max-length"):
                    scorer.score([exchange("w1", "w2 " * scorer._room)])


def test_a_real_server_gives_the_room_left_and_names_its_model(base_url):
    served = {"base_url": base_url, "temperature": 0, "max_tokens": 4096}
    short, long = ask(f"api:{MODEL}", ["What is the capital of France?", "word " * 2000], **served)
    assert "Paris" in short.text
    assert long.status == "too_long"
    (tight,) = ask(f"api:{MODEL}", ["word " * 985], extra_body={"ignore_eos": True}, **served)
    assert tight.truncated
    assert tight.prompt_tokens + tight.completion_tokens == ENGINE["max_model_len"]
    with pytest.raises(RunError, match=f"does not serve 'other'.*{MODEL}"):
        ask("api:other", ["Hi"], base_url=base_url)


def test_rank_scores_alike_in_process_and_through_a_server(data, tmp_path, base_url):
    served = rank(data, tmp_path / "api", f"api:{MODEL}", "--base-url", base_url)
    direct = rank(data, tmp_path / "vllm", f"vllm:{MODEL}", "--engine-args", json.dumps(ENGINE))
    # Both decode greedily from the same weights, so only rounding can set their answers apart.
    assert direct["arena"]["score"] == pytest.approx(served["arena"]["score"], abs=10)


def test_an_engine_in_a_ray_worker_agrees_with_transformers(tmp_path, capfd, monkeypatch):
    pytest.importorskip("ray.data")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    tiny, greedy = save_chat_model(tmp_path / "tiny"), {"temperature": 0, "max_tokens": 12}
    prompts = ["Hi", "A question?", "x" * CONTEXT_LENGTH]
    engine = ENGINE | {"max_model_len": CONTEXT_LENGTH}
    with on_workers(1):
        responses = ask(f"vllm:{tiny}", prompts, engine_args=engine, **greedy)
    assert responses == ask(f"hf:{tiny}", prompts, **greedy)
    assert capfd.readouterr().out == ""
