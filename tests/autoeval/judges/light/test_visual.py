"""The light reward model on images, with tiny random encoders of the real architectures."""

import shutil
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import pipelines
from autoeval.data.conversations import exchange, from_series, message
from autoeval.data.images import encoded, image_part, images_in, load_image
from autoeval.errors import InputError, RunError
from autoeval.judges.light.features import Featurizer
from autoeval.judges.light.text_features import MEASURES
from autoeval.judges.light.visual.encoders import Encoder
from autoeval.judges.trained import TrainedJudge
from autoeval.models.weights import pinned_weights
from benchmarks import folds, visual_arenas
from data_schemas.messages import Message, Part
from data_schemas.training import FeatureSettings, TrainSettings
from tests.support.tiny_reward_models import FILLER, save_tiny_model
from tests.support.tiny_vision_models import CLIP_POSITIONS, SIDE, save_tiny_clip, save_tiny_vlm


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_tiny_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return save_tiny_clip(tmp_path_factory.mktemp("siglip"), "siglip")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path / "cache"))


def plain_encoder(folder, kind):
    """One without a text tower. ViT is saved as a classifier, which has no pooler."""
    torch.manual_seed(0)
    if kind == "vit":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.ViTConfig(**sizes, intermediate_size=8, image_size=SIDE, patch_size=8)
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
    return str(folder)


def painted(colour, size=(SIDE, SIDE)):
    return Image.new("RGB", size, tuple(map(int, colour)))


RED, GREEN, BLUE = map(painted, 200 * np.eye(3))


def part(image):
    return image_part(encoded(image))


def drawn(prompt, *images):
    return (message("user", prompt), Message("assistant", tuple(map(part, images))))


def asked(answer, *images):
    question = Message("user", (*map(part, images), Part("text", "w0")))
    return (question, message("assistant", answer))


def features(encoder, arena, *conversations):
    featurizer = Featurizer(FeatureSettings(arena=arena, image_encoder=encoder))
    return featurizer(conversations).dense[:, MEASURES:]


