"""Updating yesterday's model: every new vote, and a replay of old ones against forgetting."""

from datetime import datetime

import numpy as np
import polars as pl

from autoeval.errors import InputError
from autoeval.judges.trained import TrainedJudge
from autoeval.runtime.hashing import lottery
from data_schemas.training import TrainSettings
from rm_training.dataset import LEARNED
from rm_training.index import vote_ids


def without_spoiled_tests(index: pl.DataFrame, ancestor: TrainedJudge) -> pl.DataFrame:
    """A prompt that the starting model has learned can no longer test it."""
    known = pl.Series(np.isin(index["prompt"].to_numpy(), ancestor.seen.prompts))
    spoiled = (pl.col("split") == "test") & known
    return index.with_columns(split=pl.when(~spoiled).then("split"))


def with_replay(
    index: pl.DataFrame, previous: TrainedJudge, settings: TrainSettings
) -> pl.DataFrame:
    """Leaves out the old battles that are not replayed, and adds `replayed`."""
    old = pl.Series(np.isin(vote_ids(index), previous.seen.votes))
    new_count, old_count = (index.filter(LEARNED & rows).height for rows in (~old, old))
    if not new_count:
        raise InputError(
            f"{previous.folder} has already been trained on all these battles. Give newer votes, "
            "or keep using it as it is."
        )
    draws = lottery(index["battle"].to_numpy(), "replay", previous.card.checksum, settings.seed)
    replayed = old & pl.Series(draws * old_count < settings.replay * new_count)
    return index.with_columns(split=pl.when(~old | replayed).then("split"), replayed=replayed)


def memory_kept(index: pl.DataFrame, previous: TrainedJudge, settings: TrainSettings) -> float:
    """How much of the old evidence still stands: not what is replayed, nor what has aged away."""
    learned = index.filter(LEARNED)
    kept = max(0.0, 1 - int(learned["replayed"].sum()) / previous.card.training_battles)
    then, now = previous.card.last_vote, learned["time"].max()
    if settings.half_life_days and then and isinstance(now, datetime) and now > then:
        kept *= 0.5 ** ((now - then).total_seconds() / 86400 / settings.half_life_days)
    return kept
