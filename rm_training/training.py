"""From a training set to a saved reward model with its card, for either backbone."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from autoeval.data.battles import models_in
from autoeval.errors import InputError
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import WEIGHTS_FILE, LightScorer
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer
from autoeval.judges.trained import CARD_FILE, SEEN_FILE, Seen, TrainedJudge, read_head
from autoeval.runtime.files import holding, write_bytes, write_record
from autoeval.runtime.hashing import digest_files
from autoeval.runtime.store import Store
from autoeval.version import VERSION
from data_schemas.finetune import FineTuned
from data_schemas.training import LIGHT, HeldOut, ModelCard, Signal, Source, TrainSettings
from rm_training.dataset import LEARNED, TrainingSet
from rm_training.evaluation import evaluate
from rm_training.index import held_out_models, vote_ids, votes_digest, with_arena, with_splits
from rm_training.launcher import is_main_process
from rm_training.light import fit_head
from rm_training.shards import featurize
from rm_training.update import memory_kept, with_replay, without_spoiled_tests
from rm_training.weights import with_weights

_FEW_LEFT = 0.1
_CHECKPOINT_FILES = (
    "config.json",
    "model*.safetensors*",
    "reward_head.safetensors",
    "tokenizer*",
    "spiece.model",
    "*processor_config.json",
    "chat_template.jinja",
)


def train_model(
    data: TrainingSet,
    sources: list[Source],
    settings: TrainSettings,
    previous: TrainedJudge | None,
    out: Path,
    store: Store | None = None,
) -> ModelCard | None:
    """Trains, evaluates and saves. Under a launcher, only the main process gets the card."""
    if settings.backbone == LIGHT and not is_main_process():
        return None
    with _claimed(out) if is_main_process() else nullcontext():
        settings = with_arena(settings, data.index)
        index = with_splits(data.index, settings)
        ancestor = previous
        if (Path(settings.backbone) / CARD_FILE).is_file() and not previous:
            ancestor = TrainedJudge(Path(settings.backbone))  # what it saw, the new model has seen
        if ancestor:
            index = without_spoiled_tests(index, ancestor)
        if previous:
            index = with_replay(index, previous, settings)
        data = replace(data, index=with_weights(index, settings))

        scorer: Scorer
        fine_tuned, versions, signals = None, dict[str, str](), list[Signal]()
        if settings.backbone == LIGHT:
            scorer, signals = _train_light(data, settings, previous, out, store)
            offsets = (float(scorer.head.offsets[0]), float(scorer.head.offsets[1]))
            versions = scorer.featurizer.versions
            files = [out / WEIGHTS_FILE]
        else:
            if (fine_tuned := _fine_tune(data, settings, previous, out)) is None:
                return None
            options = settings.fine_tune.model_dump(include={"attention", "trust_remote_code"})
            scorer = TransformerScorer(out, **options)
            offsets = (fine_tuned.tie, fine_tuned.both_bad)
            files = [path for pattern in _CHECKPOINT_FILES for path in out.glob(pattern)]

        judge = RewardJudge(str(out), scorer, {})
        held_out = evaluate(judge, offsets, data)
        judge.close()

        learned, old = data.index.filter(LEARNED), ancestor.card if ancestor else None
        rows = learned.filter(split="train").height
        whole_pass = (
            fine_tuned is None or fine_tuned.best_step * settings.fine_tune.batch_size >= rows
        )
        seen = _seen(learned, whole_pass, ancestor)
        models = {*models_in(learned), *(old.models if old else [])}
        fresh = learned.filter(~pl.col("replayed")) if previous else learned
        seen.write(out)
        files = sorted({*files, out / SEEN_FILE})
        dates = pl.Series([old.first_vote, old.last_vote] if old else [], dtype=pl.Datetime("us"))
        times = pl.concat([learned["time"], dates])
        has_ties = learned["offers_tie"].any() or (old and old.tie is not None)
        has_both_bad = learned["offers_both_bad"].any() or (old and old.both_bad is not None)
        card = ModelCard(
            autoeval_version=VERSION,
            backbone=settings.backbone,
            settings=settings,
            sources=sources,
            data=votes_digest(data.index),
            training_battles=fresh.height + (previous.card.training_battles if previous else 0),
            first_vote=times.min(),
            last_vote=times.max(),
            models=sorted(models),
            held_out_models=sorted(set(held_out_models(data.index, settings)) - models),
            tie=offsets[0] if has_ties else None,
            both_bad=offsets[1] if has_both_bad else None,
            held_out=held_out,
            fine_tuned=fine_tuned,
            feature_versions=versions,
            signals=signals,
            files=[path.name for path in files],
            checksum=digest_files(files),
            warnings=list(_warnings(learned, whole_pass, held_out, fine_tuned)),
        )
        write_record(card, out / CARD_FILE)  # last: a folder with a card is complete
        return card


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """Until the card is written, or it could vouch for another run's weights."""
    with holding(out, wait=False):
        if (out / CARD_FILE).exists():
            raise InputError(f"Another run has just saved a model in {out}. Choose another folder.")
        yield


