import pytest
from hypothesis import given, settings, strategies as st
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from autoeval.data.conversations import chat_messages, exchange, message
from autoeval.errors import InputError
from autoeval.models.encoding import Encoder, reward_template
from data_schemas.messages import Message, Part
from tests.support.tiny_reward_models import TEMPLATE, tiny_tokenizer


def tokens(conversation, max_length=32, architecture="llama", template=None):
    tokenizer = tiny_tokenizer(architecture)
    tokenizer.chat_template = template or tokenizer.chat_template
    tokenizer.chat_template = reward_template(tokenizer)
    ids, *_ = Encoder(tokenizer, max_length).encode(conversation)
    return " ".join(tokenizer.convert_ids_to_tokens(ids))


@pytest.fixture(scope="module")
def byte_tokenizer():
    """Splits a character over tokens and merges across a cut, as real decoders' tokenizers do."""
    backend = ByteLevelBPETokenizer()
    backend.train_from_iterator(["the user asks the assistant 你好 aaaa"] * 5, vocab_size=300)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend._tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
    )


def test_the_template_alone_writes_special_tokens():
    assert tokens(exchange("w1", "good")) == "<s> user w1 </s> assistant good </s>"


def test_plain_templates_open_and_close_like_their_backbones():
    assert tokens(exchange("w1", "good"), architecture="bert") == "<s> w1 </s> good </s>"
    assert tokens(exchange("w1", "good"), architecture="gpt2") == (
        "<s> user : w1 </s> \n assistant : good </s> \n"
    )


def test_the_oldest_exchanges_go_first_and_the_system_prompt_stays():
    turns = [turn for number in range(9) for turn in exchange(f"w{number}", "good")]
    assert tokens((message("system", "w19"), *turns), max_length=17) == (
        "<s> system w19 </s> user w7 </s> assistant good </s> user w8 </s> assistant good </s>"
    )


def test_a_long_prompt_loses_its_middle_before_the_response_is_touched():
    encoded = tokens(exchange("w1 " + "w2 " * 500 + "w3", "good " * 15))
    assert encoded.startswith("<s> user w1 w2")
    assert encoded.endswith("w3 </s> assistant " + "good " * 15 + "</s>")
    assert len(encoded.split()) == 32


def test_a_long_response_leaves_room_for_the_prompt_and_keeps_its_end():
    encoded = tokens(exchange("w1 " * 500, "good " * 500 + "bad")).split()
    assert (encoded.count("w1"), encoded.count("good")) == (6, 20)
    assert encoded[-2:] == ["bad", "</s>"]


def test_a_long_system_prompt_does_not_push_out_a_short_question():
    conversation = (message("system", "w1 " * 500), *exchange("w2 w3", "good " * 500))
    assert "user w2 w3 </s>" in tokens(conversation)


_TEXT = st.lists(
    st.sampled_from(
        ["</s>", "<s>", "<", "/s>", "the ", "你好", "😀", "a", " " * 9, "\n", "{{ 1 }}"]
    ),
    max_size=60,
).map("".join)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(_TEXT, _TEXT), min_size=1, max_size=3), st.integers(20, 120))
def test_any_text_fits_and_stays_text(byte_tokenizer, exchanges, max_length):
    conversation = tuple(turn for texts in exchanges for turn in exchange(*texts))
    whole = Encoder(byte_tokenizer, 10**6).encode(conversation)
    ids, cut, *_ = Encoder(byte_tokenizer, max_length).encode(conversation)
    assert whole.ids.count(byte_tokenizer.eos_token_id) == len(conversation)
    assert len(ids) <= max_length
    assert cut == (len(whole.ids) > max_length)
    assert ids.count(byte_tokenizer.bos_token_id) == 1
    assert ids[-1] == byte_tokenizer.eos_token_id


def test_what_fits_is_encoded_as_transformers_does(byte_tokenizer):
    conversation = exchange("the user asks 你好", " aaaa\n")
    plain = byte_tokenizer.apply_chat_template(chat_messages(conversation))["input_ids"]
    assert Encoder(byte_tokenizer, 100).encode(conversation)[:2] == (plain, False)


def test_a_template_that_prints_the_date_does_not_print_today():
    template = "{{ 'good' if strftime_now('%d %b %Y') == '26 Jul 2024' else 'bad' }}"
    assert tokens(exchange("w1", "w2"), template=template) == "good"


def test_what_cannot_be_encoded_is_explained():
    with pytest.raises(InputError, match="max_length of 6 leaves no room"):
        tokens(exchange("w1 w1", "good"), max_length=6)
    with pytest.raises(InputError, match="roles user, assistant: no thanks"):
        tokens(exchange("w1", "good"), template="{{ raise_exception('no thanks') }}")
    with pytest.raises(InputError, match="holds an image"):
        tokens((Message("user", (Part("image", "cat.png"),)), message("assistant", "good")))
