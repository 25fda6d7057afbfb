"""Each model's reasoning, from a file, a server and an engine in this process."""

import json
from contextlib import suppress

import polars as pl
import pytest
from transformers import AutoTokenizer

import pipelines
from autoeval.checks.answers import check_answers
from autoeval.data.conversations import from_series, message, text_of
from autoeval.data.readers import Reader
from autoeval.errors import CapReached
from autoeval.judges.opening import open_judge
from autoeval.models.collect import collect_responses
from autoeval.models.reasoning import THINKING_TOKENS, strip_reasoning, with_cut_reasoning
from autoeval.runtime.spend import Meter
from autoeval.runtime.store import Store
from autoeval.targets.in_process import Request
from autoeval.targets.opening import open_target
from data_schemas.judges import JudgeSettings
from data_schemas.spend import SpendSettings
from data_schemas.targets import THINK_TAGS, Response, TargetSettings
from pipelines.run.answers import load_answers
from tests.support.loopback_server import completion, failure, serving
from tests.support.prose import essays, facing
from tests.support.tiny_chat_model import TEMPLATE, ask, contexts_of, save_chat_model

ANALYSIS = "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>Paris"
HARMONY = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|return|>"]
GENERATED = {
    "<|channel>thought\nHmm.<channel|>Paris": ["<|channel>", "<channel|>"],
    "[THINK]Hmm.[/THINK]Paris": ["[THINK]", "[/THINK]"],
    ANALYSIS + FINAL: HARMONY,
    "<seed:think>Hmm.</seed:think>Paris": ["<seed:think>", "</seed:think>"],
}
ANSWERED = [
    *((text, "Hmm.") for text in GENERATED),
    (f"<|start|>assistant{ANALYSIS}{FINAL}<|return|>", "Hmm."),
    (FINAL, None),
    (f"{ANALYSIS}<|channel|>commentary<|message|>So.<|end|><|start|>assistant{FINAL}", "Hmm.\nSo."),
    ("<|channel|>final <|constrain|>json<|message|>Paris", None),
    ("analysisHmm.assistantfinalParis", "Hmm."),
    ("analysis Hmm. assistantfinal Paris", "Hmm."),
    ("Hmm.assistantfinalParis", "Hmm."),
    ("assistantfinalParis", None),
    ("finalParis", None),
    ("thought\nHmm.<channel|>Paris", "Hmm."),
    ("<|channel>thought\n<channel|>Paris", None),
    ("Hmm.[/THINK]Paris", "Hmm."),
    ("[THINK]Is </think> a tag?[/THINK]Paris", "Is </think> a tag?"),
    ("<think>\nHmm.\n</think>\n<answer>\nParis\n</answer>", "Hmm."),
    ("<|START_THINKING|>Hmm.<|END_THINKING|><|START_RESPONSE|>Paris<|END_RESPONSE|>", "Hmm."),
    ("<|START_RESPONSE|>Paris<|END_RESPONSE|>", None),
    ("Here is my thought process: Hmm. Here is my response: Paris", "Hmm."),
]


def stripped(text, tags=THINK_TAGS, **fields):
    return strip_reasoning(Response(text=text, **fields), tags)


@pytest.mark.parametrize(("text", "reasoning"), ANSWERED)
def test_only_the_answer_is_left(text, reasoning):
    assert stripped(text) == Response(text="Paris", reasoning=reasoning)


@pytest.mark.parametrize(
    "text",
    [
        "<|channel>thought\nHmm",
        "[THINK]Hmm",
        ANALYSIS,
        "<|channel|>analysis<|message|>Hmm",
        "analysisHmm",
    ],
)
def test_reasoning_that_never_ends_is_no_answer(text):
    assert (stripped(text).status, stripped(text).text) == ("unfinished_reasoning", "")


@pytest.mark.parametrize(
    "text",
    [
        *("analysis of its parts shows a tool.", "finally, yes", "thoughts\nvary"),
        *("finalScore = 3", "analysisResult.append(1)", "final int x = 1;"),
        "Split the text at `assistantfinal`, or at the word assistantfinal.",
        "Mistral ends its reasoning with `[/THINK]`, and Qwen with `</think>`.",
        f"gpt-oss writes {FINAL}.",
        "Dear Sam,\nHere is my response: no.",
        "<answer>4</answer>",
        *("Here is my thought process: add them.", "Mistral closes with [/THINK]."),
        *("Use </think> to close it.", "```\ntext.split(' </think> ')[-1]\n```"),
    ],
)
def test_an_answer_that_only_looks_so_stays_whole(text):
    assert stripped(text) == Response(text=text)


