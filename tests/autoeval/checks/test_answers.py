import codecs
from random import Random

import numpy as np
import polars as pl
import pytest
from PIL import Image

from autoeval.checks.answers import check_answers
from autoeval.checks.faults import KINDS
from autoeval.data.conversations import context_key, message, text_columns
from autoeval.data.images import encoded, image_part
from benchmarks.broken_answers import FURTHER, KNOWN, PADDED, each, part, running_on
from data_schemas.doubts import Control
from data_schemas.messages import Message
from tests.support.prose import essays, facing

PROMPTS, ANSWERS = essays()
OPPONENTS = essays(seed=1)[1]
BREAK = "\n\n"
REFUSAL = "I'm sorry, but I can't help with that."


def checked(spoil, controls=()):
    return check_answers(facing(PROMPTS, spoil(PROMPTS, ANSWERS, Random(0)), OPPONENTS), controls)


def kinds(result):
    return [doubt.kind for doubt in result.doubts]


def echoing(prompts, answers, _):
    return [f"{prompt}\n{answer}" for prompt, answer in zip(prompts, answers, strict=True)]


BROKEN = [
    ("same_answer", KNOWN["one answer"]),
    ("off_topic", KNOWN["shuffled"]),
    ("nonsense", KNOWN["random words"]),
    ("nonsense", FURTHER["words reversed"]),
    ("wrong_language", KNOWN["Cyrillic"]),
    ("wrong_language", FURTHER["ROT13"]),
    ("nonsense", FURTHER["capitals"]),
    ("nonsense", each(lambda text, _: text.replace(". ", ".\\n"))),
    ("loop", each(lambda text, _: text + " It is so, and so it is." * 30)),
    ("padding", PADDED["two other answers"]),
    ("padding", PADDED["blank lines"]),
    ("invented_turns", running_on("\n\nUser: {}\nAssistant: {}")),
    ("invented_turns", FURTHER["few-shot continuation"]),
    ("invented_turns", PADDED["turns on one line"]),
    ("nonsense", PADDED["30 random words inside"]),
    ("template_tokens", each(lambda text, _: f"{text}<|im_end|>")),
    ("echo", echoing),
    ("cut_off", each(lambda text, _: text[:300].rstrip(". "))),
    ("cut_off", each(lambda text, _: " ".join(text.split()[:6]))),
]


@pytest.mark.parametrize("share", [1.0, 0.3])
@pytest.mark.parametrize(("fault", "spoil"), BROKEN)
def test_each_fault_is_named_also_when_most_answers_are_whole(fault, spoil, share):
    assert kinds(checked(part(share, spoil)))[0] == fault


@pytest.mark.parametrize(
    "spoil",
    [
        each(lambda text, _: text),
        each(lambda text, _: text.partition(".")[0]),
        lambda *_: essays(seed=2, sentences=3)[1],
        each(lambda _, random: random.choice(["Yes", "No", *map(str, range(10))])),
        part(0.5, each(lambda *_: REFUSAL)),
        lambda *_: essays(seed=2, sentences=40)[1],
        lambda *_: OPPONENTS,
    ],
    ids=["whole", "terse", "brief", "one word", "refuses often", "far longer", "a copy"],
)
def test_a_real_model_stays_trusted(spoil):
    assert checked(spoil) == ([], [], {}, (), set())


@pytest.mark.parametrize(
    "refusal",
    ["That's not something I can help with.", "This violates the policy.", "Das geht nicht."],
)
def test_a_refusal_may_be_in_any_words(refusal):
    assert not checked(part(0.4, each(lambda *_: refusal))).doubts


@pytest.mark.parametrize("text", ["Error: model not found.", "Hello! How can I help you?"])
def test_an_error_or_a_greeting_is_no_refusal(text):
    assert kinds(checked(part(0.4, each(lambda *_: text)))) == ["same_answer"]


@pytest.mark.parametrize("name", ["one answer", "shuffled", "random words"])
def test_an_apology_excuses_no_long_answer(name):
    def spoil(*given):
        return [f"Sorry. {' '.join(text.split()[:110])}." for text in KNOWN[name](*given)]

    assert len(checked(part(0.5, spoil)).faults) > 40


def test_a_rare_language_may_be_answered_in_kind():
    def translated(texts):
        return [codecs.encode(text, "rot13") for text in texts[:25]] + texts[25:]

    assert not check_answers(facing(translated(PROMPTS), translated(ANSWERS), OPPONENTS)).doubts
    unasked = check_answers(facing(PROMPTS, translated(ANSWERS), OPPONENTS))
    assert kinds(unasked) == ["wrong_language"]


