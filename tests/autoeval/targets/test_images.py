import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
import transformers

from autoeval.data.conversations import message
from autoeval.data.images import image_bytes, image_part, load_image
from autoeval.errors import InputError
from autoeval.runtime.store import cache_path
from data_schemas.messages import Message, Part
from tests.support.command_line import command
from tests.support.loopback_server import Reply, completion, failure, serving
from tests.support.pictures import drawn_for, draws, image_battles, looking_at, picture
from tests.support.ranking import api, bounds, row
from tests.support.text_arenas import points, saved
from tests.support.tiny_chat_model import answers_to, ask, save_chat_model
from tests.support.tiny_vision_models import save_tiny_clip, save_tiny_vlm

pytest_plugins = ["tests.support.browser"]

JUDGE = "--judge", "python:tests.support.pictures:brightness_judge"
SIZES = "--samples", 120, "--calibration-samples", 80


@pytest.fixture(scope="module")
def votes():
    return image_battles(520).with_columns(count=3)


@pytest.fixture
def rank_images(rank, votes):
    return lambda *options, **more: rank(*options, *SIZES, votes=votes, judge=JUDGE, **more)


@pytest.fixture
def folder(tmp_path, votes):
    (folder := tmp_path / "new").mkdir()
    for prompt_id, prompt in votes.select("prompt_id", "prompt").unique().iter_rows():
        (folder / f"mine_{prompt_id}.png").write_bytes(drawn_for(prompt))
    return folder


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A real Stable Diffusion pipeline, tiny and with random weights."""
    import diffusers

    folder = tmp_path_factory.mktemp("pipeline")
    clip = save_tiny_clip(folder / "clip")
    small = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        **small,
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
    )
    vae = diffusers.AutoencoderKL(
        **small,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    diffusers.StableDiffusionPipeline(
        vae=vae,
        unet=unet,
        text_encoder=transformers.CLIPTextModel(
            transformers.AutoConfig.from_pretrained(clip).text_config
        ),
        tokenizer=transformers.AutoTokenizer.from_pretrained(clip),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder / "tiny-sd")
    return f"diffusers:{folder / 'tiny-sd'}"


def test_a_folder_a_table_and_a_server_of_the_same_images_score_alike(
    rank_images, folder, votes, tmp_path
):
    placed = row(rank_images("--target", f"file:{folder}").json)
    assert placed["low"] < points(0.5) < placed["high"] < placed["low"] + 300
    listed = votes.select("prompt", image=pl.format("new/mine_{}.png", "prompt_id")).unique()
    table = saved(listed, tmp_path / "new.parquet")
    assert bounds(row(rank_images("--target", f"file:{table}", out="2").json)) == bounds(placed)
    with serving(draws) as server:
        planned = rank_images(*api(server), "--dry-run", out="3").json["usage"]["target"]
        served = rank_images(*api(server), "--extra-body", '{"size": "8x8"}', out="3").json
    assert bounds(row(served)) == bounds(placed)
    assert planned["requests"] == len(server.requests) == served["usage"]["target"]["requests"]
    assert {(r.path, r.body["size"]) for r in server.requests} == {
        ("/v1/images/generations", "8x8")
    }


def test_images_named_by_exported_ids(rank_images, folder, tmp_path):
    file = tmp_path / "prompts.jsonl"
    assert rank_images("--export-prompts", file).status == 0
    (returned := tmp_path / "returned").mkdir()
    for line in map(json.loads, file.read_text().splitlines()):
        (returned / f"{line['prompt_id']}.png").write_bytes(drawn_for(line["prompt"]))
    found = rank_images("--target", f"file:{returned}", "--name", "new").json
    assert bounds(row(found)) == bounds(row(rank_images("--target", f"file:{folder}").json))


def test_a_pack_carries_its_images(rank_images, folder, votes, tmp_path, capsys):
    direct = rank_images("--target", f"file:{folder}").json
    options = *JUDGE, *SIZES, "--json"
    make = "pack", tmp_path / "votes.parquet", "--out", tmp_path / "pack", "--work", tmp_path / "w"
    assert command(capsys, *make, *options).status == 0
    shutil.rmtree(cache_path().parent / "images")
    use = "rank", tmp_path / "pack", "--target", f"file:{folder}", "--out", tmp_path / "o"
    assert bounds(row(command(capsys, *use, *options).json)) == pytest.approx(bounds(row(direct)))


def test_the_report_shows_images_side_by_side(rank_images, folder, tmp_path, visit):
    assert rank_images("--target", f"file:{folder}").status == 0
    page, requests, messages = visit(tmp_path / "run/report.html")
    ours, theirs = page.locator(".sides img:visible").all()[:2]
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    assert ours.evaluate("image => image.naturalWidth") == 8
    assert ([url for url in requests if not url.startswith("data:")], messages) == ([], [])
    assert rank_images("--target", f"file:{folder}", "--no-text").status == 0
    assert not any(
        "base64" in (tmp_path / "run" / f).read_text() for f in ("report.html", "ranking.json")
    )


def test_an_images_endpoint_that_refuses_fields_filters_or_only_links(rank_images):
    def fussy(request):
        if "response_format" in request.body:
            return failure(400, "Unknown parameter: 'response_format'.")
        return (
            failure(400, "No", "moderation_blocked") if request.prompt == "w7" else draws(request)
        )

    with serving(fussy) as server:
        assert set(rank_images(*api(server)).json["targets"][0]["statuses"]) == {"ok", "filtered"}
        server.respond = lambda _: Reply({"data": [{"url": f"{server.url}/image.png"}]})
        assert "not fetched" in rank_images(*api(server), out="2").error
        assert "temperature" in rank_images(*api(server), "--temperature", 0).error


def test_a_target_of_the_wrong_kind_is_refused(rank, rank_images, recorded, folder):
    assert "writes text" in rank_images(*recorded("new", 0)).error
    assert "answers with images" in rank("--target", f"file:{folder}").error
    shutil.copy(folder / "mine_001.png", folder / "yours_001.png")
    assert "answer the same prompt" in rank_images("--target", f"file:{folder}").error
    assert rank_images("--target", f"file:{folder}/mine_*").status == 0


def test_a_real_pipeline_draws_by_prompt_and_seed_whatever_the_batch(pipeline):
    def pixels(prompts, **settings):
        steps = {"num_inference_steps": 2, "negative_prompt": "poor"}
        responses = ask(pipeline, prompts, pipeline_args=steps, **settings)
        return np.array([load_image(image_part(one.image)) for one in responses], float)

    together, alone = pixels(["w1", "w2", "w3"]), pixels(["w2"], batch_size=1)
    assert np.abs(together[1] - alone[0]).max() <= 1
    assert np.abs(together[1] - together[0]).mean() > 3
    assert np.abs(pixels(["w2"], seed=1) - alone).mean() > 3
    with pytest.raises(InputError, match="takes no 'steps'"):
        ask(pipeline, ["w1"], pipeline_args={"steps": 2})


def test_a_pipeline_that_runs_out_of_memory_halves_its_batch(pipeline, monkeypatch, capsys):
    from diffusers import AutoencoderKL

    decode, settings = AutoencoderKL.decode, {"pipeline_args": {"num_inference_steps": 1}}

    def limited(self, latents, **options):
        if len(latents) > 1:
            raise torch.OutOfMemoryError
        return decode(self, latents, **options)

    expected = ask(pipeline, ["w1", "w2"], batch_size=1, **settings)
    monkeypatch.setattr(AutoencoderKL, "decode", limited)
    assert ask(pipeline, ["w1", "w2"], name="halving", **settings) == expected
    said = capsys.readouterr().err
    assert "halving runs on the CPU in float32" in said
    assert "going on with batches of 1" in said


def test_rank_with_a_real_pipeline(rank_images, pipeline, tmp_path):
    options = "--target", pipeline, "--pipeline-args", '{"num_inference_steps": 1}'
    assert row(rank_images(*options).json, "tiny-sd")["soft_votes"] == 120
    kept = pl.read_parquet(tmp_path / "run/soft-votes.parquet")
    assert load_image(image_part(kept["image_a"][0])).size == (16, 16)
    assert rank_images(*options).json["usage"]["target"]["requests"] == 0


@pytest.mark.parametrize("kind", ["llava", "idefics3"])
def test_a_vision_model_answers_as_plain_transformers_does(tmp_path, kind):
    path = save_tiny_vlm(tmp_path, kind)
    model = transformers.AutoModelForImageTextToText.from_pretrained(path)
    with torch.no_grad():  # so that an image has a say in a random model's answer
        for weight in (weight for weight in model.parameters() if weight.dim() > 1):
            weight *= 10
    model.save_pretrained(path)
    contexts = [looking_at("red"), looking_at("blue"), looking_at("red", "blue", text="w3")]
    contexts += [(message("user", "w4"),), looking_at("red", text="w1 <image>")]
    settings = {"model": f"hf:{path}", "temperature": 0, "max_tokens": 6}
    found = answers_to(contexts, **settings)
    assert found == answers_to(contexts, batch_size=1, **settings)
    assert found[0] != found[1]
    assert "error" not in found

    processor = transformers.AutoProcessor.from_pretrained(path)
    content = [{"type": "image", "image": load_image(contexts[1][0].content[0])}]
    chat = [{"role": "user", "content": [*content, {"type": "text", "text": "w1 w2"}]}]
    inputs = processor.apply_chat_template(
        chat, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    ids = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, -6:]
    assert found[1] == processor.decode(ids, skip_special_tokens=True)


def test_a_text_model_refuses_an_image(tmp_path):
    with pytest.raises(InputError, match="not a model that sees images"):
        answers_to([looking_at("red")], model=f"hf:{save_chat_model(tmp_path)}")


def test_a_server_gets_the_image_and_never_the_tests():
    (turn,) = looking_at("red")
    contexts = [(Message("user", (*turn.content, Part("tests", "assert secret"))),)]
    with serving(lambda _: completion("Red")) as server:
        assert answers_to(contexts, model="api:m", base_url=server.url) == ["Red"]
    image, text = server.requests[0].prompt
    assert image_bytes(image_part(image["image_url"]["url"])) == picture("red")
    assert text == {"type": "text", "text": "w1 w2"}
