"""The module that is trained: a reward model, the part of it that may change, and the offsets."""

import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from autoeval.errors import InputError
from autoeval.judges.neural.architectures import load_reward_model
from autoeval.judges.neural.reward_model import Backbone
from autoeval.models.loading import quietly
from autoeval.models.weights import pinned_weights
from autoeval.runtime.files import replacing_together
from data_schemas.finetune import LONGEST_DEFAULT_LENGTH, FineTuneRun
from rm_training.finetune.norms import fuse_norms
from rm_training.finetune.tokens import Battle, labels_of_battles
from rm_training.loss import vote_losses


class _HollowBackbone(Backbone):
    """Its weights have shapes and no values, so they take no memory."""

    def load(self, kind: Any, /, *before: Any, **options: Any) -> Any:
        if "dtype" in options:  # and not a config or a tokenizer
            options |= {"device_map": "meta", "use_kernels": False}  # kernels refuse that device
        return super().load(kind, *before, **options)


class VoteModel(nn.Module):
    """Built on the CPU. The same arguments give the same weights in every process.

    A `hollow` one reads no weights, and waits for those of `Processes.shard`.
    """

    def __init__(self, run: FineTuneRun, dtype: torch.dtype, hollow: bool = False) -> None:
        super().__init__()
        settings = run.settings
        torch.manual_seed(run.seed)
        backbone = (_HollowBackbone if hollow else Backbone)(
            run.backbone,
            # A branch may move during a run, and an adapter fits only the weights that it began on.
            revision=pinned_weights(run.backbone, run.backbone_version).commit,
            for_images=run.for_images,
            dtype=dtype,
            attention=settings.attention,
            dropout=settings.dropout,
            image_splitting=settings.image_splitting,
            trust_remote_code=settings.trust_remote_code,
        )
        self.network = load_reward_model(backbone)
        self.encoder = self.network.encoder(settings.max_length, LONGEST_DEFAULT_LENGTH)
        self.model = self.network.model
        fuse_norms(self.model)
        self.offsets_2 = nn.Parameter(torch.zeros(2))

        always_trained = self.network.head()
        always_trained += [
            parameter
            for name, parameter in self.model.named_parameters()
            if name in self.network.new_weights
        ]
        self.model.requires_grad_(settings.tuning == "full")
        self._merges = []
        for part in self.network.backbones() if settings.tuning == "lora" else ():
            rank = settings.lora_rank
            lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2
                self._merges.append(get_peft_model(part, lora).merge_and_unload)
        for parameter in always_trained:
            parameter.data = parameter.data.float()
            parameter.requires_grad_()

    def forward(self, battles: list[Battle]) -> tuple[Tensor, Tensor]:
        """Each battle's weighted loss, and the middle of its two rewards."""
        device = self.offsets_2.device
        sides = [battle.a for battle in battles] + [battle.b for battle in battles]
        reward_a_n, reward_b_n = self.network.rewards(sides, device).chunk(2)
        labels = labels_of_battles(battles).to(device)
        losses_n = vote_losses(reward_a_n, reward_b_n, self.offsets_2, labels)
        return losses_n, (reward_a_n + reward_b_n) / 2

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def recompute_activations(self) -> None:
        if not self.model.supports_gradient_checkpointing:
            raise InputError(
                f"{self.model.name_or_path} has no gradient checkpointing. Turn "
                "gradient_checkpointing off, and lower micro_batch_tokens to save memory."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # its new name is not in all of 5.x
            self.model.gradient_checkpointing_enable({"use_reentrant": False})

    def export(self, out: Path) -> None:
        """Writes a standard checkpoint. Its config comes last, so half of one does not load."""
        for merge in self._merges:
            merge()
        self.network.tokenizer.model_max_length = self.encoder.max_length
        with replacing_together(out, last="config.json") as draft, quietly():
            self.network.save(draft)
