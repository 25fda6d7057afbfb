import base64
import io
import json
import struct
import zlib

import numpy as np
import polars as pl
import pytest
from PIL import Image

import pipelines
from autoeval.data.arena_kinds import arena_of, kinds_of
from autoeval.data.conversations import (
    context_key,
    from_series,
    message,
    tests_of as source_of_tests,
    text_of,
)
from autoeval.data.images import data_url, image_bytes, image_part, images_in, load_image
from autoeval.data.readers import Reader, read_answers
from autoeval.data.readers.benchmarks import read_benchmark
from autoeval.errors import InputError
from tests.support.command_line import command
from tests.support.pictures import last_image, picture
from tests.support.table_files import read_battles
from tests.support.text_arenas import saved

RED, BLUE = picture("red"), picture("blue")
MODELS = {"model_a": "x", "model_b": "y"}


def url(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def chat(*texts):
    return [
        {"role": r, "content": t} for r, t in zip(("user", "assistant") * 2, texts, strict=False)
    ]


def read(tmp_path, *rows):
    table = read_battles([saved(pl.DataFrame(rows), tmp_path / "votes.parquet")])
    return table, *(from_series(table[f"conversation_{seat}"]) for seat in "ab")


def contents(conversation):
    return [image_bytes(part) for part in images_in(conversation)]


def palette_with_a_clear_colour():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([255, 0, 0, 0, 0, 255])
    image.save(file := io.BytesIO(), "PNG", transparency=1)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "seen"),
    [
        (picture((0, 255, 255, 0), "JPEG", "CMYK"), (255, 0, 0)),
        (picture("red", "GIF", "P"), (255, 0, 0)),
        (palette_with_a_clear_colour(), (255, 255, 255)),
        (picture((0, 0, 0, 0), mode="RGBA"), (255, 255, 255)),
        (picture((0, 0, 255, 128), mode="RGBA"), (127, 127, 255)),
        (picture((0, 128), mode="LA"), (127, 127, 127)),
        (picture(16384, mode="I;16"), (64, 64, 64)),
        (picture(16384, "TIFF", "I;16"), (64, 64, 64)),
    ],
    ids=["CMYK", "palette", "clear palette", "clear", "alpha", "grey alpha", "16-bit", "TIFF"],
)
def test_an_image_is_read_and_sent_as_a_person_sees_it(content, seen):
    part = image_part(content)
    sent = Image.open(io.BytesIO(image_bytes(image_part(data_url(part)))))
    for image in (load_image(part), sent):
        assert (image.mode, image.getpixel((4, 4))) == ("RGB", pytest.approx(seen, abs=2))


def test_a_rotated_photograph_is_set_upright():
    stored = Image.new("RGB", (32, 16), "blue")
    stored.paste("red", (0, 0, 16, 16))
    (exif := Image.Exif())[0x0112] = 6  # turn a quarter clockwise to view
    stored.save(file := io.BytesIO(), "JPEG", exif=exif)
    part = image_part(file.getvalue())
    for image in (load_image(part), load_image(image_part(data_url(part)))):
        assert (image.size, np.argmax(image.getpixel((8, 4)))) == ((16, 32), 0)


def test_paths_bytes_and_data_urls_are_the_same_battle(tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    forms = ["red.png", str(tmp_path / "red.png"), RED, url(RED), url(RED).split(",")[1]]
    forms += [{"bytes": RED, "path": "gone.png"}, [RED], '["red.png"]']
    row = MODELS | {"winner": "a", "prompt": "?", "response_a": "Red", "response_b": "Blue"}
    assert len({read(tmp_path, row | {"image": form})[0]["key_a"].item() for form in forms}) == 1
    before, (side,), _ = read(tmp_path, row | {"image": "red.png"})
    (tmp_path / "red.png").write_bytes(BLUE)
    after = read(tmp_path, row | {"image": "red.png"})[0]
    assert all(before[key].item() != after[key].item() for key in ("key_a", "prompt_key"))
    with pytest.raises(InputError, match="has changed"):
        load_image(images_in(side)[0])


def claiming(width, height):
    """A small PNG whose header says that it is huge."""
    header = b"IHDR" + struct.pack(">II", width, height) + RED[24:29]
    return RED[:12] + header + struct.pack(">I", zlib.crc32(header)) + RED[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "There is no image at"),
        (picture(size=(300, 300), kind="JPEG")[:-200], "truncated"),
        (b"<html>Not found</html>", "not an image"),
        (claiming(9000, 9000), "over the limit"),
        (claiming(90000, 90000), "over the limit"),
    ],
    ids=["missing", "truncated", "other", "large", "bomb"],
)
def test_a_bad_image_is_an_error_that_names_the_row(tmp_path, capsys, content, cause):
    (tmp_path / "red.png").write_bytes(RED)
    if content:
        (tmp_path / "bad.png").write_bytes(content)
    (votes := tmp_path / "votes.csv").write_text(
        "model_a,model_b,winner,prompt,image_a,image_b\nx,y,a,?,red.png,red.png\nx,y,b,?,red.png,bad.png"
    )
    error = command(capsys, "train", votes, "--out", tmp_path / "judge").error
    assert all(words in error for words in ("votes.csv, row 2 (line 3)", "bad.png", cause))
    assert command(capsys, "leaderboard", votes).status == 0


