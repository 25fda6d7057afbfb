import json
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from autoeval.data.conversations import conversation_key, message
from autoeval.errors import InputError, RunError
from autoeval.models.collect import collect_responses
from autoeval.models.server_access import find_key
from autoeval.runtime.store import Store
from autoeval.targets.opening import open_target
from data_schemas.targets import TargetSettings
from tests.support.loopback_server import CUT, Reply, completion, echo, failure, serving
from tests.support.tiny_chat_model import ask

MANY = [f"prompt {number}" for number in range(100)]
KEY = "sk-test-0123456789"
CUT_MIDWAY = Reply('{"choices": [', headers={"Content-Length": 999})


def test_settings_reach_a_keyless_server_and_answers_match_their_prompts(server):
    responses = ask(
        "api:m", MANY, temperature=0.3, max_tokens=7, system_prompt="Hi", extra_body={"top_k": 5}
    )
    assert [response.text for response in responses] == [f"Re: {prompt}" for prompt in MANY]
    assert (responses[0].prompt_tokens, responses[0].completion_tokens) == (3, 5)
    body, headers, _ = server.requests[0]
    expected = {"model": "m", "temperature": 0.3, "top_p": 1, "max_tokens": 7, "top_k": 5}
    assert body.items() >= expected.items()
    assert body["messages"][0] == {"role": "system", "content": "Hi"}
    assert "authorization" not in headers


def test_each_prompt_has_its_own_seed_whatever_else_is_asked(server):
    ask("api:m", MANY[:5])
    seeds = {request.prompt: request.body["seed"] for request in server.requests}
    assert len(set(seeds.values())) == 5
    ask("api:m", [MANY[3]])
    assert server.requests[-1].body["seed"] == seeds[MANY[3]]


def test_requests_overlap_up_to_the_concurrency(server):
    together, room, crowded = threading.Barrier(3, timeout=30), threading.Semaphore(3), []

    def respond(request):
        crowded.append(not room.acquire(blocking=False))
        together.wait()
        room.release()
        return echo(request)

    server.respond = respond
    assert {r.status for r in ask("api:m", MANY[:12], concurrency=3, retries=0)} == {"ok"}
    assert not any(crowded)


@pytest.mark.parametrize(
    ("change", "asked_again"),
    [
        ({"concurrency": 2, "retries": 0, "timeout": 9, "name": "other"}, False),
        ({"model": "api:n"}, True),
        ({"revision": "2"}, True),
        ({"temperature": 0}, True),
        ({"top_p": 0.5}, True),
        ({"max_tokens": 9}, True),
        ({"seed": 1}, True),
        ({"system_prompt": "Hi"}, True),
        ({"extra_body": {"top_k": 1}}, True),
        ({"reasoning_tags": ("[", "]")}, True),
    ],
)
def test_the_store_serves_only_what_the_same_settings_produced(server, change, asked_again):
    store = Store()
    ask("api:m", ["a"], store)
    ask(prompts=["a"], store=store, **{"model": "api:m"} | change)
    assert len(server.requests) == 1 + asked_again


@pytest.mark.parametrize(
    "fault", [failure(429, "Slow down"), failure(503, "Queue full"), CUT, CUT_MIDWAY]
)
def test_a_passing_fault_is_retried(server, fault):
    server.respond = lambda request: fault if len(server.requests) == 1 else echo(request)
    assert ask("api:m", ["a"])[0].text == "Re: a"


def test_retry_after_is_obeyed_and_retries_are_bounded(server, monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    server.respond = lambda _: failure(429, "Slow down", retry_after="37")
    assert ask("api:m", ["a"], retries=3)[0].status == "error"
    assert (waits, len(server.requests)) == ([37, 37, 37], 4)


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (failure(503, "Queue full"), 2),
        (failure(429, "Come back tomorrow", retry_after="86400"), 1),
        (failure(400, "Roles must alternate"), 1),
        (CUT, 2),
        (Reply("<html>Gateway</html>"), 1),
        (Reply({"choices": []}), 1),
        (Reply("[" * 100_000), 1),
        (Reply({"error": {"message": "Upstream failed"}}), 1),
        (completion("Half an ans", "abort"), 1),
    ],
)
def test_a_lasting_fault_is_a_status_and_is_tried_again_next_run(server, fault, requests):
    store = Store()
    server.respond = lambda _: fault
    (response,) = ask("api:m", ["a"], store, retries=1)
    assert (response.status, response.text, len(server.requests)) == ("error", "", requests)
    server.respond = echo
    assert ask("api:m", ["a"], store)[0].text == "Re: a"