def test_markers_given_as_tags_do_not_keep_a_final_channel_in_the_answer():
    assert stripped(FINAL, ("<|channel|>analysis<|message|>", "<|end|>")).text == "Paris"


@pytest.mark.parametrize(
    ("content", "text"),
    [("<think>hmm</think>Paris", "Paris"), ("hmm</think>Paris", "Paris"), ("A </think>.", None)],
)
def test_reasoning_that_a_server_also_sets_apart_is_not_judged(content, text):
    assert stripped(content, reasoning="hmm") == Response(text=text or content, reasoning="hmm")


def test_a_cut_reply_without_markers_is_reasoning_if_every_whole_one_has_reasoned():
    cut = {"cut": Response(text="Well", truncated=True)}
    thinking = with_cut_reasoning({"a": stripped("Hm</think>4")} | cut)
    assert (thinking["cut"].status, thinking["cut"].reasoning) == ("unfinished_reasoning", "Well")
    assert with_cut_reasoning({"a": stripped("4")} | cut)["cut"].status == "ok"


def test_files_servers_and_incumbents_are_read_by_the_same_table(tmp_path):
    texts = {f"prompt {at}": text for at, (text, _) in enumerate(ANSWERED)}
    pl.DataFrame({"prompt": list(texts), "response": list(texts.values())}).write_csv(
        file := tmp_path / "answers.csv"
    )
    with serving(lambda request: completion(texts[request.prompt])) as server:
        served = ask("api:m", texts, base_url=server.url)
    assert {response.text for response in (*served, *ask(f"file:{file}", texts))} == {"Paris"}
    incumbents = from_series(load_answers(str(file), Reader())["conversation"])
    assert {text_of(turns[-1]) for turns in incumbents} == {"Paris"}


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
PARTS = [THOUGHT, {"type": "redacted_thinking", "data": "x"}, {"type": "text", "text": "Paris"}]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("as_messages", [True, False])
def test_parts_that_are_thinking_are_set_apart(tmp_path, suffix, as_messages):
    def row(prompt, parts):
        chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": parts}]
        return {"messages": chat} if as_messages else {"prompt": prompt, "response": parts}

    rows, file = [row("a", PARTS), row("b", [THOUGHT])], tmp_path / f"answers.{suffix}"
    if suffix == "csv":
        cells = [{k: v if k == "prompt" else json.dumps(v) for k, v in r.items()} for r in rows]
        pl.DataFrame(cells).write_csv(file)
    else:
        file.write_text("\n".join(map(json.dumps, rows)))
    assert pipelines.check(str(file)).outcomes == {"answered": 1, "failed": 1}
    assert ask(f"file:{file}", "a") == [Response(text="Paris", reasoning="Hmm.")]


def test_thinking_parts_from_a_server_are_kept_as_reasoning():
    with serving(lambda _: completion(PARTS)) as server:
        (response,) = ask("api:m", "a", base_url=server.url)
    assert (response.text, response.reasoning) == ("Paris", "Hmm.")


def local(folder, special, template=TEMPLATE, **settings):
    tokenizer = AutoTokenizer.from_pretrained(save_chat_model(folder, template=template))
    tokenizer.add_tokens(special, special_tokens=True)
    tokenizer.save_pretrained(folder)
    return open_target(TargetSettings(model=f"hf:{folder}", **settings))


def generated(target, text):
    """What the target makes of the tokens of this text, had its model written them."""
    chat = target._format
    request = Request("key", chat.encode((message("user", "Hi"),)), 99, 0)
    ids = chat.tokenizer.encode(f"{text}</s>", add_special_tokens=False)
    response = target._response(request, ids, truncated=False)
    return strip_reasoning(response, target.settings.reasoning_tags)


@pytest.mark.parametrize(("text", "special"), GENERATED.items())
def test_markers_outlive_decoding_though_they_are_special_tokens(tmp_path, text, special):
    target = local(tmp_path, special)
    response = generated(target, text)
    assert (response.text, response.reasoning, response.strange_tokens) == ("Paris", "Hmm.", False)
    assert "reasoning_markers" in target.identity  # or answers that were stored glued would serve


