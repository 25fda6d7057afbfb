"""Models that an arena's operators have renamed."""

from collections.abc import Mapping

import polars as pl

from autoeval.errors import InputError


class Aliases:
    """Gives each model today's name, through any chain of renamings."""

    def __init__(self, renamed: Mapping[str, str]) -> None:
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
        return self._final.get(name, name)

    def applied(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(pl.col("^model(_[ab])?$").replace(self._final))
