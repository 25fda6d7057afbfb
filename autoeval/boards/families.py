"""Which models are relatives. A judge errs alike about them, so they are not separate evidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from autoeval.data.readers.names import plain_name

_FEWEST_FAMILIES = 2.5  # by Kish's count

# Makers whose models go by several names.
_MAKERS = {
    "openai": "gpt chatgpt o",
    "google": "gemini gemma codegemma bard palm imagen",
    "anthropic": "claude",
    "meta": "llama codellama",
    "mistral": "mistral mixtral magistral ministral codestral devstral pixtral",
    "alibaba": "qwen qwq",
    "zhipu": "glm chatglm",
    "cohere": "command aya",
    "stability": "sd sdxl stable stablelm",
}
_MAKER_OF = {stem: maker for maker, stems in _MAKERS.items() for stem in stems.split()}
# model-1 and model-2 are numbered, not related.
_PLACEHOLDERS = {"model", "llm", "bot", "system", "incumbent", "generator", "gen", "baseline"}


@dataclass(frozen=True)
class Families:
    given: Mapping[str, str] = field(default_factory=dict)  # by the user

    def of(self, model: str) -> str:
        """As given; or that of the given models with a name like it; or else a guess."""
        if self.lists(model):
            return self._known[plain_name(model)][1]
        guess = _guess(model)
        alike = self._by_guess.get(guess, set())
        return min(alike) if len(alike) == 1 else guess

    def lists(self, model: str) -> bool:
        return plain_name(model) in self._known

    @cached_property
    def _known(self) -> dict[str, tuple[str, str]]:
        """Each given model's guessed family, and its real one."""
        given = self.given.items()
        return {plain_name(name): (_guess(name), family.casefold()) for name, family in given}

    @cached_property
    def _by_guess(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for guess, family in self._known.values():
            found[guess].add(family)
        return found


def dominant_family(labels: Sequence[str]) -> str | None:
    """The largest, if the models are in effect fewer than three families."""
    sizes = Counter(labels)
    effective = len(labels) ** 2 / sum(size**2 for size in sizes.values())
    (largest, size), *_ = sizes.most_common()
    return largest if effective < _FEWEST_FAMILIES and size > 2 else None


def _guess(model: str) -> str:
    """From the letters that its name starts with, after any owner/."""
    name = plain_name(model).rpartition("/")[2].removeprefix("meta-")
    found = re.match(r"gpt4all|gpt-?(?:j|neo)|o(?=[1-9](?:-|$))|[a-z]{2,}", name)
    if found is None or found[0] in _PLACEHOLDERS:
        return plain_name(model)
    return _MAKER_OF.get(found[0], found[0])