def test_a_silent_server_times_out(server):
    over = threading.Event()
    server.respond = lambda _: over.wait() and CUT
    (response,) = ask("api:m", ["a"], timeout=0.2, retries=1)
    over.set()
    assert len(server.requests) <= 2
    assert (response.status, response.error) == ("error", "no reply in 0.2 s")


@pytest.mark.parametrize(
    ("reply", "status", "text", "reasoning"),
    [
        (completion(None), "empty", "", None),
        (completion(None, "length", reasoning="Hm"), "unfinished_reasoning", "", "Hm"),
        (completion("4", reasoning_content="Hm"), "ok", "4", "Hm"),
        (completion("<think>Hm</think>4"), "ok", "4", "Hm"),
        (completion(None, refusal="I won't."), "ok", "I won't.", None),
        (completion([{"type": "text", "text": "4"}]), "ok", "4", None),
        (completion("half \ud83d pair"), "ok", "half ? pair", None),
        (completion("Some", "content_filter"), "filtered", "", None),
        (failure(400, "Blocked", "content_policy_violation"), "filtered", "", None),
        (failure(400, "Too much", "context_length_exceeded"), "too_long", "", None),
        (Reply({"message": "maximum context length is 8"}, 400), "too_long", "", None),
    ],
)
def test_replies_are_read(server, reply, status, text, reasoning):
    server.respond = lambda _: reply
    (response,) = ask("api:m", ["a"])
    assert (response.status, response.text, response.reasoning) == (status, text, reasoning)


def test_a_prompt_that_leaves_some_room_gets_it(server):
    overflow = failure(400, "'max_tokens' or 'max_completion_tokens' is too large: 4096.")
    server.respond = lambda r: overflow if "max_tokens" in r.body else completion("Sho", "length")
    (response,) = ask("api:m", ["a"])
    assert (response.text, response.truncated) == ("Sho", True)


def test_a_reasoning_model_gets_the_limit_under_its_new_name(server):
    def respond(request):
        for field in request.body.keys() & {"max_tokens", "top_p"}:
            return failure(400, f"Unsupported parameter: '{field}'", "unsupported_parameter")
        return echo(request)

    server.respond = respond
    assert {r.status for r in ask("api:m", MANY[:4], max_tokens=9, concurrency=1)} == {"ok"}
    assert server.requests[-1].body["max_completion_tokens"] == 9
    assert len(server.requests) == 4 + 2
    with pytest.raises(RunError, match=r"refuses a setting.*top_p"):
        ask("api:m", ["a"], top_p=0.9)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Reply({"error": "Unauthorized"}, 401), "wants a key.*OPENAI_API_KEY"),
        (failure(404, "No such model"), "does not serve 'm'.*served-model"),
        (failure(429, "Pay first", "insufficient_quota"), "no quota"),
    ],
)
def test_a_permanent_error_stops_at_once_and_keeps_finished_work(server, fault, words):
    store = Store()
    server.respond = lambda request: echo(request) if len(server.requests) <= 10 else fault
    with pytest.raises(RunError, match=words):
        ask("api:m", MANY, store, concurrency=1)
    assert len(server.requests) == 11
    server.respond = echo
    assert {response.status for response in ask("api:m", MANY, store)} == {"ok"}
    assert len(server.requests) == 11 + 90


def test_a_server_that_is_down_is_named():
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unserved.getsockname()[1]}/v1"
        with pytest.raises(RunError, match=f"{url} cannot be reached"):
            ask("api:m", MANY, base_url=url, retries=0)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (failure(500, "Engine dead"), "20 of 20.*Engine dead"),
        (completion("<think>Well", "length"), "20 of 20.*Raise max_tokens"),
        (failure(400, "Too much", "context_length_exceeded"), "51 of 51.*too_long"),
    ],
)
def test_a_run_in_which_most_requests_fail_stops_early(server, reply, words):
    server.respond = lambda _: reply
    with pytest.raises(RunError, match=words):
        ask("api:m", MANY, retries=0)


