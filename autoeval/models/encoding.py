"""Conversations to token ids, in the one way that both training and scoring use."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jinja2 import TemplateError

from autoeval.data.conversations import text_of, without_lone_surrogates
from autoeval.data.images import images_in
from autoeval.errors import InputError
from autoeval.models.reasoning import lead_to_answer
from autoeval.models.token_ids import shared_start
from data_schemas.messages import Conversation, Message, Part

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Chat = list[dict[str, Any]]

_CONTEXT_SHARE = 0.25  # of the room, which no response can take from the prompt
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_FIXED_DAY = date(2024, 7, 26)  # Llama's own fallback

_ENCODER_TEMPLATE = (
    "{{ cls_token }}{% for message in messages %}{{ message.content }}{{ sep_token }}{% endfor %}"
)
_DECODER_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role }}: {{ message.content }}{{ eos_token }}{{ '\\n' }}{% endfor %}"
)


class Inputs(NamedTuple):
    """All that a model is given of one conversation."""

    ids: list[int]
    cut: bool
    images: tuple[Part, ...] = ()
    image_tokens: int = 0  # what the images add to `ids`
    text: str = ""  # that of `ids`, for a processor that puts the images' tokens in itself

    @property
    def length(self) -> int:
        return len(self.ids) + self.image_tokens


def reward_template(tokenizer: "PreTrainedTokenizerBase") -> str:
    """The tokenizer's chat template, or a plain one that writes every special token itself.

    A template that prints today's date would move rewards daily, so it gets a fixed one.
    """
    if tokenizer.chat_template:
        template = tokenizer.get_chat_template()
        return _TODAY.sub(lambda call: repr(_FIXED_DAY.strftime(call[2])), template)
    return _ENCODER_TEMPLATE if tokenizer.cls_token and tokenizer.sep_token else _DECODER_TEMPLATE


def check_max_length(name: str | None, max_length: int | None, positions: int | None) -> None:
    if max_length and positions and max_length > positions:
        raise InputError(
            f"max_length is {max_length}, and {name} has positions for {positions} tokens. Lower "
            "it, or leave it unset."
        )


class InputEncoder(ABC):
    """`marks` are spellings that the model takes for structure, as it does special tokens."""

    def __init__(
        self, tokenizer: "PreTrainedTokenizerBase", max_length: int, marks: Sequence[str] = ()
    ) -> None:
        self.tokenizer = tokenizer
        self.max_length = max_length
        added = tokenizer.added_tokens_decoder.values()
        special = map(re.escape, [*(token.content for token in added if token.special), *marks])
        self._special_start = re.compile(f"(?=(?:{'|'.join(special) or '(?!)'})).", re.DOTALL)

    @abstractmethod
    def encode(self, conversation: Conversation) -> Inputs: ...

    def _inert(self, text: str) -> str:
        """A space inside a special token's spelling keeps a user from ending a turn or padding."""
        return self._special_start.sub(r"\g<0> ", without_lone_surrogates(text))


