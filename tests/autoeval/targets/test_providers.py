"""What hosted providers are reported to do, played by a server on this machine."""

import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pytest

from autoeval.errors import CapReached, InputError, RunError
from autoeval.models.collect import collect_responses
from autoeval.runtime.hashing import digest
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Namespace, Store
from autoeval.targets.opening import open_target
from data_schemas.spend import SpendSettings
from data_schemas.targets import TargetSettings
from tests.support.loopback_server import Reply, completion, echo, failure
from tests.support.tiny_chat_model import ask, contexts_of

MANY = [f"prompt {number}" for number in range(100)]
PAIR = "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
KEY = "sk/test+0123456789"


def refusing_the_pair(request):
    return failure(400, PAIR) if {"temperature", "top_p"} <= request.body.keys() else echo(request)


def refusing_both(request):
    for field in sorted(request.body.keys() & {"temperature", "top_p"}):
        return failure(400, f"`{field}` is deprecated for this model.")
    return echo(request)


@pytest.mark.parametrize(
    ("respond", "settings", "sent"),
    [
        (refusing_the_pair, {}, {"temperature": 0.7}),
        (refusing_the_pair, {"temperature": 0.2}, {"temperature": 0.2}),
        (refusing_the_pair, {"top_p": 0.9}, {"top_p": 0.9}),
        (refusing_the_pair, {"top_p": 0.9, "temperature": 1}, {"top_p": 0.9}),
        (refusing_both, {}, {}),
        (refusing_both, {"temperature": 1, "top_p": 1}, {}),
    ],
)
def test_a_default_that_is_refused_is_given_up_with_a_note(server, capsys, respond, settings, sent):
    server.respond = respond
    assert {response.status for response in ask("api:m", MANY[:20], **settings)} == {"ok"}
    body = server.requests[-1].body
    assert {name: body[name] for name in ("temperature", "top_p") if name in body} == sent
    assert capsys.readouterr().err.count("m refuses") == 2 - len(sent)


@pytest.mark.parametrize(
    ("respond", "settings"),
    [
        (refusing_the_pair, {"temperature": 0.2, "top_p": 0.9}),
        (refusing_both, {"temperature": 0.7}),
        (refusing_both, {"top_p": 0.9}),
    ],
)
def test_a_value_that_the_user_set_stops_the_run_at_once(server, respond, settings):
    server.respond, store = respond, Store()
    if settings == {"temperature": 0.7}:  # answers at the server's own temperature are not these
        ask("api:m", MANY, store)
        server.requests.clear()
    with pytest.raises(RunError, match=f"refuses a setting.*Change {min(settings)}"):
        ask("api:m", MANY, store, concurrency=1, **settings)
    assert len(server.requests) <= 2


def test_our_token_limit_is_given_up_where_it_is_out_of_range(server):
    refusal = failure(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 2048]")
    server.respond = lambda request: refusal if "max_tokens" in request.body else echo(request)
    assert ask("api:m", "a")[0].status == "ok"
    with pytest.raises(RunError, match="Change max_tokens"):
        ask("api:m", "a", max_tokens=3000)


def test_a_prompt_that_speaks_of_a_setting_changes_none(server):
    prompt = "What temperature must an oven be, and is my API key invalid?"
    server.respond = lambda r: failure(400, f"Bad: {prompt}") if r.prompt == prompt else echo(r)
    responses = ask("api:m", [prompt, *MANY[:9]], concurrency=1, temperature=0.2)
    assert [response.status for response in responses] == ["error", *["ok"] * 9]
    assert {request.body["temperature"] for request in server.requests} == {0.2}


def moderated(status, prompt):
    said = 'm requires moderation on P. Your input was flagged for "harassment".'
    metadata = {"reasons": ["harassment"], "flagged_input": prompt}
    return Reply({"error": {"code": 403, "message": said, "metadata": metadata}}, status)


