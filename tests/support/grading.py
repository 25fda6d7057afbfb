"""What a server that plays a rubric judge reads and says."""

import math
import re

from tests.support.loopback_server import completion


def spoken(*tokens, finish_reason="stop"):
    """A reply of these tokens. One given as {token: probability} chose the first."""
    content = []
    for token in tokens:
        odds = token if isinstance(token, dict) else {token: 1}
        top = [{"token": text, "logprob": math.log(chance)} for text, chance in odds.items()]
        content.append({**top[0], "top_logprobs": top})
    text = "".join(token["token"] for token in content).removesuffix("<|end|>")
    reply = completion(text, finish_reason)
    reply.body["choices"][0]["logprobs"] = {"content": content}
    return reply


def answer_in(request):
    return re.search(r"<answer>\n(.*)\n</answer>", request.prompt, re.DOTALL)[1]
