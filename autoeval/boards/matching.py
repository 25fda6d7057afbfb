"""Finding our models in somebody else's table."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from autoeval.data.readers.names import plain_name


def matched(
    ours: Collection[str], theirs: Collection[str], aliases: Mapping[str, str]
) -> dict[str, str]:
    """By alias, by name, or else by a name that differs only in case and separators."""
    names = {model: model for model in ours if model in theirs}
    names |= {model: name for model, name in aliases.items() if model in ours and name in theirs}
    if len(names) == len(ours):
        return names
    spellings, taken = defaultdict(list), set(names.values())
    for name in theirs:
        spellings[plain_name(name)].append(name)
    for model in ours:
        alike = spellings[plain_name(model)]
        if model not in names and len(alike) == 1 and alike[0] not in taken:
            names[model] = alike[0]
            taken.add(alike[0])
    return names
