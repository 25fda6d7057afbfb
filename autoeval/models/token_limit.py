"""The token limit of a served model, which rises once it proves to think past the default."""

from collections.abc import Mapping
from contextlib import suppress

from autoeval.models.reasoning import THINKING_TOKENS
from autoeval.runtime.progress import note
from data_schemas.targets import Response, TargetSettings

_CUTS_TO_PROBE = 8


class TokenLimit:
    """A limit that the user set never moves."""

    def __init__(self, model: str, settings: TargetSettings) -> None:
        self._settings = settings
        self._yields = "max_tokens" not in settings.model_fields_set
        self._reasons = self._raised = self._probed = False
        self._cut, self._whole = set[str](), set[str]()
        self._notes = [f"{model} runs out of tokens as it reasons, so it gets {THINKING_TOKENS:,}."]

    def for_next_request(self) -> int:
        if self._raised:
            with suppress(IndexError):  # only one thread gets it
                note(self._notes.pop())
            return THINKING_TOKENS
        # Reasoning that a template opened shows no marker if it is cut, so one request finds out.
        mostly_cut = len(self._cut) >= max(_CUTS_TO_PROBE, len(self._whole))
        if self._yields and mostly_cut and not self._probed:
            self._probed = True
            return THINKING_TOKENS
        return self._settings.max_tokens

    def outgrown(self, responses: Mapping[str, Response]) -> set[str]:
        """Learns from these, and gives the keys of those that were cut too soon."""
        for key, response in responses.items():
            (self._cut if response.truncated else self._whole).add(key)
            if response.reasoning or response.reasoned or response.status == "unfinished_reasoning":
                self._reasons = True
                self._raised |= self._yields and "max_tokens" in response.changed
        if not (self._yields and self._reasons):
            return set()
        short = {k for k, r in responses.items() if r.truncated and "max_tokens" not in r.changed}
        self._raised |= bool(short)
        return short
