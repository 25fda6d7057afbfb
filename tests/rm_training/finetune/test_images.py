import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

import pipelines
from autoeval.data.conversations import exchange, message, text_of
from autoeval.data.images import encoded, image_part, images_in, load_image
from autoeval.errors import InputError, RunError
from autoeval.judges.neural.architectures import load_reward_model
from autoeval.judges.neural.reward_model import Backbone
from autoeval.judges.neural.transformer import TransformerScorer
from autoeval.judges.neural.vision_language import HEAD_FILE
from autoeval.judges.opening import open_judge
from autoeval.lens import Lens
from data_schemas.finetune import FineTuneSettings
from data_schemas.judges import JudgeSettings
from data_schemas.messages import Message, Part
from data_schemas.training import TrainSettings
from rm_training.finetune import fine_tune, model
from rm_training.loss import vote_losses
from tests.support.tiny_reward_models import (
    FILLER,
    battle_table,
    planted_battles,
    rewrite_weights,
    save_tiny_model,
    training_set,
    weight_gap,
)
from tests.support.tiny_vision_models import CLIP_POSITIONS, COLOURS, save_tiny_clip, save_tiny_vlm

CLIPS, VLMS = ("clip", "siglip"), ("llava", "idefics3")


def picture(colour, chance):
    shade = tuple(level + chance.randint(-25, 25) for level in COLOURS[colour])
    return Image.new("RGB", (chance.choice([20, 30]), 20), shade)


def part(colour, seed=0):
    return image_part(encoded(picture(colour, random.Random(seed))))


def drawn(prompt, *images):
    return (message("user", prompt), Message("assistant", images))


def described(response, *images):
    return (Message("user", (*images, Part("text", "w0"))), message("assistant", response))


def planted(arena, count, seed=0):
    """The first of each pair names its image's colour. Text or image alone tells nothing."""
    chance, pairs = random.Random(seed), []
    for at in range(count):
        right, wrong = ("red", "blue") if at // 2 % 2 else ("blue", "red")
        filler, shade = (
            " ".join(chance.choices(FILLER[:3], k=chance.randint(0, 1))),
            chance.random(),
        )
        if arena == "image":
            pairs.append([drawn(f"{filler} {right}", part(c, shade)) for c in (right, wrong)])
        else:
            pairs.append([described(f"{filler} {c}", part(right, shade)) for c in (right, wrong)])
    return pairs


def battles(pairs):
    splits = ["train" if at % 5 else "validation" for at in range(len(pairs))]
    return battle_table(pairs, ["a"] * len(pairs), splits)


def train(backbone, out, table, **settings):
    defaults = {"learning_rate": 3e-3, "checkpoint_every": 1000, "batch_size": 8}
    settings = FineTuneSettings(**defaults | settings)
    return fine_tune(training_set(table), str(backbone), settings, out, 0, for_images=True)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    root = tmp_path_factory.mktemp("backbones")
    clips = {kind: save_tiny_clip(root / kind, kind) for kind in CLIPS}
    return clips | {kind: save_tiny_vlm(root / kind, kind) for kind in VLMS}


@pytest.fixture(scope="module")
def few():
    return battles(planted("image", 10) + planted("vision", 10))


@pytest.fixture(scope="module")
def judges(base, few, tmp_path_factory):
    """A CLIP is a reward model as it is. The others need a head."""
    root = tmp_path_factory.mktemp("judges")
    for kind in VLMS:
        train(base[kind], root / kind, few, max_steps=1, max_length=48)
    return base | {kind: str(root / kind) for kind in VLMS}