def test_a_token_that_ends_a_turn_elsewhere_is_no_marker_without_its_fellows(tmp_path):
    target = local(tmp_path, ["<|end|>"])
    assert generated(target, "Paris<|end|>").text == "Paris"
    assert "reasoning_markers" not in target.identity


def test_special_tokens_of_no_known_use_are_noticed_until_they_are_named(tmp_path):
    tags, text = ("[MULL]", "[DONE]"), "[MULL]Hmm. [DONE]Paris"
    assert generated(local(tmp_path, list(tags)), text).strange_tokens
    named = generated(local(tmp_path, list(tags), reasoning_tags=tags), text)
    assert (named.text, named.strange_tokens) == ("Paris", False)


@pytest.mark.parametrize(
    ("ending", "settings", "limit"),
    [
        ("", {}, 4096),
        ("<think>\n", {}, THINKING_TOKENS),
        ("{# <|channel|>analysis<|message|> #}", {}, THINKING_TOKENS),
        ("<think>\n\n</think>\n\n", {}, 4096),
        ("<think>\n", {"max_tokens": 4096}, 4096),
    ],
)
def test_a_template_that_thinks_gets_room_unless_a_limit_is_set(tmp_path, ending, settings, limit):
    template = TEMPLATE.partition("{% if thinking")[0] + ending
    assert local(tmp_path, [], template, **settings).settings.max_tokens == limit


def thinking_for(tokens, cut="<think>Well"):
    def respond(request):
        fits = request.body["max_tokens"] >= tokens
        return completion("<think>Well</think>Paris") if fits else completion(cut, "length")

    return respond


@pytest.mark.parametrize("cut", ["<think>Well", None, "<think>Well</think>Par"])
def test_a_served_model_that_runs_out_while_thinking_gets_more_tokens(cut, capsys):
    with serving(thinking_for(9000, cut)) as server:
        store, url = Store(), {"base_url": server.url, "concurrency": 1}
        assert {response.text for response in ask("api:m", "abc", store, **url)} == {"Paris"}
        limits = [request.body["max_tokens"] for request in server.requests]
        assert (limits[0], limits[-3:]) == (4096, [THINKING_TOKENS] * 3)
        assert capsys.readouterr().err.count("32,768") == 1
        # The same number as the user's choice is not served the longer answers, nor the reverse.
        assert {r.text for r in ask("api:m", "abc", store, max_tokens=4096, **url)} <= {"", "Par"}
        assert {response.text for response in ask("api:m", "abc", store, **url)} == {"Paris"}


@pytest.mark.parametrize("first_whole", [None, 6])
def test_reasoning_that_the_template_opened_gets_more_tokens_too(first_whole):
    def respond(request):
        fits = request.body["max_tokens"] > 4096 or len(server.requests) == first_whole
        return completion("Well</think>Paris") if fits else completion("Well", "length")

    with serving(respond) as server:
        responses = ask("api:m", list(map(str, range(30))), base_url=server.url, concurrency=1)
    assert {response.text for response in responses} == {"Paris"}
    assert len(server.requests) < 30 + 12


def test_a_capped_run_does_not_pay_again_to_learn_the_higher_limit():
    def respond(request):
        reply = thinking_for(9000)(request)
        reply.body["usage"]["completion_tokens"] = min(9000, request.body["max_tokens"])
        return reply

    with serving(respond) as server:
        store, settings = Store(), TargetSettings(model="api:m", base_url=server.url)
        for _ in range(4):
            account = Meter(SpendSettings(max_total_tokens=35_000)).accounts["target"]
            with suppress(CapReached):
                found = collect_responses(open_target(settings), contexts_of("abc"), store, account)
    assert {response.text for response in found.values()} == {"Paris"}
    assert len(server.requests) <= 6


@pytest.mark.parametrize(
    ("said", "cap"),
    [("the valid range of max_tokens is [1, 8192]", 10**6), ("maxOutputTokens is too high", None)],
)
def test_a_higher_limit_that_is_refused_is_given_up(said, cap):
    def respond(request):
        if request.body["max_tokens"] > 8192:
            return failure(400, said)
        return thinking_for(9000 if request.prompt == "a" else 1)(request)

    with serving(respond) as server:
        target = open_target(TargetSettings(model="api:m", base_url=server.url))
        account = Meter(SpendSettings(max_total_tokens=cap)).accounts["target"]
        responses = collect_responses(target, contexts_of("abcdef"), Store(), account).values()
    assert [one.status for one in responses] == ["unfinished_reasoning", *["ok"] * 5]


