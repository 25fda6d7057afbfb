"""One request to an OpenAI-compatible images endpoint. It fails in the ways that a chat does."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, Field

from autoeval.data.images import BadImage, data_url, from_base64, image_part
from autoeval.models.chat_client import ChatClient
from autoeval.models.chat_reply import Count
from autoeval.runtime.spend import IMAGE_TOKENS
from data_schemas.targets import Response


class _Image(BaseModel):
    b64_json: str | None = None
    url: str | None = None


class _Usage(BaseModel):
    input_tokens: Count = None
    output_tokens: Count = None


class _Reply(BaseModel):
    data: list[_Image] = Field(min_length=1)
    usage: _Usage | None = None


_ONLY_A_LINK = "the reply holds a link, which is not fetched, in place of b64_json"


class ImageClient(ChatClient):
    draws = True

    @staticmethod
    def read(body: str) -> Response:
        try:
            reply = _Reply.model_validate(json.loads(body))
        except (ValueError, RecursionError):
            return Response(status="error", error="the reply holds no image")
        image, usage = reply.data[0], reply.usage or _Usage()
        counts: dict[str, Any] = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens or IMAGE_TOKENS,
        }
        inline = image.url if image.url and image.url.startswith("data:") else None
        if not (source := image.b64_json or inline):
            return Response(status="error", error=_ONLY_A_LINK, **counts)
        try:
            content = from_base64(source.rpartition(",")[2])
            return Response(image=data_url(image_part(content)), **counts)
        except BadImage as error:
            return Response(status="error", error=str(error), **counts)

    def _fields(self, seed: int, limit: int | None, refused: Collection[str]) -> dict[str, Any]:
        fields = {"response_format": "b64_json", "seed": seed}
        return {name: value for name, value in fields.items() if name not in refused}

    def _post(self, prompt: Any, fields: Mapping[str, Any]) -> str:
        return self._client.images.with_raw_response.generate(
            model=self._model,
            prompt=prompt,
            extra_body={**fields, **self._extra_body},
            extra_headers=self._headers,
        ).text