@pytest.mark.parametrize(
    ("kind", "arena", "settings"),
    [
        ("clip", "image", {}),
        ("clip", "vision", {"tuning": "head"}),
        ("clip", "image", {"tuning": "lora", "gradient_checkpointing": True}),
        ("siglip", "vision", {"tuning": "lora", "learning_rate": 0.01}),
        ("llava", "vision", {"epochs": 10}),
        ("idefics3", "vision", {"epochs": 10}),
        ("llava", "image", {"epochs": 10, "tuning": "lora", "gradient_checkpointing": True}),
    ],
)
def test_it_learns_a_rule_that_needs_the_image(tmp_path, base, kind, arena, settings):
    pairs = planted(arena, 40)
    result = train(base[kind], tmp_path, battles(pairs), **{"epochs": 4} | settings)
    scorer = TransformerScorer(tmp_path)

    def gaps(pairs):
        return np.subtract(*(scorer.score(side).rewards for side in zip(*pairs, strict=True)))

    assert (gaps(planted(arena, 20, seed=1)) > 0).all()
    assert result.validation_loss < 0.5
    # The validation loss came from the model in training, before any merging or saving.
    saved_loss = np.logaddexp(0, -gaps(pairs[::5])).mean()
    assert saved_loss == pytest.approx(result.validation_loss, rel=1e-3)
    assert (result.cut, result.collapsed) == (0, 0)


@pytest.mark.parametrize("kind", CLIPS + VLMS)
def test_rewards_ignore_batch_size_and_order(judges, kind):
    red, green, blue = map(part, COLOURS)
    conversations = [
        *(drawn(prompt, image) for prompt in ("red", "w1 w2 w3 red") for image in (red, blue)),
        described("w1", green),
        described("w1", green, blue),
        described("<image> </s> <pad> w2", red),
        described("w1 " * 99, red),
        *([exchange("w1", "w2"), exchange("w1", "w2 w3 w4")] if kind in VLMS else []),
    ]
    alone = TransformerScorer(judges[kind], batch_tokens=1).score(conversations)
    assert len(set(alone.rewards.round(6))) == len(conversations)
    assert np.flatnonzero(alone.cut).tolist() == [7]
    for batch_tokens in (60, 10_000):
        scorer = TransformerScorer(judges[kind], batch_tokens=batch_tokens)
        batched = scorer.score(conversations[::-1]).rewards[::-1]
        np.testing.assert_allclose(batched, alone.rewards, atol=1e-5)
    rough = TransformerScorer(judges[kind], precision="bf16").score(conversations).rewards
    assert 0 < abs(rough - alone.rewards).max() < 0.2


@pytest.mark.parametrize("kind", CLIPS)
def test_an_outside_clip_gives_the_logits_of_transformers(base, kind):
    texts = ["red", "w1 w2 blue", " ".join(FILLER)]
    images = list(map(part, COLOURS))
    tensors = transformers.AutoProcessor.from_pretrained(base[kind])(
        text=texts,
        images=list(map(load_image, images)),
        padding="max_length",
        truncation=True,
        max_length=CLIP_POSITIONS,
        return_tensors="pt",
    )
    with torch.no_grad():
        logits = transformers.AutoModel.from_pretrained(base[kind])(**tensors).logits_per_image
    scorer = open_judge(f"rm:{base[kind]}").scorer
    for layout in (drawn, described):
        scores = scorer.score(list(map(layout, texts, images)))
        np.testing.assert_allclose(scores.rewards, logits.diag(), atol=1e-5)
        assert scores.cut.tolist() == [False, False, True]


@pytest.mark.parametrize("kind", VLMS)
def test_a_saved_vlm_needs_only_transformers(judges, kind):
    conversation = described("w1 red", part("red"))
    chat = [
        {
            "role": turn.role,
            "content": [
                *({"type": "image", "image": load_image(one)} for one in images_in((turn,))),
                {"type": "text", "text": text_of(turn)},
            ],
        }
        for turn in conversation
    ]
    processor = transformers.AutoProcessor.from_pretrained(judges[kind])
    plain, report = transformers.AutoModelForImageTextToText.from_pretrained(
        judges[kind], output_loading_info=True
    )
    assert not any(report.values())
    tensors = processor.apply_chat_template(
        chat, tokenize=True, return_dict=True, return_tensors="pt"
    )
    head = load_file(Path(judges[kind]) / HEAD_FILE)["weight"]
    reward = (head @ plain.model(**tensors).last_hidden_state[0, -1]).item()
    assert TransformerScorer(judges[kind]).score([conversation]).rewards == pytest.approx([reward])