@pytest.mark.parametrize("status", [403, 200])
def test_one_moderated_prompt_is_a_filtered_answer_and_is_not_repeated(server, status):
    server.respond = lambda r: moderated(status, r.prompt) if r.prompt == "rude" else echo(r)
    first, *others = ask("api:m", ["rude", *MANY[:5]])
    assert (first.status, {other.status for other in others}) == ("filtered", {"ok"})
    assert "harassment" in first.error
    assert "rude" not in first.error


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (completion("Half", "content_filter: RECITATION"), "filtered"),
        (Reply({"choices": [{"finish_reason": "content_filter: OTHER"}]}), "filtered"),
        (completion("Half", "SAFETY"), "filtered"),
        (failure(400, "Inappropriate content.", "data_inspection_failed"), "filtered"),
        (completion("Half", "insufficient_system_resource"), "error"),
        (failure(403, "Content violates usage guidelines. API key ID: 1"), "filtered"),
        (failure(403, "This request was blocked."), "error"),
        (failure(429, "Rate limit reached for the moderation service"), "error"),
        (failure(413, "Too many tokens per minute", "rate_limit_exceeded"), "error"),
        (Reply({"choices": [{"message": {"content": "Half"}, "error": {"code": 502}}]}), "error"),
        (Reply(completion("Half").body | {"error": {"code": 502}}), "error"),
        (completion("Let me look.", function_call={"name": "f"}), "error"),
        (completion("Half", "never_seen_before"), "error"),
        (completion("Let me look that up.", "tool_calls"), "error"),
        (completion("Let me look that up.", tool_calls=[{"id": "1"}]), "error"),
        *((completion("Whole", ending), "ok") for ending in ("STOP", "eos", "end_turn", None)),
        (completion("Whole", tool_calls=[]), "ok"),
    ],
)
def test_only_a_known_ending_is_ok(server, reply, status):
    server.respond = lambda _: reply
    (response,) = ask("api:m", "a")
    assert (response.status, response.text) == (status, "Whole" * (status == "ok"))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (failure(400, "API key not valid. Please pass a valid API key."), "wants a key"),
        (failure(403, "Forbidden"), "wants a key"),
        (failure(400, "Your credit balance is too low to access the API."), "no quota"),
    ],
)
def test_a_dead_key_stops_at_once_whatever_its_status(server, reply, words):
    server.respond = lambda _: reply
    with pytest.raises(RunError, match=words):
        ask("api:m", MANY, concurrency=1)
    assert len(server.requests) == 1


@contextmanager
def endless(head, part, pause):
    """A server whose reply never ends."""
    over = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1 << 16)
            with suppress(OSError):
                self.request.sendall(b"HTTP/1.1 " + head)
                while not over.wait(pause):
                    self.request.sendall(part)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            over.set()
            server.shutdown()


@pytest.mark.parametrize(("head", "part"), [(b"200 OK\r\n\r\n", b"\n"), (b"200 OK\r\nX: ", b"y")])
def test_the_timeout_bounds_a_try_that_trickles(head, part):
    with endless(head, part, 0.02) as url:
        (response,) = ask("api:m", "a", base_url=url, timeout=0.3, retries=0)
    assert (response.status, response.error) == ("error", "no reply in 0.3 s")


@pytest.mark.parametrize("status", [b"200 OK", b"500 Broken"])
def test_a_reply_is_not_read_past_its_limit(status):
    with endless(status + b"\r\n\r\n", b"x" * 10**6, 0) as url:
        (response,) = ask("api:m", "a", base_url=url)
    assert (response.status, response.error) == ("error", "the reply is over 8 MB")


def counts(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion}


@pytest.mark.parametrize(
    "usage",
    [
        *(counts(n, n) for n in (0, -1000, 1, 12.5, "many", float("nan"), None)),
        *(counts(20, n) for n in (500, 10**12, 10**320)),
        *({"total_tokens": 10**12}, None, "none", [1]),
    ],
    ids=lambda usage: str(usage)[:60],
)
def test_a_cap_holds_whatever_the_counts_say(server, usage):
    server.respond = lambda _: Reply(completion("word " * 400).body | {"usage": usage})
    meter, store = Meter(SpendSettings(max_total_tokens=6000)), Store()
    target = open_target(TargetSettings(model="api:m"))
    with pytest.raises(CapReached):
        collect_responses(target, contexts_of(MANY), store, meter.accounts["target"])
    assert len(server.requests) == 4  # as with the true counts, 20 and 500
    assert len(store.namespace({"responses_of": target.identity}, str).get(contexts_of(MANY))) == 4


