"""Text to image with a diffusers pipeline."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from pydantic import JsonValue

from autoeval.data.images import as_data_url, encoded
from autoeval.errors import InputError, brief
from autoeval.models.devices import announce_model, needing_memory
from autoeval.models.responder import Responses, image_prompt, sampling_seed
from autoeval.models.weights import PIPELINE_FILE, find_weights
from autoeval.runtime.extras import require_extra
from autoeval.runtime.spend import IMAGE_TOKENS, Account, Tokens, estimated_tokens
from autoeval.targets.kinds import folder_name
from autoeval.targets.loadable import LoadableTarget
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

_SET_HERE = {
    "engine_args": {"revision", "token", "custom_pipeline", "trust_remote_code"},
    "pipeline_args": {"prompt", "generator", "num_images_per_prompt", "output_type", "return_dict"},
}


class DiffusersTarget(LoadableTarget):
    draws = True

    def __init__(self, model: str, settings: TargetSettings) -> None:
        require_extra("diffusers", f"The target {settings.model} needs diffusers")
        for setting, names in _SET_HERE.items():
            for name in sorted(names & getattr(settings, setting).keys()):
                raise InputError(f"{setting} cannot hold {name!r}, which AutoEval sets. Remove it.")
        self.settings = settings
        self._weights = find_weights(model, PIPELINE_FILE, settings.revision)
        self.name = settings.name or folder_name(model)

    @property
    def identity(self) -> dict[str, JsonValue]:
        chosen = self.settings.model_dump(include={"seed", "engine_args", "pipeline_args"})
        return {"kind": "diffusers", "model": self._weights.version, **chosen}

    def most_tokens(self, context: Conversation) -> Tokens:
        return Tokens(estimated_tokens(image_prompt(context)), IMAGE_TOKENS)

    def generate(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        for context in contexts.values():  # a prompt that is refused must not wait for the model
            image_prompt(context)
        return super().generate(contexts, account)

    def answer(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        with needing_memory(
            f"{self.name} ran out of memory even for one image at a time. Free the device, or "
            "lower width and height in pipeline_args. Finished images are kept."
        ):
            announce_model(self.name, self._model)
            for wave in account.waves(list(contexts.items()), lambda one: self.most_tokens(one[1])):
                for (key, context), response in self._batches.run(wave, self._draw):
                    account.charge(self.most_tokens(context))
                    yield key, response

    def _load(self) -> Any:
        import torch
        from diffusers import DiffusionPipeline

        device = torch.accelerator.current_accelerator(check_available=True)
        options: dict[str, Any] = {"use_safetensors": True, **self.settings.engine_args}
        dtype = options.pop("dtype", "bfloat16" if device else "float32")
        try:
            pipeline = self._weights.checkpoint().load(
                DiffusionPipeline, dtype=getattr(torch, dtype), **options
            )
        except (OSError, ValueError, TypeError, AttributeError, ImportError) as error:
            raise InputError(
                f"{self.settings.model} cannot be loaded: {brief(error)}. Check engine_args, and "
                "that it is a diffusers pipeline with safetensors weights."
            ) from error
        pipeline.set_progress_bar_config(disable=True)
        return pipeline.to(device) if device and "device_map" not in options else pipeline

    def _draw(self, batch: Sequence[tuple[str, Conversation]]) -> list[Response]:
        import torch

        pipeline, prompts = self._model, [image_prompt(context) for _, context in batch]
        arguments: dict[str, Any] = self.settings.pipeline_args
        # Pipelines ignore an argument that they do not know, and the result would record it.
        for name in sorted(arguments.keys() - signature(pipeline.__call__).parameters.keys()):
            raise InputError(f"{self.settings.model} takes no {name!r}. Check pipeline_args.")
        for_each = {
            name: [text] * len(prompts)
            for name, text in arguments.items()
            if name.startswith("negative_prompt") and isinstance(text, str)
        }
        seeds = (sampling_seed(self.settings.seed, key) for key, _ in batch)
        streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        try:
            output = pipeline(prompt=prompts, generator=streams, **arguments | for_each)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.settings.model} refuses to draw: {brief(error)}. Check pipeline_args, and "
                "that it makes images from text."
            ) from error
        blanked = output.get("nsfw_content_detected") or [False] * len(prompts)
        return [
            Response(status="filtered", error="the pipeline's safety checker blanked it")
            if blank
            else Response(image=as_data_url(encoded(image), "png"))
            for image, blank in zip(output.images, blanked, strict=True)
        ]
