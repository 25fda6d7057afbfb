"""Which battles each step sees, and how fast it learns."""

import math
from collections.abc import Iterator

from transformers import PreTrainedConfig

from autoeval.judges.neural.dual_encoder import DUAL_ENCODERS
from data_schemas.finetune import (
    CLIP_RATE_SHARE,
    LEARNING_RATES,
    LONGEST_DEFAULT_INTERVAL,
    REFERENCE_WIDTH,
    FineTuneSettings,
)
from rm_training.finetune.tokens import Battle, TokenFile


class Schedule:
    """A function of the step alone, so that the step is all a resumed run has to know."""

    def __init__(self, settings: FineTuneSettings, train: TokenFile, seed: int) -> None:
        self._settings, self._train, self._seed = settings, train, seed
        self._steps_an_epoch = math.ceil(len(train) / settings.batch_size)
        planned = math.ceil(settings.epochs * self._steps_an_epoch)
        self.steps = min(planned, settings.max_steps or planned)
        quarter = math.ceil(max(self._steps_an_epoch / 4, self.steps / 20))
        self._interval = settings.checkpoint_every or min(quarter, LONGEST_DEFAULT_INTERVAL)

    def batches(self, done: int) -> Iterator[tuple[int, list[Battle]]]:
        """Each remaining step, counted from 1, with its global batch."""
        size = self._settings.batch_size
        for step in range(done, self.steps):
            epoch, at = divmod(step, self._steps_an_epoch)
            if at == 0 or step == done:
                order = self._train.order("order", self._seed, epoch)
            yield step + 1, self._train.read(order[at * size : (at + 1) * size])

    def is_checkpoint(self, step: int) -> bool:
        return step % self._interval == 0 or step == self.steps

    def rate_share(self, step: int) -> float:
        """The share of the peak learning rate. No step is wasted at a rate of zero."""
        warmup = round(self._settings.warmup * self.steps)
        if step <= warmup:
            return step / warmup
        spent = (step - warmup - 1) / (self.steps - warmup)
        shares = {"linear": 1 - spent, "cosine": (1 + math.cos(math.pi * spent)) / 2, "constant": 1}
        return shares[self._settings.decay]


def peak_rate(settings: FineTuneSettings, config: PreTrainedConfig) -> float:
    """Wide backbones need smaller steps: 1e-4 at a width of 384, 3.5e-5 at 768, 3e-6 at 4,096."""
    if settings.learning_rate:
        return settings.learning_rate
    width = config.get_text_config().hidden_size
    widening = max(width / REFERENCE_WIDTH, 1) if settings.tuning == "full" else 1
    share = CLIP_RATE_SHARE if config.model_type in DUAL_ENCODERS else 1
    return share * LEARNING_RATES[settings.tuning] / math.pow(widening, 1.5)
