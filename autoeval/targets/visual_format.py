"""The chat format of a model that sees images, which its processor decides."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers import AutoProcessor, PreTrainedConfig

from autoeval.data.conversations import instructed
from autoeval.data.images import load_image
from autoeval.errors import InputError, brief
from autoeval.models.weights import Weights
from autoeval.targets.chat_format import ChatFormat, Prompt, load_tokenizer
from data_schemas.messages import Conversation
from data_schemas.targets import TargetSettings


def open_format(weights: Weights, settings: TargetSettings) -> ChatFormat:
    """A model whose processor cannot be loaded may still answer text."""
    blind = "is not a model that sees images. Name one that is"
    processor: Any = None
    try:
        config, _ = PreTrainedConfig.get_config_dict(weights.location, revision=weights.commit)
        if "vision_config" in config:
            processor = weights.checkpoint(settings.trust_remote_code).load(AutoProcessor)
    except (OSError, ValueError, ImportError) as error:
        blind = f"has a processor that cannot be loaded ({brief(error)}). Install what that needs"
    if hasattr(processor, "image_processor"):
        return VisualFormat(processor, load_tokenizer(weights, settings), settings)
    if settings.processor_args:
        raise InputError(f"{settings.model} {blind}, or remove processor_args.")
    return ChatFormat(load_tokenizer(weights, settings), settings, blind)


class VisualFormat(ChatFormat):
    def __init__(self, processor: Any, tokenizer: Any, settings: TargetSettings) -> None:
        self._processor = processor
        for name in settings.processor_args:
            if not hasattr(processor.image_processor, name):
                raise InputError(
                    f"The image processor of {settings.model} has no {name!r}. Remove it from "
                    "processor_args."
                )
        super().__init__(tokenizer, settings)

    def encode(self, context: Conversation) -> Prompt:
        prompt = super().encode(context)
        if not prompt.images:
            return prompt
        try:
            return prompt._replace(ids=self.inputs([prompt])["input_ids"][0].tolist())
        except InputError:
            raise
        except ValueError as error:  # such as a template that has no place for an image
            raise TemplateError(str(error)) from error

    def inputs(self, prompts: Sequence[Prompt]) -> Any:
        """The tensors of prompts with images, padded on the left."""
        return self._processor(
            text=[prompt.text for prompt in prompts],
            images=[list(map(load_image, prompt.images)) for prompt in prompts],
            padding=True,
            padding_side="left",
            add_special_tokens=False,
            return_tensors="pt",
            **self._settings.processor_args,
        )

    def _own_template(self) -> str | None:
        own = self._processor.chat_template
        return (own.get("default") if isinstance(own, dict) else own) or super()._own_template()

    def _messages(self, context: Conversation) -> list[dict[str, Any]]:
        # A user who types the image's token must not make a place for one.
        mark = str(getattr(self._processor, "image_token", None) or "<image>")
        return [
            {
                "role": role,
                "content": [
                    {"type": "image"}
                    if kind == "image"
                    else {"type": "text", "text": value.replace(mark, f"{mark[0]} {mark[1:]}")}
                    for kind, value in content
                    if kind != "tests"
                ],
            }
            for role, content in instructed(context, self._settings.system_prompt)
        ]
