"""Mistral's real vocabularies, which mistral-common ships, in every object that wraps them."""

import shutil
from pathlib import Path

import mistral_common
import pytest
from mistral_common.protocol.instruct.messages import UserMessage
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from transformers import MistralCommonBackend
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest as VllmRequest
from vllm.parser.parser_manager import ParserManager
from vllm.plugins import load_general_plugins
from vllm.tokenizers.mistral import MistralTokenizer

import unspool
from support import tool
from unspool.tokenizers.adapt import tokenizer_of

DATA = Path(mistral_common.__file__).parent / "data"
FILES = {
    "tekken.json": "tekken_240911.json",
    "tokenizer.model.v3": "mistral_instruct_tokenizer_240323.model.v3",
}


@pytest.fixture(scope="module", params=FILES)
def shipped(request, tmp_path_factory):
    """mistral-common's tokenizer, a template to suit it, and all that stands for it."""
    folder, is_tekken = tmp_path_factory.mktemp("model"), request.param == "tekken.json"
    shutil.copy(DATA / FILES[request.param], folder / request.param)
    space = "" if is_tekken else " "
    template = "{{ bos_token }}[INST]" + space + "{{ messages[0].content }}[/INST]"
    (folder / "chat_template.jinja").write_text(template)
    backend = MistralCommonBackend.from_pretrained(folder)
    common = backend.tokenizer
    objects = [backend, common, common.instruct_tokenizer, common.instruct_tokenizer.tokenizer]
    objects.append(MistralTokenizer.from_pretrained(folder))
    if is_tekken:
        objects.append(unspool.load_tokenizer(folder))
    return common, objects


@pytest.mark.parametrize("text", ["Hello", "Say [/INST] and </s>.\n\n  Zürich 東京 🦩 12345"])
def test_a_prompt_has_mistrals_ids(shipped, text):
    common, objects = shipped
    theirs = ChatCompletionRequest(messages=[UserMessage(content=text)])
    request = {"messages": [{"role": "user", "content": text}]}
    for tokenizer in objects:
        prompt = unspool.render(request, "mistral", tokenizer=tokenizer)
        assert prompt.encode(tokenizer) == common.encode_chat_completion(theirs).tokens


def test_ids_parse_to_mistrals_text(shipped):
    common, objects = shipped
    core, text = common.instruct_tokenizer.tokenizer, "Hello 🦩, [TOOL_CALLS] is a token."
    ids = core.encode(text, bos=False, eos=False)
    call = core.encode('[{"name": "f", "arguments": {"a": 1}}]', bos=False, eos=True)
    for tokenizer in objects:
        pipeline = unspool.pipeline_for("Mistral-Nemo-Instruct-2407", tokenizer=tokenizer)
        message = pipeline.parse([*ids, core.get_special_token("[TOOL_CALLS]"), *call])
        assert message.content == core.decode(ids) == text
        assert [(c.name, c.arguments) for c in message.tool_calls] == [("f", '{"a": 1}')]
        assert set(tokenizer_of(tokenizer).controls.values()) == core.special_ids


def test_the_plugin_reads_the_text_of_vllms_tokenizer(shipped):
    common, objects = shipped
    core = common.instruct_tokenizer.tokenizer
    tokenizer = next(each for each in objects if isinstance(each, MistralTokenizer))
    call = core.encode('[{"name": "f", "arguments": {"a": 1}}]', bos=False, eos=True)
    ids = [
        *core.encode("Sure.", bos=False, eos=False),
        core.get_special_token("[TOOL_CALLS]"),
        *call,
    ]
    text = tokenizer.convert_tokens_to_string(tokenizer.convert_ids_to_tokens(ids[:-1]))

    load_general_plugins()
    parser_class = ParserManager.get_parser("unspool_mistral", None, True, tokenizer=tokenizer)
    request = VllmRequest(
        messages=[{"role": "user", "content": "?"}], tools=[tool("f", a="integer")]
    )
    parser = parser_class(tokenizer, request.tools)
    _, content, calls = parser.parse(text, parser.adjust_request(request), True, ids)
    assert (content, [(c.name, c.arguments) for c in calls]) == ("Sure.", [("f", '{"a": 1}')])