SPELLINGS = [KEY, KEY.replace("/", "\\/"), quote(KEY, safe=""), KEY.replace("+", "\\u002B")]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("status", [401, 200])
def test_an_echoed_key_is_hidden_however_it_is_spelt(server, monkeypatch, spelling, status):
    monkeypatch.setenv("MY_KEY", KEY)
    server.respond = lambda _: Reply(f'Bad key "{spelling}" {"x" * 400}', status)
    with pytest.raises(RunError, match=r'Bad key "\[key\]"'):
        ask("api:m", MANY, api_key_env="MY_KEY")


def test_a_key_in_extra_body_may_be_a_variable_and_changes_no_answer(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    store = Store()
    ask("api:m", "a", store, extra_body={"auth": {"id": "${MY_KEY}"}, "x": "Bearer ${MY_KEY}"})
    ask("api:m", "a", store, extra_body={"auth": {"id": "rotated-key"}, "x": "Bearer ${MY_KEY}"})
    ((body, *_),) = server.requests
    assert (body["auth"], body["x"]) == ({"id": KEY}, f"Bearer {KEY}")
    for value, words in ("${AUTOEVAL_UNSET}", "AUTOEVAL_UNSET is not set"), ("[key]", "variable"):
        with pytest.raises(InputError, match=words):
            ask("api:m", "a", extra_body={"api_key": value})
    with pytest.raises(InputError, match=r"cannot honour extra_body.*\[key\]"):
        ask("hf:m", "a", extra_body={"api_key": "misplaced"})


def test_only_keys_are_left_out_of_recorded_settings():
    plain = {"prompt_cache_key": "run-1", "stop": ["</s>"], "eos_token": "</s>", "top_k": 5}
    secret = {"apiKey": "a", "headers": {"Authorization": "b"}, "url": "http://me:c@127.0.0.1/v1"}
    plain |= {"sort_key": "throughput", "response_format": {"password": {"type": "string"}}}
    named = dict.fromkeys(["jwt", "bearer", "api_key_2", "partner_key"], "0123456789abcdef")
    settings = TargetSettings(model="api:m", extra_body=plain | secret | named)
    hidden = {"apiKey": "[key]", "headers": {"Authorization": "[key]"}, "url": "[key]"}
    assert json.loads(settings.model_dump_json())["extra_body"] == plain | hidden | dict.fromkeys(
        named, "[key]"
    )


def test_a_key_in_an_answer_that_an_earlier_release_stored_is_erased(server, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", KEY)
    target = open_target(TargetSettings(model="api:m", api_key_env="MY_KEY"))
    with Store(path := tmp_path / "store.sqlite") as store:
        old = dict.fromkeys(contexts_of("a"), json.dumps({"text": f"Use {KEY}"}))
        store.namespace({"responses_of": target.identity}, str).put(old)
        assert ask("api:m", "a", store, api_key_env="MY_KEY")[0].text == "Use [key]"
    assert KEY.encode() not in path.read_bytes()


def test_a_store_that_recorded_a_key_keeps_its_answers_and_loses_the_key(tmp_path):
    producer = {"responses_of": {"extra_body": {"api_key": KEY}}}
    with Store(path := tmp_path / "store.sqlite") as store:
        with store.transaction() as database:
            row = digest(producer), json.dumps(producer)
            database.execute("INSERT INTO producers VALUES (?, ?)", row)
        Namespace(store, digest(producer)).put({"a": "answer"})
    assert KEY.encode() in path.read_bytes()
    with Store(path) as store:
        assert store.namespace(producer, str).get("a") == {"a": "answer"}
    assert KEY.encode() not in path.read_bytes()
