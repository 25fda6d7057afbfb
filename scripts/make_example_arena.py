"""Remakes pipelines/example_arena: real answers of small models, and votes cast by a rule.

Run it from the repository's root with `make example-arena`. A stopped run goes on where it was.
"""

import json
import random
from pathlib import Path

import polars as pl

from autoeval.data.conversations import conversation_key, message
from autoeval.models.collect import collect_responses
from autoeval.runtime.files import replacing, write_table
from autoeval.runtime.store import Store
from autoeval.targets.opening import open_target
from data_schemas.targets import Response, TargetSettings
from scripts.example_questions import Question, questions

ARENA = Path("pipelines/example_arena")
STORE = Path("autoeval-runs/example-arena.sqlite")
MAX_TOKENS = 24
BATCH_SIZE = 100

BRIEFLY = {"system_prompt": "Be brief."}
PLAIN = {"chat_template": "Question: {{ messages[-1].content }}\nAnswer:"}
MODELS = (
    ("SmolLM2-360M-Instruct", BRIEFLY, (0.0, 0.8, 1.2)),
    ("SmolLM2-135M-Instruct", BRIEFLY, (0.5, 0.9, 1.2, 1.6)),
    ("SmolLM-135M-Instruct", BRIEFLY, (0.0, 0.9, 1.4)),
    ("SmolLM2-135M", PLAIN, (0.0, 0.7, 1.1)),
)
CONTESTANTS = [
    TargetSettings(
        model=f"hf:HuggingFaceTB/{model}",
        name=f"{model} t={temperature}",
        temperature=temperature,
        max_tokens=MAX_TOKENS,
        seed=10 * family + place,  # with one seed, a family's answers would share their luck
        **prompting,
    )
    for family, (model, prompting, temperatures) in enumerate(MODELS)
    for place, temperature in enumerate(temperatures)
]
# The model that the demo places. It is in no vote.
NEWCOMER = TargetSettings(
    model="hf:HuggingFaceTB/SmolLM2-135M-Instruct", temperature=0, max_tokens=MAX_TOKENS
)

WINNER = {
    (True, False): "model_a",
    (False, True): "model_b",
    (True, True): "tie",
    (False, False): "both_bad",
}


def examine(
    settings: TargetSettings, asked: list[Question], store: Store
) -> tuple[list[Response], dict[str, object]]:
    """A model's responses in the order asked, and its entry in reference.json."""
    contexts = [(message("user", question.prompt),) for question in asked]
    target = open_target(settings.model_copy(update={"batch_size": BATCH_SIZE}))
    keyed = {conversation_key(context): context for context in contexts}
    responses = list(collect_responses(target, keyed, store).values())
    right = [q.accepts(response.text) for q, response in zip(asked, responses, strict=True)]
    return responses, {
        "name": target.name,
        "share_right": sum(right) / len(asked),
        "unanswered": sum(response.status != "ok" for response in responses),
        "weights": target.identity["model"],
        "settings": settings.model_dump(mode="json", exclude_unset=True),
    }


def cast_votes(asked: list[Question], responses: dict[str, list[Response]]) -> pl.DataFrame:
    """For each question, those who answered sit in a shuffled ring and meet the next two."""
    votes = []
    for number, question in enumerate(asked):
        texts = {
            name: given[number].text
            for name, given in responses.items()
            if given[number].status == "ok"
        }
        ring = random.Random(number).sample(sorted(texts), len(texts))
        for step in (1, 2):
            for a, b in zip(ring, ring[step:] + ring[:step], strict=True):
                votes.append(
                    {
                        "model_a": a,
                        "model_b": b,
                        "winner": WINNER[question.accepts(texts[a]), question.accepts(texts[b])],
                        "prompt_id": f"q{number:03}",
                        "prompt": question.prompt,
                        "response_a": texts[a],
                        "response_b": texts[b],
                    }
                )
    return pl.DataFrame(votes)


def main() -> None:
    asked = questions()
    with Store(STORE) as store:
        _, newcomer = examine(NEWCOMER, asked, store)
        examined = [examine(settings, asked, store) for settings in CONTESTANTS]
    votes = cast_votes(asked, {str(entry["name"]): given for given, entry in examined})
    write_table(votes, ARENA / "votes.parquet", "Votes cast by a rule, not by people.")
    reference = {
        "format_version": 1,
        "questions": len(asked),
        "target": newcomer,
        "contestants": [entry for _, entry in examined],
    }
    with replacing(ARENA / "reference.json") as scratch:
        scratch.write_text(json.dumps(reference, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
