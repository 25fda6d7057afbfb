"""What the two engines that load weights here have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jinja2 import TemplateError
from pydantic import JsonValue

from autoeval.errors import InputError, brief
from autoeval.models.config_checks import check_causal
from autoeval.models.responder import Responses, sampling_identity, sampling_seed
from autoeval.models.weights import find_weights
from autoeval.runtime.spend import Account, Tokens
from autoeval.targets.chat_format import Prompt
from autoeval.targets.kinds import folder_name
from autoeval.targets.loadable import LoadableTarget
from autoeval.targets.visual_format import open_format
from data_schemas.messages import Conversation
from data_schemas.targets import Response, TargetSettings

# Engine arguments that would contradict the recorded settings, or put a secret among them.
_USE_INSTEAD = {
    "model": "the target's own name",
    "tokenizer": "a model folder that holds that tokenizer",
    "revision": "the revision setting",
    "tokenizer_revision": "the revision setting",
    "seed": "the seed setting",
    "chat_template": "the chat_template setting",
    "trust_remote_code": "the trust_remote_code setting",
    "override_generation_config": "the temperature, top_p and max_tokens settings",
    "token": "the HF_TOKEN variable",
    "hf_token": "the HF_TOKEN variable",
}


class Request(NamedTuple):
    key: str
    prompt: Prompt
    max_tokens: int  # the token limit, or the room that the prompt leaves if that is less
    seed: int


class InProcessTarget(LoadableTarget):
    """A model from a folder or the hub, with its adapter and chat format."""

    kind: str

    def __init__(self, model: str, settings: TargetSettings) -> None:
        for argument in sorted(settings.engine_args.keys() & _USE_INSTEAD):
            raise InputError(f"engine_args cannot hold {argument!r}. Use {_USE_INSTEAD[argument]}.")
        self.settings, self._engine_args = settings, settings.engine_args
        self._weights = find_weights(model, "config.json", settings.revision)
        self._adapter = (
            find_weights(settings.lora, "adapter_config.json") if settings.lora else None
        )
        self._format = open_format(self._weights, settings)
        self.settings = self._format.suited(settings)
        check_causal(model, self._weights)
        self.name = settings.name or "+".join(
            folder_name(one) for one in (model, settings.lora) if one
        )

    def most_tokens(self, context: Conversation) -> Tokens:
        try:
            return Tokens(len(self._format.encode(context).ids), self.settings.max_tokens)
        except TemplateError:
            return Tokens()

    @property
    def identity(self) -> dict[str, JsonValue]:
        return {
            "kind": self.kind,
            "model": self._weights.version,
            "lora": self._adapter.version if self._adapter else None,
            **self._format.identity,
            "processor_args": self.settings.processor_args,
            "trust_remote_code": self.settings.trust_remote_code,
            "engine_args": dict(self._engine_args),
            **sampling_identity(self.settings),
        }

    def answer(self, contexts: Mapping[str, Conversation], account: Account) -> Responses:
        """Runs the prompts that fit, and gives the others their status."""
        requests, refused, context_length = [], {}, self._context_length()
        for key, context in contexts.items():
            try:
                prompt = self._format.encode(context)
            except TemplateError as error:
                refused[key] = Response(status="error", error=f"chat template: {brief(error)}")
                continue
            length = len(prompt.ids)
            limit = min(self.settings.max_tokens, context_length - length)
            if limit > 0:
                requests.append(Request(key, prompt, limit, sampling_seed(self.settings.seed, key)))
            else:
                detail = f"{length} tokens, and the context holds {context_length}"
                yield key, Response(status="too_long", prompt_tokens=length, error=detail)
        for wave in account.waves(requests, lambda r: Tokens(len(r.prompt.ids), r.max_tokens)):
            for key, response in self._run(list(wave)):
                account.charge(Tokens(response.prompt_tokens or 0, response.completion_tokens or 0))
                yield key, response
        # Last, so that a few refusals are not taken for a run in which most requests fail.
        yield from refused.items()

    @abstractmethod
    def _context_length(self) -> int: ...

    @abstractmethod
    def _run(self, requests: list[Request]) -> Responses: ...

    def _response(self, request: Request, ids: Sequence[int], *, truncated: bool) -> Response:
        """`ids` end with the stop token, unless the answer was truncated."""
        written = ids if truncated else ids[:-1]
        return Response(
            text=self._format.decode(request.prompt, written),
            strange_tokens=self._format.has_strange_tokens(written),
            truncated=truncated,
            prompt_tokens=len(request.prompt.ids),
            completion_tokens=len(ids),
        )