def test_a_long_chat_loses_text_and_keeps_its_image(base):
    red = part("red")
    chat = described("w1 " * 30, red) + exchange("w2", "good " * 50)
    for kind, splitting, tokens in (("llava", None, 4), ("idefics3", True, 20)):
        network = load_reward_model(Backbone(base[kind], image_splitting=splitting))
        inputs = network.encoder(48).encode(chat)
        assert (inputs.cut, inputs.images, inputs.length) == (True, (red,), 48)
        assert "w1" not in inputs.text
        ids = network.processor(
            text=inputs.text, images=[load_image(red)], add_special_tokens=False
        )["input_ids"][0]
        assert (len(ids), ids.count(network.processor.image_token_id)) == (48, tokens)
    with pytest.raises(InputError, match="images are never cut"):
        network.encoder(24).encode(chat)


def test_tiles_are_off_unless_asked_for_and_an_update_keeps_the_choice(tmp_path, base, few, judges):
    tiled = train(base["idefics3"], tmp_path / "tiled", few, max_steps=1, image_splitting=True)
    assert train(tmp_path / "tiled", tmp_path / "next", few, max_steps=1).tokens == tiled.tokens
    plain = json.loads((Path(judges["idefics3"]) / "fine-tuning.json").read_text())["result"]
    assert plain["tokens"] < tiled.tokens / 2


@pytest.mark.parametrize(("kind", "tuning"), [("clip", "head"), ("llava", "lora")])
def test_the_head_is_trained_and_embeddings_are_left_alone(tmp_path, judges, few, kind, tuning):
    train(judges[kind], tmp_path, few.with_columns(split=pl.lit("train")), tuning=tuning)

    def weights(folder):
        files = Path(folder).glob("*.safetensors")
        return {name: weight for file in files for name, weight in load_file(file).items()}

    before, after = weights(judges[kind]), weights(tmp_path)
    assert before.keys() == after.keys()
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    if kind == "clip":
        assert moved == {"logit_scale", "text_projection.weight", "visual_projection.weight"}
    else:
        assert "weight" in moved
        assert not [name for name in moved if "embed" in name or "lm_head" in name]


@pytest.mark.parametrize("kind", ["clip", "llava"])
def test_a_resumed_run_equals_an_unbroken_one_even_if_the_images_moved(
    tmp_path, base, monkeypatch, kind
):
    def table(folder):
        def moved(one):
            return image_part(shutil.copy(one.value.partition(":")[2], folder))

        folder.mkdir()
        pairs = planted("image", 10)
        return battles([[(q, Message(a.role, (moved(*a.content),))) for q, a in p] for p in pairs])

    settings = {"batch_size": 2, "checkpoint_every": 2, "dropout": 0.1}
    first, out = table(tmp_path / "images"), tmp_path / "out"
    unbroken = train(base[kind], tmp_path / "unbroken", first, **settings)
    steps = []

    def failing(*args):
        steps.extend([1] * torch.is_grad_enabled())
        return vote_losses(*args) * (math.nan if len(steps) > 2 else 1)

    with monkeypatch.context() as patch:
        patch.setattr(model, "vote_losses", failing)
        with pytest.raises(RunError, match="at step 3"):
            train(base[kind], out, first, **settings)
    shutil.rmtree(tmp_path / "images")
    assert train(base[kind], out, table(tmp_path / "elsewhere"), **settings) == unbroken
    assert weight_gap(out, tmp_path / "unbroken") == 0


