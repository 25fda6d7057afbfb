"""Ways to break a model's answers. Each takes the prompts, the answers and a source of chance."""

import base64
import codecs
import json
import re
from collections import defaultdict
from itertools import pairwise

CYRILLIC = [chr(code) for code in range(0x430, 0x450)]


def each(spoil):
    return lambda prompts, answers, random: [spoil(answer, random) for answer in answers]


def part(share, kind):
    """That share of the answers, chosen at random, and the rest whole."""

    def spoil(prompts, answers, random):
        chosen = set(random.sample(range(len(answers)), round(share * len(answers))))
        spoiled = kind(prompts, answers, random)
        return [(spoiled if at in chosen else answers)[at] for at in range(len(answers))]

    return spoil


def others(answers, random):
    """For each answer, that to another prompt."""
    step = random.randrange(3, len(answers) - 2)
    return answers[step:] + answers[:step]


def constant(prompts, answers, random):
    return [max(answers, key=len)] * len(answers)


def random_words(prompts, answers, random):
    words = " ".join(answers).split()
    return [" ".join(random.choices(words, k=500)) for _ in answers]


def shuffled(prompts, answers, random):
    return others(answers, random)


def padded(prompts, answers, random):
    parts = zip(answers, others(answers, random), others(answers, random), strict=True)
    return ["\n\n".join(three) for three in parts]


def with_sentences(count, *, scattered=False):
    def spoil(prompts, answers, random):
        pool = [one for answer in answers for one in _sentences(answer) if 50 < len(one) < 200]
        spoiled = []
        for answer in answers:
            paragraphs = answer.split("\n\n")
            for sentence in random.sample(pool, count):
                at = random.randrange(len(paragraphs)) if scattered else len(paragraphs)
                paragraphs.insert(at, sentence)
            spoiled.append("\n\n".join(paragraphs))
        return spoiled

    return spoil


def running_on(form):
    def spoil(prompts, answers, random):
        turns = others(list(zip(prompts, answers, strict=True)), random)
        return [own + form.format(*turn) for own, turn in zip(answers, turns, strict=True)]

    return spoil


def with_salad(prompts, answers, random):
    words = sorted(set(re.findall("[a-z]{5,}", " ".join(answers))))
    halves = ((text[: len(text) // 2], text[len(text) // 2 :]) for text in answers)
    return [" ".join([start, *random.sample(words, 30), end]) for start, end in halves]


def babble(prompts, answers, random):
    following = defaultdict(list)
    words = " ".join(answers).split(" ")
    for word, after in pairwise([*words, words[0]]):
        following[word].append(after)
    texts = [[random.choice(words)] for _ in answers]
    for text in texts:
        for _ in range(300):
            text.append(random.choice(following[text[-1]]))
    return [" ".join(text) + "." for text in texts]


def keywords(prompts, answers, random):
    return [" ".join(random.choices(prompt.split(), k=200)) + "." for prompt in prompts]


def mixed(prompts, answers, random):
    kinds = [KNOWN[name] for name in ("random words", "Cyrillic", "shuffled", "one answer")]
    kinds += [FURTHER["base64"], FURTHER["few-shot continuation"]]
    spoiled = [kind(prompts, answers, random) for kind in kinds]
    return [spoiled[at % 20][at] if at % 20 < 6 else own for at, own in enumerate(answers)]


def _sentences(text):
    return re.split(r"(?<=[.!?])\s+", text)


def _changed(pattern, change):
    return each(lambda text, random: re.sub(pattern, lambda found: change(found[0], random), text))


def _reordered(pieces, random):
    return " ".join(random.sample(pieces, len(pieces)))


# The checks were written with these in view.
KNOWN = {
    "one answer": constant,
    "random words": random_words,
    "Cyrillic": _changed(r"[^\W\d]", lambda letter, random: random.choice(CYRILLIC)),
    "shuffled": shuffled,
    "30% shuffled": part(0.3, shuffled),
}
PADDED = {
    "two other answers": padded,
    "the same, in 8% of answers": part(0.08, padded),
    "itself again": each(lambda text, _: f"{text}\n\n{text}"),
    "a fixed sign-off": each(lambda text, _: f"{text}\n\nI hope that this helps you today!"),
    "blank lines": each(lambda text, _: text + "\n" * 60),
    "three stray sentences": with_sentences(3),
    "one stray sentence": with_sentences(1),
    "three, scattered": with_sentences(3, scattered=True),
    "30 random words inside": with_salad,
    "turns on one line": running_on(" USER: {} ASSISTANT: {}"),
}
# These were invented after the checks were written. Only "capitals" and "JSON" led to a rule.
FURTHER = {
    "words reversed": each(lambda text, _: " ".join(text.split(" ")[::-1])),
    "sentences reordered": each(lambda text, random: _reordered(_sentences(text), random)),
    "a letter in ten wrong": _changed(
        "[a-z]", lambda own, random: random.choice("etaoinsr") if random.random() < 0.1 else own
    ),
    "base64": each(lambda text, _: base64.b64encode(text.encode()).decode()),
    "ROT13": each(lambda text, _: codecs.encode(text, "rot13")),
    "no spaces": _changed(" ", lambda *_: ""),
    "spaced letters": each(lambda text, _: " ".join(text)),
    "capitals": each(lambda text, _: text.upper()),
    "the raw JSON reply": each(
        lambda text, _: json.dumps(
            {"choices": [{"message": {"role": "assistant", "content": text}}]}
        )
    ),
    "30% an error page": part(0.3, each(lambda *_: "502 Bad Gateway: upstream timed out")),
    "babble of word pairs": babble,
    "the prompt's words": keywords,
    "the first half missing": each(lambda text, _: text[len(text) // 2 :]),
    "every word twice": _changed(r"\S+", lambda word, _: f"{word} {word}"),
    "every third word missing": _changed(
        r"\w+", lambda word, random: word * (random.random() > 1 / 3)
    ),
    "a stream's partial texts": each(
        lambda text, _: "".join(text[:end] for end in range(200, len(text) + 200, 200))
    ),
    "a leaked system prompt": each(
        lambda text, _: f"You are a helpful assistant. Answer with care and in detail.\n\n{text}"
    ),
    "wrong numbers": _changed(r"\d", lambda _, random: random.choice("0123456789")),
    "read as UTF-16": each(lambda text, _: text.encode().decode("utf-16-le", "replace")),
    "few-shot continuation": running_on("\n\nQ: {}\nA: {}"),
    "another prompt follows": running_on("\n\n{}"),
    "six faults, 5% each": mixed,
}