def cosines(encoder, texts, images):
    """Texts by images, from transformers' own forward pass."""
    model = transformers.AutoModel.from_pretrained(encoder)
    inputs = transformers.AutoProcessor.from_pretrained(encoder)(
        text=texts, images=images, padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        output = model(**inputs)
    return (output.text_embeds @ output.image_embeds.T).numpy()


def winners(gaps):
    return np.where(np.asarray(gaps) > 0, "model_a", "model_b")


def saved(path, **columns):
    pl.DataFrame(columns).write_parquet(path)
    return str(path)


def brightness_votes(path, size=150):
    """The brighter image wins."""
    a, b = np.random.default_rng(0).integers(0, 256, (2, size, 3))
    return saved(
        path,
        prompt=[f"w1 {number}" for number in range(size)],
        image_a=[encoded(painted(colour)) for colour in a],
        image_b=[encoded(painted(colour)) for colour in b],
        winner=winners(a.sum(axis=1) - b.sum(axis=1)),
    )


def matches(encoder):
    random = np.random.default_rng(0)
    texts = [f"{first} {second}" for first, second in product(FILLER[:8], repeat=2)]
    images = [painted(colour) for colour in random.integers(0, 256, (64, 3))]
    return texts, [encoded(image) for image in images], cosines(encoder, texts, images)


def crossings(match, size=150):
    """Rows, each with two columns to choose from. Another row makes the opposite choice.

    So neither the texts nor the images alone say anything of the votes.
    """
    i, j, k, m = np.random.default_rng(1).integers(0, len(match), (4, 100 * size))
    crossed = np.flatnonzero((match[i, k] > match[i, m]) & (match[j, m] > match[j, k]))[:size]
    return np.r_[i[crossed], j[crossed]], np.tile(k[crossed], 2), np.tile(m[crossed], 2)


def caption_votes(path, encoder):
    texts, images, match = matches(encoder)
    shown, a, b = crossings(match.T)
    return saved(
        path,
        prompt=["w0"] * len(shown),
        image=[images[at] for at in shown],
        response_a=[texts[at] for at in a],
        response_b=[texts[at] for at in b],
        winner=winners(match[a, shown] - match[b, shown]),
    )


def trained(votes, folder, encoder):
    return pipelines.train([votes], folder, TrainSettings(image_encoder=encoder))


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_the_match_is_the_models_own_cosine(kind, request):
    encoder, texts, images = request.getfixturevalue(kind), ["red", "w1 blue w2"], [RED, BLUE]
    expected = cosines(encoder, texts, images).ravel()
    for arena, layout in (("image", drawn), ("vision", asked)):
        found = features(encoder, arena, *(layout(*pair) for pair in product(texts, images)))
        assert found[:, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["siglip", "resnet"])
def test_a_rule_about_the_image_is_learned(kind, siglip, tmp_path, capsys):
    encoder = siglip if kind == "siglip" else plain_encoder(tmp_path / "encoder", kind)
    card = trained(brightness_votes(tmp_path / "votes.parquet"), tmp_path / "judge", encoder)
    assert card.settings.arena == "image"
    assert card.held_out.model.accuracy > 0.85
    assert ("cannot tell whether an image fits" in capsys.readouterr().err) == (kind == "resnet")


def test_whether_an_image_fits_its_prompt_is_learned(clip, tmp_path):
    texts, images, match = matches(clip)
    prompt, a, b = crossings(match)
    votes = saved(
        tmp_path / "votes.parquet",
        prompt=[texts[at] for at in prompt],
        image_a=[images[at] for at in a],
        image_b=[images[at] for at in b],
        winner=winners(match[prompt, a] - match[prompt, b]),
    )
    card = trained(votes, tmp_path / "judge", clip)
    assert card.held_out.model.accuracy > 0.8
    assert card.signals[0].name == "image-text match"
    assert card.signals[0].weight > 0


def test_whether_an_answer_fits_the_image_is_learned_and_lost_by_shuffling(clip, tmp_path):
    true = folds.read(caption_votes(tmp_path / "votes.parquet", clip))
    false, settings = visual_arenas.shuffled(true), TrainSettings(image_encoder=clip)
    before, after = (from_series(pl.concat(x.stream())["conversation_a"]) for x in (true, false))
    assert all(images_in(x) != images_in(y) for x, y in zip(before, after, strict=True))
    assert folds.pooled(folds.cross_validate(true, settings)).accuracy > 0.8
    assert folds.pooled(folds.cross_validate(true, settings, false)).accuracy < 0.65


@pytest.mark.parametrize("arena", ["image", "vision"])
def test_batch_and_order_change_nothing(arena, clip, tmp_path, monkeypatch):
    conversations = [
        drawn("red", RED),
        drawn("w1 " * 40, GREEN, painted((9, 9, 9), (3, 1))),
        exchange("red", "w3"),
        drawn("", BLUE),
        asked("green w2", GREEN) + exchange("w4", "blue"),
        asked("", RED, BLUE),
    ]
    together = features(clip, arena, *conversations)
    for number, conversation in reversed(list(enumerate(conversations))):
        monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path / str(number)))
        assert features(clip, arena, conversation)[0] == pytest.approx(together[number], abs=1e-5)


def test_several_images_are_averaged(clip):
    for arena, layout in (("image", drawn), ("vision", asked)):
        red, blue, both = features(
            clip, arena, layout("red", RED), layout("red", BLUE), layout("red", RED, BLUE)
        )
        assert both == pytest.approx((red + blue) / 2, abs=1e-6)
        assert abs(red[0] - blue[0]) > 1e-3


def test_an_answer_is_matched_with_the_users_latest_images(clip):
    red_on_red, blue_on_red, blue_on_green, kept, replaced = features(
        clip,
        "vision",
        asked("red", RED),
        asked("blue", RED),
        asked("blue", GREEN),
        asked("red", RED) + exchange("w1", "blue"),
        asked("red", RED) + asked("blue", GREEN),
    )
    assert kept == pytest.approx((red_on_red + 2 * blue_on_red) / 3, abs=1e-6)
    assert replaced == pytest.approx((red_on_red + 2 * blue_on_green) / 3, abs=1e-6)


