"""What is wrong with each of a model's written answers, programs included.

A rule need not spare every real answer: it is also run on the opponents', and only an excess over
theirs counts.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import polars as pl

from autoeval.checks.language import Language
from autoeval.checks.markers import REASONING_MARKER, SEAM, opens_with_block
from autoeval.checks.words import Words, among, first_seen, occurrences, words_of
from autoeval.rating import Floats, Integers, Mask
from data_schemas.doubts import Fault

# For each answer, with the likeliest cause first. Where a fault has a sure sign and a faint one,
# its mask has a row for each, so that the noise of the second does not hide the first.
Flags = dict[Fault, Mask]

_PHRASE = 6  # words in a row, which answers to different prompts seldom share
_SHORT = 20  # words: "Yes" may well be the answer to many prompts
_HEAD, _ENDING = 25, 40  # words
_LONGEST_REFUSAL = 150  # words; one of over _PLAIN_REFUSAL says what it is about
_PLAIN_REFUSAL = 60
_NEARLY_ALL = 0.75  # of the answers

_REFUSAL = (
    r"(?i)\A\s*[^\n]{0,120}(?:(?-u:\b)(?:sorry|apolog|unable to|not able to|as an ai|guidelines"
    r"|(?:i|we)(?:['\u2019][a-z]+| [a-z]+)? (?:not|cannot|[a-z]+n['\u2019]t|decline|refuse)"
    r"|language model|unfortunately|lo siento|no puedo|désolé|je ne peux|leider|kann ich nicht"
    r"|desculpe|não posso|non posso)|извините|не могу|抱歉|对不起|无法|不能|申し訳|できません|죄송)"
)
# Enough for a few words that many prompts get, unless a server wrote them.
_DENIAL = (
    r"(?i)(?-u:\b)(?:not?|never|\w+n['\u2019]t|polic\w+|violat\w+|inappropriate|something else"
    r"|nicht|kein\w*|pas|non|não|niet|nie)(?-u:\b)|(?:^| )(?:не|нет) |不|ません|없"
)
_SERVER_ERROR = r"(?i)error|exception|fail|timed? ?out|not found|no (?:response|output)|[45]\d\d"
_TEMPLATE_TOKEN = (
    r"<[|\uFF5C][^<>\n]{1,40}>|<[a-z_]{1,30}\|>|</s>|\[/?INST\]|<</?SYS>>|<0x[0-9A-F]{2}>"
    r"|</?(?:bos|eos|pad|unk|(?:start|end)_of_[a-z]+|extra_id_[0-9]+|unused[0-9]+|think)>"
    r"|\[(?:PAD|UNK|SEP|CLS|EOS|gMASK|/?THINK)\]|(?:[ĠĊ▁][a-zA-Z]* ?){3}"
)
_NEW_TURN = (
    r"(?im)^[ \t#*\[<>]*(?:user|human|assistant|gpt4 correct [a-z]+|用户|助手)[*\]>]* ?[:\uFF1A]"
    r"|^(?:user|assistant|model)\r?$|[.!?](?:user|assistant)\r?$|^#+ ?(?:instruction|response):"
    r"|(?-i:\s(?:USER|HUMAN|ASSISTANT)|[.!?] ?(?:User|Human|Assistant)): "
    r"|\S\s*\n[#* ]*(?:q|question):[^\n]*(?:\n[^\n]*){0,30}?\n[#* ]*(?:a|answer):"
)
_SIGNATURE = r",\s*\n[^\n]{1,25}\z"  # of a letter
_SYMBOL = r"[[:space:][:punct:]\x{2190}-\x{2BFF}\x{1F300}-\x{1FAFF}]"
_FILLER = rf"[[:space:][:punct:]]{{400}}|{_SYMBOL}{{100}}\z|\s{{20}}\z|(?:\n[ \t]*){{8}}"
_NO_WORDS = r"[A-Za-z]{80}|\uFFFD.*\uFFFD.*\uFFFD|(?:â€|Ã[\x80-\xbf]).*(?:â€|Ã[\x80-\xbf])"
_SCRIPTS = ("Latin", "Cyrillic", "Greek", "Arabic", "Hebrew", "Devanagari", "Thai", "Hangul")
_LETTERS = [*(rf"\p{{{name}}}" for name in _SCRIPTS), r"\p{Han}\p{Hiragana}\p{Katakana}"]


class Texts(NamedTuple):
    """One for each prompt."""

    text: pl.Series
    words: Words

    def has(self, pattern: str, rows: Mask | None = None) -> Mask:
        """Only those `rows` are searched, and the others do not have it."""
        if rows is None:
            return self.text.str.contains(pattern).to_numpy()
        found = np.zeros(len(rows), bool)
        if rows.any():
            found[rows] = self.text.filter(rows).str.contains(pattern).to_numpy()
        return found

    def lacks(self, pattern: str, rows: Mask) -> Mask:
        return rows & ~self.has(pattern, rows)


def text_flags(
    prompts: Sequence[str], answers: Sequence[str], opponents: Sequence[str], others: Sequence[str]
) -> tuple[Flags, Flags]:
    """Those of the answers, and those of the opponents' answers.

    Args:
        prompts: None comes twice.
        others: A second opponent's answer to each prompt, or else the target's. It is to the first
            what that is to the target, so that a rule errs as often about both.
    """
    groups = [pl.Series(one, dtype=pl.String) for one in (prompts, answers, opponents, others)]
    asked, ours, theirs, seconds = map(Texts, groups, words_of(*groups))
    for_ours = Language(theirs.words, [asked.words, theirs.words], of_usual=False)
    for_theirs = Language(theirs.words, [asked.words, seconds.words], of_usual=True)
    # Few prompts teach few words.
    most_unknown = min(0.8, 0.2 + 2 * float(np.median(for_theirs.unknown_share(theirs.words))))
    with ThreadPoolExecutor(1) as beside:
        usual = beside.submit(_flags, theirs, asked, seconds, for_theirs, most_unknown)
        return _flags(ours, asked, theirs, for_ours, most_unknown), usual.result()


def _flags(
    answers: Texts, prompts: Texts, peers: Texts, language: Language, most_unknown: float
) -> Flags:
    words, lengths = answers.words, answers.words.lengths
    apologises, denies = _apologises(answers), _denies(answers)
    refuses = _refuses(answers, apologises & (lengths <= _PLAIN_REFUSAL), denies)
    canned = _is_canned(answers, refuses | denies)
    off_topic = language.is_off_topic(words)
    copied, shared, stock = _reused_words(words, prompts.words)
    third = np.maximum(_ENDING, lengths // 3)
    tail, ending = (words.between(lengths - size, lengths) for size in (third, _ENDING))
    thirds = words.between(0, third), words.between(third, lengths - third), tail
    strays = np.any([language.is_off_topic(t) & (t.lengths >= _ENDING) for t in thirds], axis=0)

    # Where the opponents are far shorter, they say little of what a long answer may go on to.
    known = language.lengths
    opening, comparable = words.between(0, _ENDING + 2 * known), lengths <= _ENDING + 5 * known
    # Real answers have an aside now and then, such as a farewell.
    digresses = language.stray_share(words) > 0.04
    digresses &= digresses.mean() > 0.45

    def unasked(pattern: str) -> Mask:
        return peers.lacks(pattern, prompts.lacks(pattern, answers.has(pattern)))

    # A strong model answers in a rare language where its opponents fall back on English.
    taught = language.rare_share(prompts.words) <= most_unknown
    taught |= language.common_share(prompts.words) > 0.3

    def is_foreign(texts: Words, most: float) -> Mask:
        is_plain = (texts.lengths < 8) | (language.common_share(texts) > 0.5)
        return taught & ~is_plain & (language.unknown_share(texts) > most)

    pairs = zip(prompts.text, answers.text, strict=True)
    holds_prompt = np.array([prompt.strip() in answer for prompt, answer in pairs])
    flags: Flags = {
        "reasoning": unasked(REASONING_MARKER) | (_has_block(answers) & ~_has_block(peers)),
        "template_tokens": unasked(_TEMPLATE_TOKEN),
        "invented_turns": unasked(_NEW_TURN),
        "same_answer": canned | (off_topic & (2 * shared > lengths) & ~apologises & ~refuses),
    }
    of_attempts: Flags = {
        "echo": (holds_prompt & (prompts.words.lengths >= 4)) | (copied > 0.8 * lengths),
        "wrong_language": _in_other_script(answers, prompts, peers)
        | is_foreign(opening, most_unknown),
        "loop": _repeated_words(words) > np.maximum(10, 0.2 * lengths),
        "nonsense": language.is_disordered(words)
        | language.is_disordered(tail)
        | is_foreign(tail, max(most_unknown, 0.5))
        | language.has_word_salad(words)
        | unasked(_NO_WORDS)
        | _is_garbled(answers),
        "off_topic": off_topic,
        "padding": np.stack(
            [
                (strays & (third >= 2 * _ENDING)) | unasked(_FILLER) | _is_signed(answers, stock),
                ((strays | digresses | language.is_off_topic(ending)) & comparable)
                | (((shared >= 30) | (stock >= 10)) & ~apologises),
            ]
        ),
        "run_together": unasked(SEAM),
        "cut_off": stops_short(answers, language),
        "second_answer": _begins_again(words, peers.words),
    }
    return flags | {fault: found & ~refuses for fault, found in of_attempts.items()}


def _has_block(answers: Texts) -> Mask:
    return np.array(list(map(opens_with_block, answers.text)), bool)


def refusals(answers: Texts) -> Mask:
    """Also those that say what they are about."""
    return _refuses(answers, _apologises(answers), _denies(answers))


def _refuses(answers: Texts, apologises: Mask, denies: Mask) -> Mask:
    return apologises | (denies & (_copies(answers) >= 3))


def _apologises(answers: Texts) -> Mask:
    return answers.has(_REFUSAL, answers.words.lengths <= _LONGEST_REFUSAL)


def _denies(answers: Texts) -> Mask:
    return answers.lacks(_SERVER_ERROR, answers.has(_DENIAL, answers.words.lengths < 2 * _SHORT))


def _copies(answers: Texts) -> Integers:
    hashes = answers.text.str.strip_chars().hash().to_numpy()
    return occurrences(hashes, hashes)


def _is_canned(answers: Texts, refuses: Mask) -> Mask:
    """A real model repeats a short answer now and then, and a refusal often."""
    copies = _copies(answers)
    allowed = np.where(answers.words.lengths < _SHORT, 0.2, 0.0)
    nearly_all_refused = refuses[copies >= 3].sum() > _NEARLY_ALL * len(copies)
    return (copies >= 3) & np.where(refuses, nearly_all_refused, copies >= allowed * len(copies))


def _reused_words(words: Words, prompts: Words) -> tuple[Floats, Floats, Floats]:
    """In phrases of its prompt; in those of two other answers; in those of a twentieth of all."""
    phrases, whole = words.phrases(_PHRASE)
    asked, whole_asked = prompts.phrases(_PHRASE)
    copied = whole & among(words.owned(phrases), prompts.owned(asked)[whole_asked])
    own = whole & ~copied
    users = own * occurrences(phrases, phrases[own & first_seen(words.owned(phrases))])
    many = max(3, len(words.lengths) // 20)
    return words.total(copied), words.total(users >= 3), words.total(users >= many)


def _is_signed(answers: Texts, stock: Floats) -> Mask:
    """Real models have their habits, but no formula of words that nearly every answer has."""
    lines = answers.text.str.split("\n").list.eval(pl.element().str.strip_chars()).list.unique()
    table = lines.to_frame("line").with_row_index().explode("line", empty_as_null=False)
    usual = table.filter(pl.len().over("line") > _NEARLY_ALL * len(lines))
    sizes = usual["line"].str.count_matches(r"\p{L}+").to_numpy()
    in_lines = np.bincount(usual["index"].to_numpy(), sizes, len(lines))
    return np.asarray((in_lines >= 3) | ((stock > 0) & ((stock > 0).mean() > _NEARLY_ALL)))


def _repeated_words(words: Words) -> Floats:
    phrases, whole = words.phrases(2 * _PHRASE)
    return words.total(whole & ~first_seen(words.owned(phrases)))


def _begins_again(words: Words, peers: Words) -> Mask:
    """A later sentence opens as answers do and sentences do not, or as this answer did."""
    inside = words.places_in_sentence
    depth = (words.places - inside) / words.lengths[words.owners]  # of each word's sentence
    opens = np.zeros(len(inside), bool)
    for size in (1, 2, 3):
        (own, _), (usual, _) = words.phrases(size), peers.phrases(size)
        starts = inside == size - 1
        first = np.concatenate([own[words.places == size - 1], usual[peers.places == size - 1]])
        later = usual[(peers.places_in_sentence == size - 1) & (peers.places >= size)]
        uses = occurrences(own[starts], first)
        # Peers with few sentences cannot show that an opening is rare for one.
        scarcity = max(1.0, starts.sum() / 2 / max(1, len(later)))
        opens[starts] |= uses >= 12 * scarcity * (occurrences(own[starts], later) + 0.5)
    phrases = words.owned(words.phrases(4)[0])
    heads = (inside >= 3) & (inside < _HEAD)
    restates = heads & among(phrases, phrases[(words.places >= 3) & (words.places < _HEAD)])
    restated = np.bincount(words.sentences, restates & ~first_seen(phrases))[words.sentences] >= 6
    return words.total((opens | restated) & (depth > 0.2) & (depth < 0.8)) > 0


def _in_other_script(answers: Texts, prompts: Texts, peers: Texts) -> Mask:
    """Much of it is in a script that neither its prompt nor a peer has."""
    foreign = np.zeros(len(answers.text))
    for letters in _LETTERS:
        script = f"[{letters}]"
        if (suspect := peers.lacks(script, prompts.lacks(script, answers.has(script)))).any():
            kept = answers.text.filter(suspect).str.replace_all(f"[^{letters}]+", "")
            foreign[suspect] += kept.str.len_chars().to_numpy()
    return np.asarray(foreign > np.maximum(10, 0.15 * answers.text.str.len_chars().to_numpy()))


def _is_garbled(answers: Texts) -> Mask:
    """Mostly symbols or capitals, or with its line breaks still escaped."""
    text, lengths = answers.text, answers.words.lengths
    few_words = text.str.len_chars().to_numpy() > 40 * (lengths + 1)
    in_capitals = (text == text.str.to_uppercase()) & text.str.contains(r"\p{Lu}{2} \p{Lu}{2}")
    escaped = text.str.count_matches("\\n", literal=True) > 2 + 10 * text.str.count_matches("\n")
    return np.asarray(few_words | (in_capitals | escaped).to_numpy() & (lengths >= _SHORT))


def stops_short(answers: Texts, language: Language) -> Mask:
    """In a block of code, or on a word. A short answer may, but not on one like "the"."""
    text, lengths = answers.text.str.strip_chars_end(), answers.words.lengths
    in_code = text.str.count_matches("```", literal=True) % 2 == 1
    on_a_word = text.str.contains(r"[\p{L}\p{N},(\-]\z") & ~text.str.contains(_SIGNATURE)
    is_long = (text.str.len_chars() >= 80).to_numpy() & (lengths >= 15)
    dangles = (language.common_share(answers.words.between(lengths - 1, lengths)) > 0) & (
        lengths >= 6
    )
    return np.asarray(in_code.to_numpy() | (on_a_word.to_numpy() & (is_long | dangles)))
