"""Small images, and simulated arenas of them."""

import base64
import io

import numpy as np
import polars as pl
from PIL import Image

from autoeval.data.images import image_part
from data_schemas.messages import Message, Part
from tests.support.loopback_server import Reply
from tests.support.text_arenas import strengths


def picture(colour="red", kind="PNG", mode="RGB", size=(8, 8), **options):
    Image.new(mode, size, colour).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def drawing(random, strength):
    """The brighter image wins, which with Gumbel noise is exactly Bradley-Terry."""
    level = int(np.clip(110 + 20 * (strength + random.gumbel()), 0, 255))
    return picture((level, level, level))


def brightness(content):
    return np.asarray(Image.open(io.BytesIO(content))).mean()


def image_battles(size=1600, prompts=40):
    random, models, rows = np.random.default_rng(0), strengths(), []
    for number in range(size):
        a, b = random.choice(list(models), 2, replace=False).tolist()
        images = drawing(random, models[a]), drawing(random, models[b])
        winner = ["tie", "a", "b"][int(np.sign(brightness(images[0]) - brightness(images[1])))]
        rows.append((a, b, winner, f"{number % prompts:03}", f"w{number % prompts}", *images))
    columns = ["model_a", "model_b", "winner", "prompt_id", "prompt", "image_a", "image_b"]
    return pl.DataFrame(rows, columns, orient="row")


def last_image(chat):
    """Of a chat in OpenAI's layout."""
    return base64.b64decode(chat[-1]["content"][-1]["image_url"]["url"].partition(",")[2])


def brightness_judge(chats):
    return [brightness(last_image(chat)) / 20 for chat in chats]


brightness_judge.version = "1"


def looking_at(*colours, text="w1 w2"):
    return (Message("user", (*(image_part(picture(c)) for c in colours), Part("text", text))),)


def drawn_for(prompt):
    return drawing(np.random.default_rng(list(prompt.encode())), 0.5)


def draws(request):
    return Reply({"data": [{"b64_json": base64.b64encode(drawn_for(request.prompt)).decode()}]})
