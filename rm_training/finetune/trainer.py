"""The training loop: steps, validation, checkpoints and early stopping."""

import math
import time
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from autoeval.errors import RunError
from autoeval.models.devices import reusing_memory
from autoeval.runtime.hashing import digest
from autoeval.runtime.progress import note, track
from data_schemas.finetune import FineTuneRun, Progress
from rm_training.finetune.checkpoints import Checkpoints
from rm_training.finetune.folder import RunFolder
from rm_training.finetune.model import VoteModel
from rm_training.finetune.processes import Processes, accumulating, placed_like, whole
from rm_training.finetune.schedule import Schedule, peak_rate
from rm_training.finetune.tokens import Battle, TokenFile, labels_of_battles
from rm_training.launcher import is_main_process

_MOST_CPU_TOKENS = 1024  # larger passes multiply no faster, and wait for fresh memory
_LEVEL_BATTLES = 64  # enough to tell roughly where a model's rewards lie


class Means(NamedTuple):
    """Over some battles, by their weights."""

    loss: float
    reward: float


class Trainer:
    """Every process takes the same global batch and works on its share of the micro-batches."""

    def __init__(
        self, model: VoteModel, run: FineTuneRun, folder: RunFolder, processes: Processes
    ) -> None:
        self._run, self._settings, self._processes = run, run.settings, processes
        self._network, self._micro_batch_tokens = model.network, run.settings.micro_batch_tokens
        if processes.device.type == "cpu":
            self._micro_batch_tokens = min(self._micro_batch_tokens, _MOST_CPU_TOKENS)
        self._has_new_head = bool(model.network.new_weights)
        # A cosine is bounded, and with no bias to move, the penalty would only shrink its scale.
        self._centring = run.settings.centring if model.network.centred else 0.0
        self._train = TokenFile(folder.tokens, "train")
        self._validation = TokenFile(folder.tokens, "validation")
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._curves = folder.curves
        self.schedule = Schedule(run.settings, self._train, run.seed)
        self.rate = peak_rate(run.settings, model.model.config)

        if run.settings.distribution == "fsdp" and processes.count > 1:
            self._module = processes.shard(model, set(model.model._no_split_modules or ()))
        else:
            self._module = processes.replicate(model)
        self._weights = model.trained()
        network = [weight for name, weight in self._weights.items() if name != "offsets_2"]
        matrices = [weight for weight in network if weight.ndim > 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "peak": self.rate, "weight_decay": run.settings.weight_decay},
            {"params": [weight for weight in network if weight.ndim <= 1], "peak": self.rate},
            # At the network's rate, two bare numbers would hardly move in a whole run.
            {"params": [self._weights["offsets_2"]], "peak": run.settings.offset_learning_rate},
        ]
        fused = processes.count == 1 or None  # not for sharded weights
        self._optimiser = torch.optim.AdamW(groups, weight_decay=0.0, fused=fused)

    def train(self, rate_offsets: tuple[float, float], mean_weight: float) -> Progress:
        """Trains to the end from the last checkpoint, if any."""
        if self._checkpoints.last.exists():
            progress = self._checkpoints.resume(self._weights, self._optimiser)
            _say(f"Resuming after step {progress.step} of {self.schedule.steps}.")
        else:
            progress = self._begin(rate_offsets)
        if progress.checkpoints_since_best >= self._settings.patience:
            return progress
        batches = self.schedule.batches(progress.step)
        if main := is_main_process():
            batches = track(batches, "Fine-tuning", self.schedule.steps, progress.step)
        # Steps lost in a crash are hidden.
        curves = SummaryWriter(self._curves, purge_step=progress.step + 1) if main else None
        with curves or nullcontext(), reusing_memory(self._processes.device):
            for step, battles in batches:
                _plot(curves, step, self._step(step, battles, mean_weight))
                if self.schedule.is_checkpoint(step):
                    loss = self._validate(step)
                    if loss is not None:
                        _plot(curves, step, {"validation/loss": loss})
                    if curves:
                        curves.flush()
                    progress = self._keep(progress, step, loss)
                    if progress.checkpoints_since_best >= self._settings.patience:
                        break
        return progress

    def _begin(self, rate_offsets: tuple[float, float]) -> Progress:
        offsets = self._run.offsets
        if offsets is None:
            # Both-bad is measured against the rewards, which may lie anywhere.
            level = self._evaluate(self._train, _LEVEL_BATTLES, step=0).reward
            offsets = (rate_offsets[0], rate_offsets[1] + level)
        with torch.no_grad():
            offsets_2 = self._weights["offsets_2"]
            offsets_2.copy_(placed_like(torch.tensor(offsets), offsets_2))
        if self._has_new_head or not len(self._validation):
            return Progress()
        # A trained model competes too, so that an update never hands back a worse one.
        return self._keep(Progress(), 0, self._validate(0))

    def _step(self, step: int, battles: list[Battle], mean_weight: float) -> dict[str, float]:
        started = time.perf_counter()
        # Dropout follows from the step, so a checkpoint needs no random state.
        torch.manual_seed(int(digest([self._run.seed, step, self._processes.rank])[:15], 16))
        self._module.train()
        # The divisor is fixed, or a batch of light votes would count as much as one of heavy ones.
        # Processes average their gradients, where a sum is wanted.
        scale = self._processes.count / (self._settings.batch_size * mean_weight)
        means = self._means(self._summed(battles, scale), "training", step)
        limit = self._settings.max_gradient_norm
        norm = whole(torch.nn.utils.clip_grad_norm_(self._weights.values(), limit)).item()
        self._require_finite(norm, "gradient norm", step)
        share = self.schedule.rate_share(step)
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * share
        self._optimiser.step()
        self._optimiser.zero_grad()
        tokens = sum(battle.a.length + battle.b.length for battle in battles)
        seconds = time.perf_counter() - started
        return {
            "train/loss": means.loss,
            "train/mean_reward": means.reward,
            "train/gradient_norm": norm,
            "train/learning_rate": self.rate * share,
            "train/tokens_per_second": tokens / seconds,
            "train/pairs_per_second": len(battles) / seconds,
        }

    def _validate(self, step: int) -> float | None:
        if not len(self._validation):
            # The last update has not been tried yet, and must not be kept if it broke the model.
            self._evaluate(self._train, self._settings.batch_size, step)
            return None
        loss = self._evaluate(self._validation, self._settings.validation_battles, step).loss
        _say(f"Step {step} of {self.schedule.steps}: validation loss {loss:.4f}")
        return loss

    def _keep(self, before: Progress, step: int, loss: float | None) -> Progress:
        if loss is None or before.best_loss is None or loss < before.best_loss:
            progress = Progress(step=step, best_step=step, best_loss=loss)
        else:
            waited = before.checkpoints_since_best + 1
            progress = before.model_copy(update={"step": step, "checkpoints_since_best": waited})
        self._checkpoints.save(self._weights, self._optimiser, progress)
        return progress

    @torch.no_grad()
    def _evaluate(self, file: TokenFile, most: int, step: int) -> Means:
        self._module.eval()
        return self._means(self._summed(file.read(file.order("sample")[:most])), "validation", step)

    def _summed(self, battles: list[Battle], scale: float | None = None) -> Tensor:
        """This process's part of `_forward`'s sums. With a scale, also takes the gradient."""
        while True:
            sums_3 = torch.zeros(3, device=self._processes.device)
            micro_batches = self._own_share(battles)
            try:
                for at, (micro_batch, counts) in enumerate(micro_batches, 1):
                    with accumulating(self._module, more_to_come=at < len(micro_batches)):
                        own_3, off_centre = self._forward(micro_batch)
                        if scale is not None:
                            ((own_3[0] + self._centring * off_centre) * scale * counts).backward()
                    sums_3 += own_3.detach() * counts
                return sums_3
            except torch.OutOfMemoryError:
                # Other processes would be left waiting for this one's gradients.
                if self._processes.count > 1 or len(micro_batch) == 1:
                    raise
                self._optimiser.zero_grad()
                self._micro_batch_tokens = sum(b.a.length + b.b.length for b in micro_batch) // 2
                note(f"Out of memory: going on with {self._micro_batch_tokens:,} tokens a pass.")

    def _forward(self, battles: list[Battle]) -> tuple[Tensor, Tensor]:
        """The weighted sums of loss, reward and one; and that of the reward's square."""
        losses_n, middle_n = self._module(battles)
        weight_n = labels_of_battles(battles).weight_n.to(middle_n.device)
        sums_3 = torch.stack([losses_n.sum(), weight_n @ middle_n, weight_n.sum()])
        return sums_3, weight_n @ middle_n.square()

    def _own_share(self, battles: list[Battle]) -> list[tuple[list[Battle], bool]]:
        """This process's micro-batches, each with whether it counts.

        All processes must make equally many passes, so one that runs short repeats a battle.
        """
        count, rank = self._processes.count, self._processes.rank
        sides = [(battle.a, battle.b) for battle in battles]
        most = math.ceil(len(battles) / count)
        groups = self._network.batches(sides, self._micro_batch_tokens, most)
        share = [([battles[at] for at in group], True) for group in groups[rank::count]]
        filler = ([battles[groups[-1][-1]]], False)
        return share + [filler] * (math.ceil(len(groups) / count) - len(share))

    def _means(self, sums_3: Tensor, split: str, step: int) -> Means:
        loss, reward, weight = self._processes.total(sums_3).tolist()
        self._require_finite(loss + reward, f"{split} loss", step)
        return Means(loss / weight, reward / weight) if weight else Means(0.0, 0.0)

    def _require_finite(self, value: float, what: str, step: int) -> None:
        if math.isfinite(value):
            return
        last = self._checkpoints.last
        kept = f"The last good checkpoint is {last}" if last.exists() else "There is no checkpoint"
        raise RunError(
            f"The {what} is {value} at step {step}, so training stopped. {kept}. If the hardware "
            f"was at fault, run again to resume. Otherwise train into a new folder, with a "
            f"learning_rate below {self.rate:g} or with precision float32."
        )


def _plot(curves: SummaryWriter | None, step: int, values: dict[str, float]) -> None:
    if curves:
        for name, value in values.items():
            curves.add_scalar(name, value, step)


def _say(text: str) -> None:
    if is_main_process():
        note(text)
