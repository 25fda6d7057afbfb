"""The input that a reward model's authors prescribe, where its checkpoint does not enforce it."""

import re
from pathlib import Path
from typing import NamedTuple

from autoeval.data.conversations import message, text_of
from autoeval.models.weights import Weights
from data_schemas.messages import Conversation, Message


class Prescription(NamedTuple):
    max_length: int | None = None
    takes_system: bool = True

    def shown(self, conversation: Conversation) -> Conversation:
        """Dropping a system message would hide what the answer obeys, so the user says it."""
        system = [text_of(turn) for turn in conversation if turn.role == "system"]
        if self.takes_system or not system:
            return conversation
        others = [turn for turn in conversation if turn.role != "system"]
        asked = others.pop(0) if others and others[0].role == "user" else Message("user", ())
        text = "\n\n".join(filter(None, [*system, text_of(asked)]))
        attached = (part for part in asked.content if part.kind != "text")
        return (Message("user", (*message("user", text).content, *attached)), *others)


AS_IT_IS = Prescription()

# By a part of the model's name, in lower case.
PRESCRIPTIONS = {
    "skywork-reward-v2": Prescription(16_384, takes_system=False),  # README, "Recommended Usage"
    "armorm-llama3": Prescription(4096),  # the pipeline in its model card
}


def prescription_for(name: str, weights: Weights) -> Prescription:
    """A folder is known by its name, its place in the hub's cache, or its README's title."""
    names = [Path(name).name]
    if weights.commit is None:
        folder = Path(weights.location)
        names += [folder.name, *(part for part in folder.parts if part.startswith("models--"))]
        if readme := weights.file("README.md"):
            names += re.findall(r"^# .*", readme.read_text("utf-8", "replace"), re.MULTILINE)[:1]
    known = " ".join(names).lower().replace("_", "-")
    return next((found for part, found in PRESCRIPTIONS.items() if part in known), AS_IT_IS)