def test_a_link_is_not_fetched(tmp_path):
    row = {"winner": "a", "prompt": "?", "image_a": "http://127.0.0.1:9/a.png", "image_b": url(RED)}
    with pytest.raises(InputError, match=r"row 1.*not fetched"):
        read(tmp_path, MODELS | row)


def test_pick_a_pic(tmp_path):
    row = {"caption": "A square", "jpg_0": RED, "jpg_1": BLUE, "model_0": "x", "model_1": "y"}
    labels = [(1.0, True), (0.5, False), (0.0, True), (0.5, True)]
    rows = [row | {"label_0": p, "label_1": 1 - p, "has_label": has} for p, has in labels]
    table, a, b = read(tmp_path, *rows)
    assert table.select("model_a", "outcome").rows() == [("x", "a"), ("x", "b"), ("x", "tie")]
    assert (text_of(a[0][0]), contents(a[0]), contents(b[0])) == ("A square", [RED], [BLUE])
    assert arena_of(kinds_of(table)) == "image"
    assert pipelines.check(pl.DataFrame(rows)).files[0].rows_without_vote == 1
    with pytest.raises(InputError, match="row 5: label_0"):
        read(tmp_path, *rows, rows[0] | {"label_0": 0.7})


@pytest.mark.parametrize("layout", ["VisionArena", "nested", "WildVision"])
def test_vision_releases(tmp_path, layout):
    sides = {
        "conversation_a": chat("?", "Red", "Sure?", "Yes"),
        "conversation_b": chat("?", "Blue"),
    }
    row = MODELS | sides | {"winner": "tie (bothbad)", "images": [{"bytes": RED, "path": None}]}
    if layout == "nested":
        row |= {name: [[turn] for turn in side] for name, side in sides.items()}
    if layout == "WildVision":
        row |= {"image": row.pop("images")[0], "turn": 1, "anony": True}
    table, (a,), (b,) = read(tmp_path, row)
    assert [text_of(turn) for turn in a] == ["?", "Red", "Sure?", "Yes"]
    assert contents(a[:1]) == contents(a) == contents(b) == [RED]
    assert (table["outcome"].item(), arena_of(kinds_of(table))) == ("both_bad", "vision")


def test_images_fill_the_places_that_messages_keep(tmp_path):
    asked = [{"type": "text", "text": "And"}, {"type": "image", "text": None}]
    side = chat(asked, [{"type": "text", "text": "1"}], asked, [{"type": "text", "text": "2"}])
    row = MODELS | {"winner": "a", "conversation_a": side, "conversation_b": side}
    _, (a,), _ = read(tmp_path, row | {"images": [RED, BLUE]})
    assert [contents((turn,)) for turn in a] == [[RED], [], [BLUE], []]
    with pytest.raises(InputError, match="row 1: an image is empty"):
        read(tmp_path, row | {"images": [RED]})


def test_webdev_arena(tmp_path):
    def side(code):
        built = {"code": code, "file_path": "pages/index.tsx", "commentary": "A clock."}
        return [
            {"role": "user", "content": [{"text": "A clock"}], "object": None},
            {"role": "assistant", "content": [{"text": "Here."}], "object": built},
        ]

    row = {"winner": "model_b", "conversation_a": side("a()"), "conversation_b": side("b(```)")}
    table, (a,), (b,) = read(tmp_path, MODELS | row)
    assert text_of(a[-1]) == "Here.\n```tsx\na()\n```"
    assert text_of(b[-1]) == "Here.\n````tsx\nb(```)\n````"
    assert arena_of(kinds_of(table)) == "code"


@pytest.mark.parametrize("packed", [lambda states: states, json.dumps], ids=["struct", "text"])
def test_bigcodearena(tmp_path, packed):
    states = {
        f"model_{seat}": {"messages": [["user", "Add"], ["assistant", f"```python\n{seat}\n```"]]}
        for seat in "AB"
    }
    row = {"model_A": "x", "model_B": "y", "instruction": "Add", "states": packed(states)}
    votes = ["vote_model_A", "vote_model_B", "vote_tie", "vote_both_bad"]
    table, _, b = read(tmp_path, *(row | {"human_vote": vote} for vote in votes))
    assert table["outcome"].to_list() == ["a", "b", "tie", "both_bad"]
    assert [text_of(turn) for turn in b[0]] == ["Add", "```python\nB\n```"]