def test_a_revised_image_is_matched_with_all_that_was_asked(clip):
    first, second, both = features(
        clip,
        "image",
        drawn("red", RED),
        drawn("red w1", BLUE),
        drawn("red", RED) + drawn("w1", BLUE),
    )
    assert both == pytest.approx((first + 2 * second) / 3, abs=1e-6)


def test_a_missing_image_matches_nothing_and_looks_black(clip):
    refusal, black = features(clip, "image", exchange("red", "w1"), drawn("red", painted([0] * 3)))
    assert refusal[0] == 0 != black[0]
    assert refusal[1:] == pytest.approx(black[1:], abs=1e-5)
    assert not features(clip, "vision", exchange("red", "w1"), asked(" ", RED)).any()


def test_a_long_text_is_read_past_the_towers_window_in_lower_case(clip):
    start = "w1 " * CLIP_POSITIONS
    texts = [start + "red", start + "RED", start + "blue", start * 5 + "red", start * 5 + "blue"]
    red, capitals, blue, far_red, far_blue = Encoder(pinned_weights(clip, None)).texts(texts)
    assert (red == capitals).all()
    assert np.abs(red - blue).max() > 1e-3
    assert far_red == pytest.approx(far_blue, abs=1e-6)


def test_an_encoders_missing_pooler_adds_no_chance(tmp_path, monkeypatch):
    weights = pinned_weights(plain_encoder(tmp_path / "encoder", "vit"), None)
    first = Encoder(weights).images([part(RED)])
    monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path / "other"))
    assert (Encoder(weights).images([part(RED)]) == first).all()


def test_known_images_and_texts_need_no_model(clip, tmp_path, monkeypatch):
    first = features(clip, "image", drawn("red", RED))
    load_image(part(RED)).save(moved := tmp_path / "moved.png")
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", lambda *_, **__: 1 / 0)
    again = (message("user", "red"), Message("assistant", (image_part(moved),)))
    assert (features(clip, "image", again) == first).all()
    with pytest.raises(ZeroDivisionError):
        features(clip, "image", drawn("red", BLUE))


def change_weights(encoder, factor):
    weights = load_file(path := f"{encoder}/model.safetensors")
    weights["visual_projection.weight"] = weights["visual_projection.weight"] * factor
    save_file(weights, path)


def test_a_saved_judge_reloads_and_refuses_a_changed_encoder(clip, tmp_path, monkeypatch):
    encoder, folder = str(shutil.copytree(clip, tmp_path / "encoder")), tmp_path / "judge"
    trained(brightness_votes(tmp_path / "votes.parquet"), folder, encoder)
    greys = [drawn("w1", painted([level] * 3)) for level in (40, 128, 210)]
    rewards = TrainedJudge(folder).scorer.score(greys).rewards
    assert (np.diff(rewards) > 0).all()

    monkeypatch.setenv("AUTOEVAL_CACHE", str(tmp_path / "another machine"))
    assert TrainedJudge(folder).scorer.score(greys).rewards == pytest.approx(rewards, abs=1e-3)

    change_weights(encoder, -1)
    with pytest.raises(InputError, match="not those that this judge was trained on"):
        TrainedJudge(folder)


def test_unusable_encoders_are_refused(clip, tmp_path):
    with pytest.raises(InputError, match="cannot tell whether an answer fits an image"):
        features(plain_encoder(tmp_path / "vit", "vit"), "vision", asked("red", RED))
    for wrong in (save_tiny_vlm(tmp_path / "vlm"), save_tiny_model(tmp_path / "text", "bert")):
        with pytest.raises(InputError, match="cannot be used as the image encoder"):
            features(str(wrong), "image", drawn("red", RED))
    change_weights(broken := str(shutil.copytree(clip, tmp_path / "broken")), np.nan)
    with pytest.raises(RunError, match="non-finite"):
        features(broken, "image", drawn("red", RED))