def _train_light(
    data: TrainingSet,
    settings: TrainSettings,
    previous: TrainedJudge | None,
    out: Path,
    store: Store | None,
) -> tuple[LightScorer, list[Signal]]:
    featurizer = Featurizer(settings, previous.card.feature_versions if previous else None)
    shards = featurize(data.chunks("train"), featurizer, data.index.filter(LEARNED).height, store)
    if previous:
        memory = memory_kept(data.index, previous, settings)
        head = fit_head(shards, data.index, read_head(previous.folder), memory)
    else:
        head = fit_head(shards, data.index)
    write_bytes(head.to_bytes(), out / WEIGHTS_FILE)
    scorer = LightScorer(head, featurizer)
    return scorer, scorer.signals(shard.features for shard in shards)


def _fine_tune(
    data: TrainingSet, settings: TrainSettings, previous: TrainedJudge | None, out: Path
) -> FineTuned | None:
    from rm_training.finetune import fine_tune  # transformers is slow to import

    backbone, offsets = settings.backbone, None
    if previous and (earlier := previous.card.fine_tuned):
        backbone, offsets = str(previous.folder), (earlier.tie, earlier.both_bad)
    for_images = settings.arena in ("vision", "image")
    result = fine_tune(data, backbone, settings.fine_tune, out, settings.seed, offsets, for_images)
    return result if is_main_process() else None


def _seen(learned: pl.DataFrame, whole_pass: bool, ancestor: TrainedJudge | None) -> Seen:
    """After less than a pass, any prompt may have been seen, and any vote may still be new."""
    prompts = learned["prompt"].to_numpy()
    votes = vote_ids(learned if whole_pass else learned.clear())
    before = ancestor.seen if ancestor else Seen(prompts[:0], votes[:0])
    return Seen(np.union1d(prompts, before.prompts), np.union1d(votes, before.votes))


def _warnings(
    learned: pl.DataFrame, whole_pass: bool, held_out: HeldOut | None, fine_tuned: FineTuned | None
) -> Iterator[str]:
    worth = learned.select(pl.col("weight").sum() ** 2 / (pl.col("weight") ** 2).sum()).item()
    if worth < _FEW_LEFT * learned.height:
        yield (
            f"With their weights, the {learned.height:,} battles are worth only {worth:,.0f}. "
            "Check the weights, the half-life, and that no vote has a date far in the future."
        )
    if not whole_pass:
        yield "The saved model has seen less than one pass over the training battles."
    if held_out is None:
        yield "No decisive vote was held out, so this model's accuracy is not known."
    elif held_out.model.accuracy <= held_out.length.accuracy:
        yield "On held-out votes this model does no better than picking the longer answer."
    if fine_tuned and fine_tuned.best_step == 0:
        yield "No checkpoint did better on validation votes than the start, which was kept."
    if fine_tuned and fine_tuned.cut:
        yield (
            f"{fine_tuned.cut:,} of {fine_tuned.battles:,} battles were cut to "
            f"{fine_tuned.max_length} tokens, and {fine_tuned.collapsed:,} then had equal sides."
        )