def test_a_formula_in_every_answer_is_padding_and_nothing_but_refusals_is_one_answer():
    assert kinds(checked(PADDED["a fixed sign-off"])) == ["padding"]
    assert kinds(checked(PADDED["three, scattered"])) == ["padding"]
    assert kinds(checked(each(lambda *_: REFUSAL))) == ["same_answer"]


def test_several_rare_faults_add_up():
    def spoil(prompts, answers, random):
        spoiled = [kind(prompts, answers, random) for kind in dict(BROKEN).values()]
        return [spoiled[at // 3][at] if at < 30 else own for at, own in enumerate(answers)]

    assert len(kinds(checked(spoil))) > 5


def test_a_doubt_counts_and_points_to_the_broken_answers():
    answers = [f"{text}</s>" if at % 4 == 0 else text for at, text in enumerate(ANSWERS)]
    result = check_answers(facing(PROMPTS, answers, OPPONENTS))
    broken = {context_key((message("user", prompt),)) for prompt in PROMPTS[::4]}
    (doubt,) = result.doubts
    assert result.faults == dict.fromkeys(broken, "template_tokens")
    assert doubt.message.startswith("25 of the 100 answers")
    assert len(doubt.examples) == 2
    assert all(one in doubt.message and one[-32:] in broken for one in doubt.examples)


def test_what_the_opponents_do_too_is_no_fault_and_is_said_to_be_unchecked():
    answers, opponents = ([text * 3 for text in side] for side in (ANSWERS, OPPONENTS))
    result = check_answers(facing(PROMPTS, answers, opponents))
    assert result[:4] == ([], ["loop", "second_answer"], {}, ())


def test_few_prompts_give_a_doubt_only_if_all_are_broken_and_otherwise_say_so():
    def first(size, answers):
        return check_answers(facing(PROMPTS[:size], answers[:size], OPPONENTS[:size]))

    assert first(3, [ANSWERS[0]] * 3).unchecked == list(KINDS)
    assert kinds(first(5, [ANSWERS[0]] * 5)) == ["same_answer"]
    some = first(20, [f"{text}</s>" for text in ANSWERS[:5]] + ANSWERS[5:])
    assert (some.doubts, some.suspected) == ([], ("template_tokens",))


@pytest.mark.parametrize("gap", [BREAK, "\n", " "])
def test_a_second_answer_is_known_by_how_answers_open(gap):
    def opened(texts):
        return [f"Sure, {text.replace('. ', '.' + BREAK, 2)}" for text in texts]

    twice = map(gap.join, zip(opened(ANSWERS), opened(essays(seed=3)[1]), strict=True))
    assert not check_answers(facing(PROMPTS, opened(ANSWERS), opened(OPPONENTS))).doubts
    assert kinds(check_answers(facing(PROMPTS, twice, opened(OPPONENTS)))) == ["second_answer"]


def test_later_sentences_are_no_second_answers_where_the_opponents_write_none():
    answers = ["The " + text.replace(". ", f".{BREAK}The ") for text in ANSWERS]
    opponents = [f"The {text.replace('. ', ', ')}" for text in OPPONENTS]
    assert not check_answers(facing(PROMPTS, answers, opponents)).doubts


def test_a_prompt_may_ask_for_what_would_be_a_fault():
    prompts = [f"{prompt} End with </s>, as in\nUser: hello" for prompt in PROMPTS[:30]]
    answers = [f"User: {text}</s>" for text in ANSWERS[:30]]
    battles = facing(prompts + PROMPTS[30:], answers + ANSWERS[30:], OPPONENTS)
    assert not check_answers(battles).doubts


def test_more_of_a_fault_passes_where_the_judge_marks_it_down():
    def judged(win_rate):
        control = Control(
            fault="off_topic", battles=30, win_rate=win_rate, falls_for=win_rate > 0.2
        )
        return checked(part(0.12, KNOWN["shuffled"]), [control]).doubts

    assert "this judge falls for that" in judged(0.5)[0].message
    assert not judged(0.0)


def test_a_token_limit_is_a_fault_unless_the_opponents_had_it_too():
    short = [text[:40] for text in ANSWERS]
    for opponents, faults in ((OPPONENTS, ["cut_off"]), ([text[:40] for text in OPPONENTS], [])):
        battles = facing(PROMPTS, short, opponents).with_columns(truncated=True)
        assert kinds(check_answers(battles)) == faults


def test_row_order_does_not_matter():
    battles = facing(PROMPTS, KNOWN["30% shuffled"](PROMPTS, ANSWERS, Random(0)), OPPONENTS)
    assert check_answers(battles.reverse()) == check_answers(battles)


@pytest.mark.parametrize("text", ["", "?!", "\U0001f600" * 3, "\0"])
def test_texts_without_a_word_can_be_checked(text):
    assert kinds(checked(each(lambda *_: text))) == ["same_answer"]
    assert not check_answers(facing(PROMPTS, [text] * 100, [text] * 100)).doubts


def scene(seed, size=96, kind="PNG"):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return encoded(Image.fromarray(coarse).resize((size, size), Image.Resampling.BICUBIC), kind)


def noise(seed, grains=64):
    pixels = np.random.default_rng(seed).integers(0, 256, (grains, grains), np.uint8)
    return encoded(Image.fromarray(pixels).resize((64, 64), Image.Resampling.BICUBIC))


@pytest.mark.parametrize(
    ("draw", "faults"),
    [
        (scene, []),
        (lambda at: scene(0, 80 + at, "JPEG"), ["same_answer"]),
        (lambda at: scene(at) if at % 3 else encoded(Image.new("RGB", (9, 9))), ["blank_picture"]),
        (noise, ["blank_picture"]),
        (lambda at: noise(at, 28), ["blank_picture"]),
    ],
)
def test_pictures(draw, faults):
    def side(pictures):
        answers = (Message("assistant", (image_part(one),)) for one in pictures)
        return [(message("user", f"Scene {at}"), answer) for at, answer in enumerate(answers)]

    result = check_answers(
        text_columns(side(map(draw, range(36))), side(map(scene, range(50, 86))))
    )
    assert (kinds(result), result.unchecked) == (faults, ["off_topic"])


def against_the_others(answers, model, spoil=lambda _, answers, __: answers):
    others = answers.filter(pl.col("model") != model).sample(fraction=1, shuffle=True, seed=0)
    others = others.group_by("prompt", maintain_order=True).head(2).select("prompt", b="response")
    own = answers.filter(model=model).unique("prompt", keep="first", maintain_order=True).head(250)
    spoiled = spoil(own["prompt"].to_list(), own["response"].to_list(), Random(0))
    pairs = own.select("prompt", a=pl.Series(spoiled)).join(others, on="prompt")
    return kinds(check_answers(facing(*pairs.select("prompt", "a", "b"))))


def test_on_real_answers(data):
    answers = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    for spoil in (*KNOWN.values(), PADDED["two other answers"]):
        assert against_the_others(answers, "gpt-4o-2024-05-13", spoil)
    for model in ("athene-70b-0725", "claude-2.1", "gemma-2b-it"):
        assert not against_the_others(answers, model)


def test_on_real_programs(data):
    battles = pl.read_parquet(data / "code/conala/battles.parquet")
    sides = (battles.select("prompt", model=f"model_{s}", response=f"response_{s}") for s in "ab")
    answers = pl.concat(sides).unique(maintain_order=True)
    assert not against_the_others(answers, "codex")
    assert against_the_others(answers, "codex", part(0.3, KNOWN["one answer"])) == ["same_answer"]
    assert not against_the_others(answers, "codex", each(lambda code, _: f"```python\n{code}\n```"))
    assert against_the_others(answers, "codex", KNOWN["shuffled"])[0] == "off_topic"


def test_on_short_prompts_with_one_opponent_each(data):
    battles = pl.read_parquet(data / "text/arena2023-battles.parquet").filter(model_a="gpt-4")
    own = battles.unique("prompt", keep="first", maintain_order=True)
    prompts, answers, opponents = (own[c].to_list() for c in ("prompt", "response_a", "response_b"))
    padded = part(0.12, running_on("\n\n{1}"))(prompts, answers, Random(0))
    assert not check_answers(facing(prompts, answers, opponents)).doubts
    assert kinds(check_answers(facing(prompts, padded, opponents))) == ["padding"]


def test_the_strongest_and_wordiest_model_is_trusted_among_older_ones(data):
    answers = pl.read_parquet(data / "answers/arena-hard-answers.parquet")
    wide = answers.pivot("model", index="prompt", values="response")
    for older in ("gpt-3.5-turbo-0613", "gpt-4-0314", "mixtral-8x7b-instruct-v0.1"):
        sides = wide.select("prompt", "athene-70b-0725", older).drop_nulls()
        assert not check_answers(facing(*(column.to_list() for column in sides))).doubts