class Encoder(InputEncoder):
    """Applies a tokenizer's chat template within a length limit.

    A conversation that is too long loses its oldest exchanges, then the middle of its prompt, then
    the middle of its response. Texts are cut before the template is applied, so the tokens that a
    reward is read from always survive.
    """

    def encode(self, conversation: Conversation) -> Inputs:
        return self._fitted(conversation)[0]

    def encode_response(self, conversation: Conversation) -> tuple[Inputs, int]:
        """Also gives where the response starts, found from the ids and not from the text."""
        encoded, chat = self._fitted(conversation)
        bare = self._ids([*chat[:-1], {**chat[-1], "content": ""}])
        if bare == encoded.ids:  # an empty response still has its end token
            bare = self._ids([*chat[:-1], {**chat[-1], "content": "?"}])
        return encoded, min(shared_start(encoded.ids, bare), len(encoded.ids) - 1)

    def encode_question(
        self, texts: Mapping[str, str], question: Callable[[Mapping[str, str]], str]
    ) -> Inputs:
        """A user's message made from the texts, up to where the reply would start.

        The longest texts lose their middles until it fits, so the question's own words survive.
        """
        texts = {slot: self._inert(text) for slot, text in texts.items()}
        starts = {slot: self._token_starts(text) for slot, text in texts.items()}
        longest = cap = max(map(len, starts.values()))
        while True:
            kept = {slot: self._inert(_both_ends(texts[slot], starts[slot], cap)) for slot in texts}
            ids = self._ids([{"role": "user", "content": question(kept)}], reply="")
            if (excess := len(ids) - self.max_length) <= 0:
                return Inputs(ids, cut=cap < longest)
            if (cap := cap - -(-excess // len(texts))) < 1:
                raise self._no_room()

    @cached_property
    def lead(self) -> str:
        """What takes a model that cannot be told not to think past its reasoning."""
        prompt = self._opened([{"role": "user", "content": "?"}])
        return lead_to_answer(str(self.tokenizer.chat_template), prompt)

    def reply_ids(self, reply: str) -> list[int]:
        """The tokens of a reply's first words, as they follow the template; none if they merge."""
        chat = [{"role": "user", "content": "?"}]
        before, after = self._ids(chat, reply=""), self._ids(chat, reply=reply)
        return after[len(before) :] if after[: len(before)] == before else []

    def _fitted(self, conversation: Conversation, set_aside: int = 0) -> tuple[Inputs, Chat]:
        chat, limit = list(map(self._turn, conversation)), self.max_length - set_aside
        ids = self._ids(chat)
        if len(ids) <= limit:
            return Inputs(ids, cut=False), chat
        if (recent := self._recent_turns(chat, limit)) != chat:
            ids = self._ids(recent)
        if len(ids) > limit:
            ids, recent = self._shortened(recent, ids, limit)
        return Inputs(ids, cut=True), recent

    def _turn(self, turn: Message) -> dict[str, Any]:
        if images_in((turn,)):
            raise InputError(
                f"A conversation holds an image, and {self.tokenizer.name_or_path} reads only "
                "text. Leave such battles out, or use a model that reads images, such as a "
                "CLIP-like or vision-language one."
            )
        return {"role": turn.role, "content": self._inert(text_of(turn))}

    def _ids(self, chat: Chat, reply: str | None = None) -> list[int]:
        """With `reply`, the assistant's turn is opened, without thinking, and begins with it."""
        text = self._rendered(chat) if reply is None else self._opened(chat) + self.lead + reply
        encoded = self.tokenizer(text, add_special_tokens=False, verbose=False)
        return cast(list[int], encoded["input_ids"])

    def _opened(self, chat: Chat) -> str:
        return self._rendered(chat, add_generation_prompt=True, enable_thinking=False)

    def _rendered(self, chat: Chat, **options: Any) -> str:
        try:
            return cast(str, self.tokenizer.apply_chat_template(chat, tokenize=False, **options))
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.tokenizer.name_or_path} refuses a conversation with "
                f"the roles {', '.join(turn['role'] for turn in chat)}: {error}. Leave such "
                "conversations out, or use a model whose template takes them."
            ) from error

    def _recent_turns(self, chat: Chat, limit: int) -> Chat:
        """The system prompt with as many of the latest exchanges as fit, and at least one."""
        starts = [at for at, turn in enumerate(chat) if turn["role"] == "user"] or [0]
        system = [turn for turn in chat[: starts[0]] if turn["role"] == "system"]

        def fits(start: int) -> bool:
            return len(self._ids(self._from(chat, start, system))) <= limit

        return self._from(chat, starts[bisect_left(starts[:-1], True, key=fits)], system)

    def _from(self, chat: Chat, start: int, system: Chat) -> Chat:
        return system + chat[start:]

    def _shortened(self, chat: Chat, ids: list[int], limit: int) -> tuple[list[int], Chat]:
        starts = [self._token_starts(turn["content"]) for turn in chat]
        lengths = [len(turn_starts) for turn_starts in starts]
        room, shortened = sum(lengths), chat
        # A cut text may tokenise a little longer than its pieces did, so this can take two rounds.
        while len(ids) > limit:
            room -= len(ids) - limit
            if room < len(chat):
                raise self._no_room()
            kept = _share_room(lengths, room)
            shortened = [
                {**turn, "content": self._inert(_both_ends(turn["content"], at, tokens))}
                for turn, at, tokens in zip(chat, starts, kept, strict=True)
            ]
            ids = self._ids(shortened)
        return ids, shortened

    def _no_room(self) -> InputError:
        return InputError(
            f"A max_length of {self.max_length} leaves no room for text in the chat template of "
            f"{self.tokenizer.name_or_path}. Raise max_length."
        )

    def _token_starts(self, text: str) -> list[int]:
        encoded = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return [start for start, _ in encoded["offset_mapping"]]


def _share_room(lengths: list[int], room: int) -> list[int]:
    """How many tokens each message keeps. The last message is the response."""
    *context, response = lengths
    left = min(sum(context), max(room - response, int(room * _CONTEXT_SHARE)))
    kept = [*context, room - left]
    shortest_first = sorted(range(len(context)), key=context.__getitem__)
    for served, at in enumerate(shortest_first):
        kept[at] = min(context[at], left // (len(context) - served))
        left -= kept[at]
    return kept


def _both_ends(text: str, token_starts: list[int], tokens: int) -> str:
    """Drops the middle: a question stands at either end, and so do an answer's worst faults."""
    if tokens >= len(token_starts):
        return text
    tail = tokens // 4
    return text[: token_starts[tokens - tail]] + (text[token_starts[-tail] :] if tail else "")
