"""classification_pipeline.py MODEL CHATS.json BATCH_SIZE..."""

import json
import sys
import time
from pathlib import Path

from transformers import pipeline

model, chats, *sizes = sys.argv[1:]
classify = pipeline("text-classification", model, dtype="float32", device="cpu")
texts = classify.tokenizer.apply_chat_template(json.loads(Path(chats).read_text()), tokenize=False)
options = {"function_to_apply": "none", "add_special_tokens": False}
classify("Hello", **options)

runs = []
for size in map(int, sizes):
    started = time.perf_counter()
    rewards = [result["score"] for result in classify(texts, batch_size=size, **options)]
    runs.append({"batch_size": size, "seconds": time.perf_counter() - started, "rewards": rewards})
tokens = sum(map(len, classify.tokenizer(texts, add_special_tokens=False)["input_ids"]))
print(json.dumps({"tokens": tokens, "runs": runs}))