def test_prompts_that_always_fail_do_not_block_a_resumed_run(server):
    store = Store()
    server.respond = lambda r: failure(500, "Bad") if r.prompt in MANY[:25] else echo(r)
    first = ask("api:m", MANY, store, retries=0, concurrency=1)
    assert ask("api:m", MANY, store, retries=0) == first
    assert len(server.requests) == 100 + 25


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_keeps_what_it_had(server, tmp_path, stop):
    path, over, stalled = tmp_path / "store.sqlite", threading.Event(), threading.Event()
    script = f"""
import signal
from pathlib import Path
from autoeval.data.conversations import message
from autoeval.runtime.store import Store
from autoeval.models.collect import collect_responses
from autoeval.targets.opening import open_target
from data_schemas.targets import TargetSettings
signal.signal(signal.SIGINT, signal.default_int_handler)
target = open_target(TargetSettings(model="api:m", concurrency=1))
contexts = {{key: (message("user", key),) for key in "abcde"}}
collect_responses(target, contexts, Store(Path({str(path)!r})))
"""

    def respond(request):
        if request.prompt < "d":
            return echo(request)
        stalled.set()
        return over.wait() and CUT

    server.respond = respond
    target = open_target(TargetSettings(model="api:m"))
    with Store(path) as store, subprocess.Popen([sys.executable, "-c", script]) as run:
        try:
            assert stalled.wait(120)
            namespace = store.namespace({"responses_of": target.identity}, str)
            while len(namespace.get("abc")) < 3 and run.poll() is None:
                over.wait(0.01)
            run.send_signal(stop)
            assert run.wait(60) != 0
        finally:
            over.set()
            run.kill()
        server.respond, server.requests = echo, []
        collect_responses(target, {key: (message("user", key),) for key in "abcde"}, store)
    assert sorted(request.prompt for request in server.requests) == ["d", "e"]


@pytest.mark.parametrize("status", [400, 401, 402, 404])
def test_an_error_marks_what_the_server_said(server, status):
    server.respond = lambda _: failure(status, "I saw (your secret) prompt")
    with pytest.raises(RunError, match="your secret") as raised:
        ask("api:m", [f"prompt {number}" for number in range(30)])
    error = pickle.loads(pickle.dumps(raised.value))  # as it comes back from a worker
    assert "secret" not in str(error).replace(f"({error.quote})", "")


def test_the_key_is_sent_and_never_shown(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY + "\n")
    server.respond = lambda _: failure(401, f"Incorrect key {KEY}")
    with pytest.raises(RunError, match=r"refuses the key.*MY_KEY") as raised:
        ask("api:m", ["a"], api_key_env="MY_KEY")
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    target = open_target(TargetSettings(model="api:m", api_key_env="MY_KEY"))
    assert KEY not in f"{raised.value} {json.dumps(target.identity)} {target.settings}"
    assert target.settings.base_url == server.url


def test_openais_variables_go_only_to_the_server_that_they_are_for(server, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-pass")
    monkeypatch.setenv("MY_KEY", KEY)
    ask("api:m", ["a"])
    assert str(server.requests[0].headers).count("secret") == 4
    with serving(lambda _: failure(401, "Who?")) as other:
        with pytest.raises(RunError, match=r"not sent there unasked.*--api-key-env"):
            ask("api:m", ["a"], base_url=other.url)
        other.respond = echo
        ask("api:m", ["a"], base_url=other.url, api_key_env="MY_KEY")
    assert [one.headers.get("authorization") for one in other.requests] == [None, f"Bearer {KEY}"]
    assert "secret" not in str(other.requests)


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", KEY),
        ("http://localhost:8000/v1", KEY),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.partner.example/v1", None),
    ],
)
def test_whom_the_default_key_is_for(monkeypatch, url, key):
    """Only the choice is tested: nothing is sent."""
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert find_key(TargetSettings(model="api:m", base_url=url)) == key


def test_a_redirect_is_not_followed(server):
    with serving() as other:
        server.respond = lambda _: Reply("", 307, {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(RunError, match="redirects"):
            ask("api:m", ["a"])
        assert other.requests == []


def test_without_an_address_there_is_no_default_host(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(InputError, match="--base-url"):
        open_target(TargetSettings(model="api:m"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"base_url": "127.0.0.1/v1"}, "not a server's address"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "not a server's address"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "login"),
        ({"api_key_env": "AUTOEVAL_UNSET_KEY"}, "AUTOEVAL_UNSET_KEY is not set"),
        ({"api_key_env": KEY}, "is not set"),
        ({"extra_body": {"temperature": 2}}, "cannot hold temperature"),
    ],
)
def test_bad_settings_fail_on_opening(server, settings, words):
    with pytest.raises(InputError, match=words) as raised:
        open_target(TargetSettings(model="api:m", **settings))
    assert KEY not in str(raised.value)


def test_a_history_is_sent_whole_under_one_system_message(server):
    roles = ["system", "user", "assistant", "user"]
    context = tuple(message(role, f"{role} words") for role in roles)
    target = open_target(TargetSettings(model="api:m", system_prompt="Mine"))
    collect_responses(target, {conversation_key(context): context}, Store())
    sent = server.requests[0].body["messages"]
    assert [turn["role"] for turn in sent] == roles
    assert sent[0]["content"] == "Mine\n\nsystem words"
