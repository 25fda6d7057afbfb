"""Fine-tuning a transformers backbone into a reward model."""

from rm_training.finetune.run import fine_tune as fine_tune
