"""Small made-up files and tiny models, under the names that the docs' examples use."""

import json
import shutil
from pathlib import Path

import polars as pl

import pipelines
from autoeval.models.tiny import tiny_causal_lm
from data_schemas import PackSettings, RankSettings
from tests.support import ROOT
from tests.support.text_arenas import answers, battles, points, strengths
from tests.support.tiny_reward_models import save_tiny_model

MODELS = ["m0", "m1", "m2", "m3", "ours", "m5"]
ALIKE = {"votes.parquet": ["all-votes/1.parquet", "votes/1.parquet"], "my-rm": ["rm-monday"]}


def write_files():
    """Into the working folder. A folder named like a hub model takes that model's place."""
    models = dict(zip(MODELS, strengths(len(MODELS)).values(), strict=True))
    votes = battles(200, models=models)
    votes.write_parquet("votes.parquet")
    votes.write_csv("votes.csv")
    recorded = answers(votes, 0.5)
    recorded.write_csv("answers.csv")
    answers(votes, 0.0, seed=2).write_csv("last.csv")
    recorded.write_ndjson("answers.jsonl")
    votes.select("prompt", chosen="response_a", rejected="response_b").head(8).write_parquet(
        "rewardbench.parquet"
    )
    board = {
        model.replace("ours", "theirs"): {"rating": points(strength)}
        for model, strength in models.items()
    }
    Path("leaderboard-text.json").write_text(json.dumps({"full": board, "coding": board}))
    scores = pl.DataFrame({"model": MODELS, "score": list(map(points, models.values()))})
    scores.write_csv("board.csv")
    scores.select("model", exam=pl.col("score") / 20).write_csv("benchmarks.csv")
    few = votes.head(30)
    each = (answers(few, one).with_columns(model=pl.lit(model)) for model, one in models.items())
    pl.concat(each).write_csv("incumbents.csv")
    Path("nightly.toml").write_text(
        'votes = ["votes"]\ntargets = [{ model = "file:answers.csv", name = "new" }]'
    )
    shutil.copytree(ROOT / "recipes", "recipes")
    _write_models()

    pipelines.train(["votes.parquet"], "my-rm")
    pipelines.pack(["votes.parquet"], "my-pack", PackSettings(judge="my-rm"))
    settings = RankSettings(targets=[{"model": "file:answers.csv"}])
    pipelines.rank(["my-pack"], settings, "runs/today")
    votes.tail(50).with_columns(pl.col("prompt") + "!").write_parquet(
        "all-votes/2.parquet", mkdir=True
    )
    for name, copies in ALIKE.items():
        for copy in map(Path, copies):
            copy.parent.mkdir(exist_ok=True)
            (shutil.copytree if Path(name).is_dir() else shutil.copy)(name, copy)


def _write_models():
    save_tiny_model("MODEL", "llama", labels=1)
    save_tiny_model("sentence-transformers/all-MiniLM-L6-v2", "bert", max_position_embeddings=128)
    model, tokenizer = tiny_causal_lm(0)
    model.config.max_position_embeddings = 280  # which is where its answers end
    for part in (model, tokenizer):
        part.save_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