def test_a_stored_answer_is_judged_as_it_was_when_it_came():
    with serving(lambda _: completion("<think>a</think><think>b</think>c")) as server:
        store = Store()
        first, again = (ask("api:m", "a", store, base_url=server.url) for _ in range(2))
    assert first == again


def test_a_long_answer_without_reasoning_keeps_its_limit():
    with serving(lambda _: completion("Paris is", "length")) as server:
        assert ask("api:m", "a", base_url=server.url)[0].truncated
        assert len(server.requests) == 1


def test_an_answer_that_an_earlier_release_stored_with_its_reasoning_is_split():
    with serving() as server:
        target = open_target(TargetSettings(model="api:m", base_url=server.url))
        store, contexts = Store(), contexts_of("a")
        old = json.dumps({"status": "ok", "text": "analysisHmm.assistantfinalParis"})
        store.namespace({"responses_of": target.identity}, str).put(dict.fromkeys(contexts, old))
        assert [r.text for r in collect_responses(target, contexts, store).values()] == ["Paris"]
        assert not server.requests


PROMPTS, ANSWERS = essays()
OPPONENTS = essays(seed=1)[1]


def doubts(answers, **columns):
    battles = facing(PROMPTS, answers, OPPONENTS).with_columns(**columns)
    return [doubt.kind for doubt in check_answers(battles).doubts]


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        ("<reasoning>{}</reasoning>\n{}", "reasoning"),
        ("◁think▷{}◁/think▷ {}", "reasoning"),
        ("{}\n</scratchpad>\n{}", "reasoning"),
        ("<mull>{}</mull>\n{}", "reasoning"),
        ("[DRAFT]{}[/DRAFT] {}", "reasoning"),
        ("<|begin_of_thought|>{}<|end_of_thought|> {}", "reasoning"),
        ("Thinking...\n{}\n...done thinking.\n\n{}", "reasoning"),
        ("{}{}", "run_together"),
    ],
)
def test_markers_that_are_unknown_or_gone_raise_a_doubt(form, kind):
    thoughts = [f"{answer.split('. ')[1]}." for answer in OPPONENTS]
    assert doubts(list(map(form.format, thoughts, ANSWERS)))[0] == kind


def test_a_bare_label_is_dropped_and_raises_a_doubt_where_markers_may_be_gone(tmp_path):
    assert stripped("thought\nParis") == Response(text="Paris", unmarked=True)
    here = generated(local(tmp_path, ["<|channel>", "<channel|>"]), "thought\nParis")
    assert (here.text, here.unmarked) == ("Paris", False)
    assert doubts(ANSWERS, unmarked=True) == ["reasoning"]
    assert doubts(ANSWERS, unmarked=pl.int_range(pl.len()) % 4 == 0) == []


def test_strange_tokens_raise_a_doubt_and_plain_answers_none():
    assert doubts(ANSWERS, strange_tokens=True) == ["reasoning"]
    assert doubts([f"<b>Yes.</b> {answer}" for answer in ANSWERS[:30]] + ANSWERS[30:]) == []


@pytest.mark.parametrize(
    ("opening", "lead"),
    [
        ("a:", ""),
        ("a:<think>\n", "</think>\n\n"),
        ("a:<think>\n\n</think>\n\n", ""),
        ("{# <|channel|>analysis<|message|> #}<|start|>assistant", "<|channel|>final<|message|>"),
        ("Think between [THINK] and [/THINK] first. a:", "[THINK][/THINK]"),
    ],
)
def test_a_local_judge_is_read_where_its_answer_starts(tmp_path, opening, lead):
    template = "{{ messages[0].content }}</s>{% if add_generation_prompt %}OPENING{% endif %}"
    save_chat_model(
        tmp_path, template=template.replace("OPENING", opening.replace("\n", "{{ '\\n' }}"))
    )
    judge = open_judge(f"llm:{tmp_path}", settings=JudgeSettings(labels=("Y", "N")))
    encoder = judge.generative.encoder
    ids = encoder.encode_question({"text": "Hi"}, lambda texts: texts["text"]).ids
    assert encoder.tokenizer.decode(ids).endswith(opening.rpartition("#}")[2] + lead)
    assert judge.identity.get("lead", "") == lead
