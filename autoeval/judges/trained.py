"""The folder that `train` writes: weights, what they were trained on, and a card about both."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from autoeval.errors import InputError
from autoeval.judges.base import Judge, TrainingData
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.scorer import WEIGHTS_FILE, LightHead, LightScorer
from autoeval.judges.neural.transformer import TransformerScorer, precision_key
from autoeval.judges.reward import RewardJudge
from autoeval.judges.scorer import Scorer
from autoeval.models.weights import Weights
from autoeval.runtime.files import read_record, write_bytes
from autoeval.runtime.hashing import digest_files
from data_schemas.judges import JudgeSettings, ScoringPrecision
from data_schemas.training import LIGHT, ModelCard

CARD_FILE = "card.json"
SEEN_FILE = "seen.safetensors"


@dataclass(frozen=True)
class Seen:
    """Sorted 64-bit hashes of what a model was trained on."""

    prompts: NDArray[np.uint64]
    votes: NDArray[np.uint64]

    def write(self, folder: Path) -> None:
        write_bytes(save({"prompts": self.prompts, "votes": self.votes}), folder / SEEN_FILE)


class TrainedJudge(RewardJudge):
    def __init__(
        self,
        folder: Path,
        trust_remote_code: bool = False,
        precision: ScoringPrecision | None = None,
    ) -> None:
        self.folder = folder
        self.card = card = _checked_card(folder)
        self.seen = Seen(**load_file(folder / SEEN_FILE))
        scorer: Scorer
        if card.backbone == LIGHT:
            if precision:
                raise InputError(
                    f"{folder} is a light model, which has one precision. Leave it out."
                )
            featurizer = Featurizer(card.settings, card.feature_versions)
            scorer = LightScorer(read_head(folder), featurizer)
        else:
            # Not the card's trust_remote_code: a folder must not grant itself that right.
            scorer = TransformerScorer(
                folder,
                precision=precision or "auto",
                attention=card.settings.fine_tune.attention,
                trust_remote_code=trust_remote_code,
            )
        identity = {"judge": card.backbone, "checksum": card.checksum} | precision_key(precision)
        training_data = TrainingData(frozenset(card.models), self.seen.prompts)
        super().__init__(str(folder), scorer, identity, training_data)


def trained_judge(folder: Path, settings: JudgeSettings) -> TrainedJudge:
    judge = TrainedJudge(folder, bool(settings.trust_remote_code), settings.precision)
    check_consent(judge, settings.run_code)
    return judge


def training_data_of(weights: Weights) -> TrainingData:
    """What a model trained here has seen, even when it is named as an outside one."""
    card, seen = weights.file(CARD_FILE), weights.file(SEEN_FILE)
    if not (card and seen):
        return TrainingData()
    return TrainingData(frozenset(read_record(ModelCard, card).models), load_file(seen)["prompts"])


def check_consent(judge: Judge, run_code: bool | None) -> None:
    """A saved judge must not grant itself the right to run generated code."""
    if judge.runs_code and not run_code:
        raise InputError(
            f"The judge {judge.name} runs the code in each answer, in a sandbox. Allow that with "
            "--run-code, or train one without it."
        )


def read_head(folder: Path) -> LightHead:
    return LightHead.from_bytes((folder / WEIGHTS_FILE).read_bytes())


def _checked_card(folder: Path) -> ModelCard:
    if not (folder / CARD_FILE).is_file():
        raise InputError(
            f"{folder} is not a trained reward model: it has no {CARD_FILE}. Name a folder that "
            "`autoeval train` finished writing."
        )
    card = read_record(ModelCard, folder / CARD_FILE)
    files = [folder / name for name in card.files]
    if not all(map(Path.is_file, files)) or digest_files(files) != card.checksum:
        raise InputError(
            f"The files in {folder} are not those that its card describes: one is missing, damaged "
            "or changed. Copy the folder again, or train again."
        )
    return card
