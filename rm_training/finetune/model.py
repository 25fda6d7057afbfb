"""The module that is trained: a classifier, the part of it that may change, and the offsets."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from autoeval.errors import InputError
from autoeval.judges.classifier import head_modules, load_classifier, quietly, rewards_of
from data_schemas.finetune import LONGEST_DEFAULT_LENGTH, FineTuneSettings
from rm_training.finetune.tokens import Battle, labels_of_battles
from rm_training.loss import vote_losses


class VoteModel(nn.Module):
    """Built on the CPU. The same arguments give the same weights in every process."""

    def __init__(
        self, backbone: str, settings: FineTuneSettings, seed: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.classifier = load_classifier(
            backbone,
            dtype=dtype,
            attention=settings.attention,
            dropout=settings.dropout,
            trust_remote_code=settings.trust_remote_code,
        )
        self.encoder = self.classifier.encoder(settings.max_length, LONGEST_DEFAULT_LENGTH)
        self.model = self.classifier.model
        self.offsets_2 = nn.Parameter(torch.zeros(2))

        always_trained = [p for module in head_modules(self.model) for p in module.parameters()]
        always_trained += [
            parameter
            for name, parameter in self.model.named_parameters()
            if name in self.classifier.new_weights
        ]
        self.model.requires_grad_(settings.tuning == "full")
        self._merge_adapters = None
        if settings.tuning == "lora":
            rank = settings.lora_rank
            lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it for GPT-2
                self._merge_adapters = get_peft_model(self.model.base_model, lora).merge_and_unload
        for parameter in always_trained:
            parameter.data = parameter.data.float()
            parameter.requires_grad_()

    def forward(self, battles: list[Battle]) -> tuple[Tensor, Tensor]:
        """Each battle's weighted loss, and the middle of its two rewards."""
        device = self.offsets_2.device
        sequences = [battle.ids_a for battle in battles] + [battle.ids_b for battle in battles]
        reward_a_n, reward_b_n = rewards_of(self.model, sequences, device).chunk(2)
        labels = labels_of_battles(battles).to(device)
        losses_n = vote_losses(reward_a_n, reward_b_n, self.offsets_2, labels)
        return losses_n, (reward_a_n + reward_b_n) / 2

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def compute_in_bf16(self, device: torch.device) -> None:
        """Only the backbone: between 16 and 32, bf16 rewards would come in steps of 0.125."""
        backbone = self.model.base_model
        autocast = torch.autocast(device.type, torch.bfloat16)
        backbone.forward = autocast(backbone.forward)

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
        if self._merge_adapters:
            self._merge_adapters()
        self.classifier.tokenizer.model_max_length = self.encoder.max_length
        with TemporaryDirectory(dir=out, prefix=".", suffix=".partial") as scratch, quietly():
            self.model.save_pretrained(scratch)
            self.classifier.tokenizer.save_pretrained(scratch)
            for path in sorted(Path(scratch).iterdir(), key=lambda at: at.name == "config.json"):
                path.replace(out / path.name)
