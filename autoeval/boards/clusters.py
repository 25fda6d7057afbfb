"""Which of a board's votes share a prompt, and so are not independent."""

import numpy as np
import polars as pl

from autoeval.data.readers.prompt_labels import hashes
from autoeval.errors import InputError
from autoeval.rating import Integers
from autoeval.rating.bradley_terry import NO_CLUSTER
from data_schemas.board import RatingSettings

_BY_ID, _BY_TEXT = ["prompt_id"], ["prompt_key", "prompt_label", "prompt_id"]
_SHARED = 2.0  # times as many votes on the typical prompt; the 2023 Arena battles have 1.5


def wants_clusters(settings: RatingSettings) -> bool:
    return not (settings.arena_exact or settings.cluster == "none")


def clusters_by_text(battles: pl.DataFrame, settings: RatingSettings) -> bool:
    """Unless asked for, only where the text shows sharing that the ids do not."""
    if not wants_clusters(settings):
        return False
    if settings.cluster == "prompt":
        return True
    if not {"prompt_key", "prompt_label"}.intersection(battles.columns):
        return False
    by_text = _typical_size(battles, _BY_TEXT)
    return by_text >= _SHARED and by_text >= _SHARED * _typical_size(battles, _BY_ID)


def clusters_of(battles: pl.DataFrame, settings: RatingSettings) -> Integers | None:
    if not wants_clusters(settings):
        return None
    prompts = _prompts(battles, _BY_TEXT if clusters_by_text(battles, settings) else _BY_ID)
    if prompts is not None:
        # Hashes may change with polars, and a seed's draws must not.
        return numbered(prompts, by_hash=settings.ci != "bootstrap").to_numpy()
    if settings.cluster == "prompt":
        raise InputError(
            "Clustering by prompt needs the prompts' text or a prompt_id column, and the votes "
            "have neither. Add one, or leave the cluster setting at auto."
        )
    return None


def numbered(labels: pl.Series, *, by_hash: bool) -> pl.Series:
    """From 0 in sorted order, whatever the rows' order. Hashes sort ten times faster than text."""
    labels = hashes(labels) if by_hash else labels
    return (labels.rank("dense").cast(pl.Int32) - 1).fill_null(NO_CLUSTER)


def prompts_of(battles: pl.DataFrame) -> pl.Series | None:
    """Whatever tells each vote's prompt."""
    return _prompts(battles, _BY_TEXT)


def _prompts(battles: pl.DataFrame, columns: list[str]) -> pl.Series | None:
    present = [battles[column] for column in columns if column in battles.columns]
    present = present[:1] if present and not present[0].has_nulls() else present
    if len({labels.dtype for labels in present}) > 1:  # ids, beside labels that are hashes
        present = [labels if labels.dtype == pl.UInt64 else hashes(labels) for labels in present]
    prompts = pl.select(pl.coalesce(present)).to_series() if present else None
    return prompts if prompts is not None and prompts.count() else None


def _typical_size(battles: pl.DataFrame, columns: list[str]) -> float:
    """Kish's mean: of the number of votes on each vote's prompt."""
    if (prompts := _prompts(battles, columns)) is None:
        return 1.0
    # Sorting hashes takes a fraction of the time and memory of a group-by.
    codes = hashes(prompts.drop_nulls()).to_numpy(writable=True)
    counts = battles["count"].filter(prompts.is_not_null())
    if (counts == 1).all():
        codes.sort()
        again = np.unique(codes[1:][codes[1:] == codes[:-1]], return_counts=True)[1]
        sizes = again + 1
    else:
        sizes = np.bincount(np.unique(codes, return_inverse=True)[1], counts.to_numpy())
    return 1 + float(sizes @ (sizes - 1.0)) / float(battles["count"].sum())