def test_a_backbone_that_does_not_fit_the_votes_is_refused(tmp_path, base, few):
    text_only = save_tiny_model(tmp_path / "llama", "llama")
    for backbone, table, settings, words in [
        (text_only, few, {}, "holds an image, and .* reads only text"),
        (base["clip"], planted_battles(10), {}, "holds no image"),
        (base["clip"], few, {"distribution": "fsdp"}, "cannot be sharded"),
        (base["clip"], few, {"image_splitting": True}, "is for vision-language models"),
        (base["llava"], few, {"image_splitting": True}, "has no image_splitting"),
    ]:
        with pytest.raises(InputError, match=words):
            train(backbone, tmp_path / "out", table, **settings)


def test_a_template_gets_a_missing_bos_and_may_not_drop_an_image(tmp_path):
    folder = save_tiny_vlm(tmp_path)
    template = (tmp_path / "chat_template.jinja").read_text()
    template = template.replace("{{ bos_token }}", "")
    blind = template.replace("== 'image'", "== 'image' and message.role == 'user'")
    (tmp_path / "chat_template.jinja").write_text(blind)
    network = load_reward_model(Backbone(folder))
    ids = network.encoder(None).encode(described("w1", part("red"))).ids
    assert ids.count(network.tokenizer.bos_token_id) == 1
    with pytest.raises(InputError, match="leaves out an image in the assistant's message"):
        network.encoder(None).encode(drawn("w1", part("red")))


@pytest.mark.parametrize(
    ("kind", "harm", "words"),
    [
        ("llava", lambda at: (at / HEAD_FILE).unlink(), "has no reward head"),
        ("llava", lambda at: (at / HEAD_FILE).write_text("?"), "head .* is damaged"),
        ("llava", lambda at: (at / "chat_template.jinja").unlink(), "chat template"),
        ("clip", lambda at: (at / "processor_config.json").unlink(), "with its processor"),
        ("clip", lambda at: rewrite_weights(at, lambda w: w.pop("logit_scale")), "lacks 1 weights"),
    ],
)
def test_an_incomplete_model_gives_no_rewards(tmp_path, judges, kind, harm, words):
    harm(folder := shutil.copytree(judges[kind], tmp_path / "copy"))
    with pytest.raises(InputError, match=words):
        TransformerScorer(folder).score([drawn("red", part("red"))])


@pytest.mark.parametrize("kind", ["clip", "llava"])
def test_vllm_and_the_lens_say_that_they_take_only_text_models(judges, kind):
    with pytest.raises(InputError, match="only text reward models run on vLLM"):
        open_judge(f"rm:{judges[kind]}", settings=JudgeSettings(engine="vllm"))
    with pytest.raises(InputError, match="only a text model can be inspected"):
        Lens(f"rm:{judges[kind]}")


@pytest.mark.parametrize("kind", ["clip", "llava"])
def test_train_writes_a_judge_whose_card_covers_what_rewards_depend_on(tmp_path, base, kind):
    rows = []
    for at in range(30):
        for colour in ("red", "blue"):
            picture(colour, random.Random(at)).save(tmp_path / f"{colour}{at}.png")
        rows.append(
            (f"w{at % 20} w{at // 20}", f"red{at}.png", f"blue{at}.png", "x", "y", "model_a")
        )
    columns = ["prompt", "image_a", "image_b", "model_a", "model_b", "winner"]
    pl.DataFrame(rows, columns, orient="row").write_csv(tmp_path / "votes.csv")
    out = tmp_path / "out"
    tuning = FineTuneSettings(learning_rate=3e-3, batch_size=4, epochs=2)
    pipelines.train(
        [tmp_path / "votes.csv"], out, TrainSettings(backbone=base[kind], fine_tune=tuning)
    )

    judge, sides = open_judge(out), [drawn("w1", part("red")), drawn("w1", part("blue"))]
    assert judge.card.held_out.model.accuracy == 1
    rewards = judge.scorer.score(sides).rewards
    assert rewards[0] > rewards[1]
    for path in list(out.glob("*.*")):
        if path.name not in (*judge.card.files, "card.json"):
            path.unlink()
    assert open_judge(f"rm:{out}").scorer.score(sides).rewards.tolist() == rewards.tolist()
