"""Conversations with images to a model's inputs. The images stay on disk until a batch is run."""

from functools import lru_cache
from typing import Any

from PIL import Image
from transformers import BatchFeature

from autoeval.data.conversations import text_of
from autoeval.data.images import images_in, load_image
from autoeval.errors import InputError
from autoeval.models.encoding import Chat, Encoder, InputEncoder, Inputs
from data_schemas.messages import Conversation, Message, Part

_SIZES_KEPT = 4096


class PairEncoder(InputEncoder):
    """One text against images: the prompt if the response has images, and else the response."""

    def __init__(self, processor: Any, max_length: int, patches: int) -> None:
        super().__init__(processor.tokenizer, max_length)
        self._patches = patches

    def encode(self, conversation: Conversation) -> Inputs:
        *context, response = conversation
        if images := images_in((response,)):
            text = next((text_of(turn) for turn in context[::-1] if turn.role == "user"), "")
        elif images := images_in(conversation):
            text = text_of(response)
        else:
            raise InputError(
                f"A conversation holds no image, and {self.tokenizer.name_or_path} only matches "
                "images with text. Leave such battles out, or use a text or vision-language model."
            )
        ids = self.tokenizer(text := self._inert(text), verbose=False)["input_ids"]
        if cut := len(ids) > self.max_length:  # it loses its end, as in CLIP's own training
            ids = self.tokenizer(text, truncation=True, max_length=self.max_length)["input_ids"]
        return Inputs(ids, cut, tuple(images), self._patches * len(images))


class VisionEncoder(Encoder):
    """The chat template, with each message's images before its text. Only text is ever cut."""

    def __init__(self, processor: Any, max_length: int) -> None:
        marks = (getattr(processor, f"{kind}_token", None) for kind in ("image", "video", "audio"))
        super().__init__(processor.tokenizer, max_length, [str(mark) for mark in marks if mark])
        self._processor = processor
        self._tokens_for = lru_cache(_SIZES_KEPT)(self._count_tokens)

    def encode(self, conversation: Conversation) -> Inputs:
        tokens = sum(
            self._tokens_for(turn.role, load_image(part).size)
            for turn in conversation
            for part in images_in((turn,))
        )
        encoded, chat = self._fitted(conversation, set_aside=tokens)
        return Inputs(encoded.ids, encoded.cut, tuple(_images(chat)), tokens, self._rendered(chat))

    def _turn(self, turn: Message) -> dict[str, Any]:
        text = self._inert(text_of(turn))
        return {"role": turn.role, "content": text, "images": images_in((turn,))}

    def _rendered(self, chat: Chat, **options: Any) -> str:
        in_parts = [{"role": turn["role"], "content": _parts(turn)} for turn in chat]
        return super()._rendered(in_parts, **options)

    def _from(self, chat: Chat, start: int, system: Chat) -> Chat:
        """A later turn still speaks of the first one's image, so it inherits those dropped."""
        inherited = _images([turn for turn in chat[: start + 1] if turn not in system])
        return [*system, {**chat[start], "images": inherited}, *chat[start + 1 :]]

    def _no_room(self) -> InputError:
        return InputError(
            f"A max_length of {self.max_length} leaves no room for text beside a conversation's "
            f"images in {self.tokenizer.name_or_path}, and images are never cut. Raise max_length."
        )

    def _count_tokens(self, role: str, size: tuple[int, int]) -> int:
        """How many tokens the processor adds to the template's mark for an image of that size."""
        bare: Chat = [{"role": who, "content": "?", "images": []} for who in ("user", "assistant")]
        chat = [*bare]
        at = int(role == "assistant")
        chat[at] = {**chat[at], "images": [Part("image", "")]}
        text, mark = self._rendered(chat), str(getattr(self._processor, "image_token", ""))
        if text == self._rendered(bare) or mark not in text:
            raise InputError(
                f"The chat template of {self.tokenizer.name_or_path} leaves out an image in the "
                f"{role}'s message. Use another model, or save this one with a template that "
                "shows it."
            )
        whole = processed(self._processor, [text], [[Image.new("RGB", size)]])
        return int(whole["input_ids"].shape[1]) - len(self._ids(chat))


def processed(processor: Any, texts: list[str], images: list[list[Image.Image]]) -> BatchFeature:
    """Tensors for texts that the template has written. Either all have images, or none has."""
    try:
        batch: BatchFeature = processor(
            text=texts,
            images=images if any(images) else None,
            add_special_tokens=False,
            padding=True,
            return_tensors="pt",
        )
    except ValueError as error:
        sizes = sorted({f"{image.width}x{image.height}" for each in images for image in each})
        raise InputError(
            f"The processor of {processor.tokenizer.name_or_path} refuses a conversation with "
            f"images of {', '.join(sizes)} pixels: {str(error).rstrip('.')}. Leave it out, or use "
            "another model."
        ) from error
    return batch


def _images(chat: Chat) -> list[Part]:
    return [part for turn in chat for part in turn["images"]]


def _parts(turn: dict[str, Any]) -> list[dict[str, str]]:
    parts = [{"type": "image"} for _ in turn["images"]]
    return [*parts, {"type": "text", "text": turn["content"]}]
