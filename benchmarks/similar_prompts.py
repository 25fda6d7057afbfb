"""How well `like:` finds a category of MT-Bench from three of its ten prompts.

python -m benchmarks.similar_prompts DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.models.embeddings import embed
from autoeval.models.weights import find_weights
from autoeval.runtime.store import Store
from data_schemas.domains import Domain
from pipelines.reports.tables import table


def main(data: Path) -> None:
    votes = pl.read_parquet(data / "text/mt-bench-human.parquet").unique("question_id")
    votes = votes.sort("question_id")
    prompts = [turns[0]["content"] for turns in votes["conversation_a"].to_list()]
    with Store() as store:
        vectors = embed(prompts, find_weights(Domain().embedder, "config.json"), store)
    inside, outside = [], []
    for category in votes["category"].unique():
        own = (votes["category"] == category).to_numpy()
        nearest = (vectors @ vectors[own][:3].T).max(axis=1)
        inside += nearest[own][3:].tolist()
        outside += nearest[~own].tolist()
    rows = [
        [least, *(f"{np.mean(np.array(side) >= least):.0%}" for side in (inside, outside))]
        for least in (0.25, 0.3, 0.35, 0.4, 0.5)
    ]
    print(table(["similarity", "of the category", "of the others"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
