"""Fine-tuning a transformers backbone into a reward model."""

from rm_training.finetune.processes import is_main_process
from rm_training.finetune.run import fine_tune

__all__ = ["fine_tune", "is_main_process"]
