"""reward_trainer.py MODEL PAIRS.json PAIRS_A_STEP RATE"""

import json
import sys
import time
from pathlib import Path

from datasets import Dataset
from transformers import TrainerCallback
from trl import RewardConfig, RewardTrainer


class Stopwatch(TrainerCallback):
    seconds = 0.0

    def on_step_begin(self, *_, **__):
        self.seconds -= time.perf_counter()

    def on_step_end(self, *_, **__):
        self.seconds += time.perf_counter()


model, pairs, size, rate = sys.argv[1:]
config = RewardConfig(
    str(Path(pairs).with_name("trl")),
    model_init_kwargs={"dtype": "float32"},
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    per_device_train_batch_size=int(size),
    train_sampling_strategy="sequential",
    num_train_epochs=1,
    learning_rate=float(rate),
    lr_scheduler_type="constant",
    max_length=4096,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
watch, dataset = Stopwatch(), Dataset.from_list(json.loads(Path(pairs).read_text()))
trainer = RewardTrainer(model, config, train_dataset=dataset, callbacks=[watch])
trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
print(json.dumps({"seconds": watch.seconds, "losses": losses}))
