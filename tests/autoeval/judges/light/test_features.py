"""Saved heads depend on every detail of the features, so these are held to release 0.1.0's."""

from random import Random

import numpy as np
import pytest

from autoeval.data.conversations import exchange
from autoeval.judges.light.features import Featurizer
from data_schemas.training import FeatureSettings

PIECES = [
    *"ab cA.!?\n\n\t\r\x1c\x85İßΣ٣。*#-`'\"1)(=:_日本ไ\u0301\u200d😀Ⅷ•\x00<>{};\uff1f",
    *("for ", "as ", "lambda ", " in ", "**", "```", "\n```\n", "\n```python\n", "\n```js\n"),
    *("\n~~~\n", "\r\n", "\n1. ", "\n- ", "\n## ", "TODO", "...", "your code", "def f(x):\n"),
    *("\nimport os\n", "const x = ", "function f(", ") =>", "<div>", "word ", "FooBar", "HTTP"),
    *("12", "\n#include", "SELECT ", "return (<a", "x: string", "className=", "'<ab>'", "x" * 310),
]
RELEASED = """
3790.767 2884.106 1653.584 270.041 246.787 211.438 234.810 15.255 619.443 631.479 402.457 225.418
19.477 71.821 3447.056 638.681 4304.909 604.703 1759.640 46.049 39.161 277.365 284.000 148.264
125.314 90.338 62.991 114.948 40.270 112.401 81.748 52.314 75.809 2345.863 6909.840 336.360 325.962
981.088 504.986 185.006 475.629 249.568 442.959 371.647 500.340 242.444 287.223 1146.954 59.865
319.170 351.788 1070.324 531.219 147.636 304.939 31.803 -78.381 2.044
"""


def odd_conversations(count=600):
    random = Random(0)

    def text():
        size = random.choice([0, 1, 2, 3, 5, 10, 40, 200])
        return "".join(random.choice(PIECES) for _ in range(size))

    prompts = [text() for _ in range(count // 3)]
    turns = [exchange(random.choice(prompts), text()) for _ in range(count)]
    return [*turns, exchange("word " * 20_000, "A word. " * 9000), turns[0] + turns[1] + turns[2]]


def fingerprint(features):
    """Of each dense feature and of the n-grams: a sum in which every row has its own weight."""
    grams = features.grams @ np.cos(np.arange(features.grams.shape[1]))
    columns = np.column_stack([features.dense, grams, features.cut]).astype(float)
    return (2 + np.sin(np.arange(len(columns)))) @ columns


@pytest.fixture(scope="module")
def featurizer():
    return Featurizer(FeatureSettings(arena="code"))


def test_every_feature_is_the_one_that_the_release_gave(featurizer):
    released = list(map(float, RELEASED.split()))
    assert fingerprint(featurizer(odd_conversations())) == pytest.approx(released, abs=2e-3)


def test_features_do_not_depend_on_the_batch(featurizer, monkeypatch):
    conversations = odd_conversations(60)
    together = featurizer(conversations)
    monkeypatch.setattr("autoeval.judges.light.text_features._BATCH_CHARACTERS", 2000)
    monkeypatch.setattr("autoeval.judges.light.code.static._PIECE", 25)
    for rows in (np.arange(62)[::-1], np.array([3]), np.array([5, 5])):
        apart = featurizer([conversations[row] for row in rows])
        assert np.array_equal(apart.dense, together.dense[rows])
        assert (apart.grams != together.grams[rows]).nnz == 0
