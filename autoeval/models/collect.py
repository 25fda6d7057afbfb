"""Getting a model's responses: from the store where possible, and into it as they arrive."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing

from autoeval.data.conversations import instructed, text_of
from autoeval.data.images import as_data_url, encoded, images_in
from autoeval.errors import RunError
from autoeval.models.reasoning import strip_reasoning, with_cut_reasoning
from autoeval.models.responder import Responder, Responses
from autoeval.runtime.hashing import digest
from autoeval.runtime.keys import keyless
from autoeval.runtime.progress import track
from autoeval.runtime.spend import IMAGE_TOKENS, Account, Tokens, estimated_tokens, uncapped
from autoeval.runtime.store import Namespace, Store
from data_schemas.messages import Conversation
from data_schemas.targets import Response, Status

Look = Callable[[Mapping[str, Response]], None]

_FIRST_ANSWERS = 32
ENOUGH_TO_TELL = 20  # responses, before "most of them fail" means anything

_TOKENS_A_MESSAGE = 8  # added by a chat template, roughly

_FIXES: dict[Status, str] = {
    "too_long": "Give the model a longer context.",
    "empty": "Check the chat template.",
    "unfinished_reasoning": "Raise max_tokens, or check reasoning_tags.",
    "filtered": "Check the provider's content filter.",
    "missing": "Answer every exported prompt, and rank with the settings of the export.",
    "error": "Mend the cause and run again.",
}


def collect_responses(
    model: Responder,
    contexts: Mapping[str, Conversation],
    store: Store,
    account: Account | None = None,
    first_look: Look | None = None,
    *,
    gives_up: bool = True,
) -> dict[str, Response]:
    """The model's response to every context, with reasoning set apart.

    Args:
        model: It is loaded only if the store lacks something, and freed afterwards.
        contexts: Conversations that stop before the response, keyed by `context_key`.
        store: Keeps each response as it arrives, so that a killed run goes on where it stopped.
        account: Counts the requests, and stops them at its cap.
        first_look: Is shown the first answers, once, while more are still to come.
        gives_up: Whether to stop once most requests fail.

    Raises:
        RunError: Most requests fail, or one fails in a way that all the others would.
    """
    responses, account = _stored(model, contexts, store), account or uncapped()
    for _ in range(2):  # again for those that were cut before the token limit rose
        tally = Counter(response.status for response in responses.values())
        if gives_up:
            _stop_if_most_fail(model, responses, tally, len(contexts), store)
        # Keys are hashes, so their order is a shuffle that does not depend on that of the rows.
        if not (wanted := {key: contexts[key] for key in sorted(contexts) if key not in responses}):
            break
        with closing(_arriving(model, wanted, store, account)) as arriving:
            for key, new in track(arriving, f"Asking {model.name}", len(contexts), len(responses)):
                responses[key] = new
                tally[new.status] += 1
                if gives_up:
                    _stop_if_most_fail(model, responses, tally, len(contexts), store)
                if first_look and tally["ok"] >= _FIRST_ANSWERS and len(responses) < len(contexts):
                    first_look(responses)
                    first_look = None
        for key in model.outgrown(responses):
            del responses[key]
    if len(responses) != len(contexts):
        raise RunError(
            f"{model.name} gave {len(responses)} responses to {len(contexts)} prompts. Run again "
            "to ask for the rest."
        )
    return with_cut_reasoning({key: responses[key] for key in contexts})


def _arriving(
    model: Responder, wanted: Mapping[str, Conversation], store: Store, account: Account
) -> Responses:
    """Each is stored first, even one that is outgrown: it tells the next run the higher limit."""
    namespace = _namespace(model, store)
    with closing(model.generate(wanted, account)) as arriving:
        for key, raw in arriving:
            response = _cleaned(raw, model)
            outgrown = model.outgrown({key: response})
            if not model.recorded and (outgrown or model.keeps(response)):
                namespace.put({key: response.model_dump_json()})
            elif not model.recorded and response.status not in ("filtered", "too_long"):
                store.lacks_some = True
            if not outgrown:
                yield key, response


def _cleaned(response: Response, model: Responder) -> Response:
    """Without keys, and with its reasoning set apart."""
    texts = {name: getattr(response, name) for name in ("text", "reasoning", "error")}
    if (hidden := {name: text and keyless(text) for name, text in texts.items()}) != texts:
        # The tokens at its ends could spell part of the key.
        response = response.model_copy(update=hidden | {"first_tokens": None, "last_tokens": None})
    return strip_reasoning(response, model.settings.reasoning_tags)


def plan_responses(
    model: Responder,
    contexts: Mapping[str, Conversation],
    answer_tokens: int,
    store: Store,
    account: Account,
) -> dict[str, Response]:
    """Charges the account with what `collect_responses` would ask.

    Gives what is at hand, and for the rest a stand-in of that length.
    """
    settings, responses = model.settings, _stored(model, contexts, store)
    requests = {}
    for key in contexts.keys() - responses.keys():
        chat = instructed(contexts[key], settings.system_prompt)
        prompt = sum(estimated_tokens(text_of(turn)) + _TOKENS_A_MESSAGE for turn in chat)
        answer = IMAGE_TOKENS if model.draws else min(answer_tokens, settings.max_tokens)
        requests[key] = Tokens(prompt + IMAGE_TOKENS * len(images_in(chat)), answer)
    account.foresee(model.identity, requests)
    return dict.fromkeys(contexts, _stand_in(model, answer_tokens)) | responses


def _stand_in(model: Responder, tokens: int) -> Response:
    """Each model's differs, so that the judge's work on it is counted apart."""
    name = digest(model.identity)
    if not model.draws:
        return Response(text=name.ljust(tokens * 4, "."))
    from PIL import Image

    image = Image.frombytes("L", (len(name), 1), name.encode()).resize((len(name), len(name)))
    return Response(image=as_data_url(encoded(image), "png"))


def forget(model: Responder, keys: Iterable[str], store: Store) -> None:
    """For failures that stopped a run: once their cause is mended, they must be asked again."""
    _namespace(model, store).drop(keys)


def forget_all(model: Responder, store: Store) -> None:
    """For a model whose identity is given to other weights."""
    _namespace(model, store).clear()


def _stored(
    model: Responder, contexts: Mapping[str, Conversation], store: Store
) -> dict[str, Response]:
    if model.recorded:  # which file answers which prompt can change with the votes' ids
        return {}
    namespace = _namespace(model, store)
    read = {key: Response.model_validate_json(one) for key, one in namespace.get(contexts).items()}
    # Release 0.1.0 knew fewer formats of reasoning, and hid no key in an answer.
    old = {k: _cleaned(r, model) for k, r in read.items() if "changed" not in r.model_fields_set}
    namespace.put({key: one.model_dump_json() for key, one in old.items() if one != read[key]})
    outgrown = model.outgrown(read := read | old)
    return {key: one for key, one in read.items() if model.keeps(one) and key not in outgrown}


def _namespace(model: Responder, store: Store) -> Namespace[str]:
    return store.namespace({"responses_of": model.identity}, str)


def _stop_if_most_fail(
    model: Responder,
    responses: Mapping[str, Response],
    tally: Counter[Status],
    total: int,
    store: Store,
) -> None:
    seen = len(responses)
    # Only these two foretell the rest. The other failures take no time, so they arrive first.
    hopeless = 2 * (tally["error"] + tally["unfinished_reasoning"]) > seen
    already_lost = 2 * (seen - tally["ok"]) > total
    if seen >= ENOUGH_TO_TELL and (hopeless or already_lost):
        raise giving_up(model, responses, store)


def giving_up(model: Responder, responses: Mapping[str, Response], store: Store) -> RunError:
    """The error that names the commonest failure. The next run asks again for all that failed."""
    seen, tally = len(responses), Counter(response.status for response in responses.values())
    forget(model, [key for key, response in responses.items() if response.status != "ok"], store)
    commonest = max(_FIXES, key=lambda status: tally[status])
    example = next(response for response in responses.values() if response.status == commonest)
    detail = f" ({example.error})" if example.error else ""
    return RunError(
        f"Stopped asking {model.name}: {seen - tally['ok']} of {seen} prompts got no answer, most "
        f"often with status {commonest}{detail}. {_FIXES[commonest]} Finished answers are kept.",
        quote=example.error,
    )
