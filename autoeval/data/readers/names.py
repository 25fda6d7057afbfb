"""Models' names: renamed by aliases, and never told apart by case alone without being asked."""

import re
import unicodedata

import polars as pl

from autoeval.data.readers.limits import MOST_MODELS
from autoeval.errors import InputError
from data_schemas.reading import ReadSettings

_UNSEEN = "\ufeff\u200b "


class Names:
    def __init__(self, settings: ReadSettings) -> None:
        self._case, self._seen = settings.name_case, dict[str, str]()
        renamed = {self._plain(old): self._plain(new) for old, new in settings.aliases.items()}
        self._final: dict[str, str] = {}
        for old in renamed:
            chain = [old]
            while (new := renamed.get(chain[-1], chain[-1])) != chain[-1]:
                if new in chain:
                    raise InputError(
                        f"The aliases go round in a circle: {' = '.join([*chain, new])}. Write "
                        "each as OLD = NEW, and remove the one for today's name."
                    )
                chain.append(new)
            self._final[old] = chain[-1]

    def __call__(self, name: str) -> str:
        """Today's name, through any chain of renamings."""
        return self._final.get(name := self._plain(name), name)

    def applied(self, table: pl.DataFrame, origin: str) -> pl.DataFrame:
        """The table with today's names, which are checked against all those seen before."""
        for names in table.select(pl.col("^model(_[ab])?$")):
            found = names.gather(names.arg_unique()).drop_nulls().cast(pl.String)
            today = [self._admitted(self(name), origin) for name in found]
            if today != found.to_list():
                renamed = names.cast(pl.String).replace(found, today)
                table = table.with_columns(renamed.cast(names.dtype))
        return table

    def _plain(self, name: str) -> str:
        name = unicodedata.normalize("NFC", name).strip(_UNSEEN) or name
        return name.lower() if self._case == "lower" else name

    def _admitted(self, name: str, origin: str) -> str:
        key = name if self._case else re.sub(r"^(\d+)\.0$", r"\1", name.lower())
        if (known := self._seen.setdefault(key, name)).lower() != name.lower():
            raise InputError(
                f"{origin}: {known!r} and {name!r} may be one model, as pandas adds .0 where a "
                "column has gaps. Write the names as text, or give --name-case keep.",
                setting="reading.name_case",
            )
        if known != name:
            raise InputError(
                f"{origin}: the names {known!r} and {name!r} differ only in case, so they may be "
                "one model or two. Give --name-case lower to merge them, or --name-case keep.",
                setting="reading.name_case",
            )
        if len(self._seen) > MOST_MODELS:
            raise InputError(
                f"{origin} names more models than the limit of {MOST_MODELS:,}, such as "
                f"{name[:80]!r}. Check that its columns of models hold names, and not ids or text."
            )
        return name


def plain_name(name: str) -> str:
    """The same for names that differ only in case and separators."""
    return re.sub(r"[\s_]", "-", name.casefold())