def test_tests_change_a_reward_and_not_what_a_target_is_asked(tmp_path):
    row = MODELS | {"winner": "a", "prompt": "Add", "response_a": "One", "response_b": "Two"}
    table, a, _ = read(
        tmp_path, row | {"tests": ["assert f()", "assert g()"]}, row | {"tests": None}
    )
    assert list(map(source_of_tests, a)) == ["assert f()\nassert g()", None]
    assert (table["key_a"].n_unique(), table["prompt_key"].n_unique()) == (2, 1)
    assert context_key(a[0][:-1]) == context_key((message("user", "Add"),))


def test_answers_are_images_unless_they_have_a_response(tmp_path):
    rows = pl.DataFrame({"prompt": ["?", "!"], "image": [RED, None]})
    drawn = read_answers(saved(rows, tmp_path / "drawn.parquet"))
    assert contents(from_series(drawn["conversation"])[0][-1:]) == [RED]
    assert drawn["failed"].to_list() == [False, True]
    written = read_answers(saved(rows.with_columns(response=pl.lit("Red")), tmp_path / "w.parquet"))
    assert contents(from_series(written["conversation"])[0][:1]) == [RED]


def redness(chats):
    return [last_image(chat) == RED for chat in chats]


@pytest.mark.parametrize("indent", [None, 2, "flat"])
def test_bench_scores_mmrb2(tmp_path, capsys, indent):
    for name, content in (("red", RED), ("blue", BLUE)):
        (tmp_path / f"{name}.png").write_bytes(content)
    cases = [("red", "blue", "A", "wise"), ("blue", "red", "B", "wise")]
    cases += [("red", "blue", "B", "evalmuse"), ("red", "red", "A", "evalmuse")]  # a tie is wrong
    pairs = [{"chosen": chosen, "prompt_source": source} for _, _, chosen, source in cases]
    for number, (pair, case) in enumerate(zip(pairs, cases, strict=True)):
        if indent == "flat":
            pair |= {"pair_id": str(number), "prompt_text": "A square", "prompt_images": []}
        else:
            pair |= {"id": str(number), "prompt_content": [["text", "A square"]]}
        for side, name in zip(("response_a", "response_b"), case, strict=False):
            if indent == "flat":
                pair |= {f"{side}_text": "<image_0>", f"{side}_images": [{"bytes": picture(name)}]}
            else:
                pair[side] = {"model_name": "m", "response_content": [["image", f"{name}.png"]]}
    if indent == "flat":
        file = saved(pl.DataFrame(pairs), tmp_path / "t2i.parquet")
    else:
        (file := tmp_path / "t2i.json").write_text(json.dumps({"pairs": pairs}, indent=indent))
    assert contents(from_series(read_benchmark(file, Reader())["conversation_a"])[1]) == [RED]
    judge = "--judge", "python:tests.autoeval.data.test_images:redness"
    result = command(capsys, "bench", file, *judge, "--out", tmp_path / "out", "--json").json
    assert (result["benchmark"], result["accuracy"], result["warnings"]) == ("MMRB2", 0.5, [])
    assert result["subsets"] == {"wise": 1, "evalmuse": 0}


TEXTS = MODELS | {"winner": "a", "prompt": "Add", "response_a": "One", "response_b": "Two"}


@pytest.mark.parametrize(
    ("cell", "source"),
    [('["assert f()", "assert g()"]', "assert f()\nassert g()"), ("[]", None), ("['f()']", "f()")]
    + [(source, source) for source in ("[1, 2].forEach(check)", "[x] = f(); assert x")],
)
def test_a_list_of_tests_may_come_as_json(tmp_path, cell, source):
    _, (a,), _ = read(tmp_path, TEXTS | {"tests": cell})
    assert source_of_tests(a) == source


@pytest.mark.parametrize("cell", ["[1, 2]", '{"inputs": [1], "outputs": [2]}', 3, True])
def test_data_that_every_answer_would_pass_is_not_taken_for_tests(tmp_path, cell):
    with pytest.raises(InputError, match=r"row 1: tests is .* every answer would pass"):
        read(tmp_path, TEXTS | {"tests": cell})


def test_a_column_that_may_hold_tests_is_mentioned(tmp_path, capsys):
    read(tmp_path, TEXTS | {"test": "assert f()"})
    assert "test is not read" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("column", ["image_path", "image_url"])
def test_other_names_of_the_column_of_images(tmp_path, column):
    (tmp_path / "~1.png").write_bytes(RED)  # which is nobody's home
    _, (a,), _ = read(tmp_path, TEXTS | {column: "~1.png"})
    assert contents(a) == [RED]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (TEXTS | {"image_a": RED, "image_b": BLUE}, "also image_a"),
        (TEXTS | {"response_a": "x/1.png", "response_b": url(RED)}, "name images"),
        (
            MODELS
            | {"winner": "a", "images": [RED, BLUE]}
            | dict.fromkeys(
                ("conversation_a", "conversation_b"),
                json.dumps(chat([{"type": "image"}], "Red")),
            ),
            "row 1: the number of images is 2",
        ),
    ],
    ids=["beside text", "as text", "without a place"],
)
def test_images_are_never_dropped_in_silence(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, row)
