"""The gateway in front of a real llama-server.

Spare control tokens of a small model are renamed to Kimi K2's markers. The model never learned
them: the server's own grammar forces the calls, and the model picks only the cities. So this
tests transport, not a model's behaviour.
"""

import json
import os
import struct
import subprocess
import time
from pathlib import Path

import gguf
import httpx2
import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import unspool
from support.clients import CLIENTS, FAILURES
from support.namespace import needs_namespace
from support.servers import free_port, serving
from unspool.engines import LlamaServer
from unspool.gateway import create_app

pytestmark = needs_namespace

MARKERS = (
    *("<think>", "</think>", "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
    *("<|tool_call_begin|>", "<|tool_call_end|>", "<|tool_call_argument_begin|>"),
)
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>assistant\n"
)
# In GBNF a bare marker is the control token, and a quoted one is spelled with ordinary tokens.
GRAMMAR = r"""
root ::= <think> "Is </think> 東?" </think> calls
calls ::= <|tool_calls_section_begin|> a b <|tool_calls_section_end|>
a ::= <|tool_call_begin|> "functions.weather:0" rest
b ::= <|tool_call_begin|> "functions.weather:1" rest
rest ::= <|tool_call_argument_begin|> "{\"city\": \"" [A-Z] [a-z]{2,9} "\"}" <|tool_call_end|>
"""


def download(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


def renamed_tokenizer():
    tokenizer = json.loads(download("tokenizer.json"))
    vocabulary = tokenizer["model"]["vocab"]
    for token, marker in zip(tokenizer["added_tokens"][3:], MARKERS, strict=False):
        vocabulary[marker] = vocabulary.pop(token["content"])
        token["content"] = marker
    return tokenizer


def write_gguf(path, tokenizer):
    config, weights = json.loads(download("config.json")), download("model.safetensors")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_context_length(8192)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_merges(tokenizer["model"]["merges"])
    controls = len(tokenizer["added_tokens"])
    writer.add_token_types([3 if i < controls else 1 for i in range(len(vocabulary))])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)

    data = 8 + struct.unpack("<Q", weights[:8])[0]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, entry in json.loads(weights[8:data]).items():
        if key == "__metadata__":
            continue
        start, end = entry["data_offsets"]
        bfloat16 = np.frombuffer(weights[data + start : data + end], "<u2")
        tensor = (bfloat16.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if count := heads.get(key.split(".")[-2]):  # llama.cpp orders RoPE's rows differently
            tensor = (
                tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        name = names.get_name(key, try_suffixes=(".weight",))
        writer.add_tensor(name, tensor.astype("f2") if tensor.ndim == 2 else tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The server's process, its URL, and its tokenizer. It is not started with `--special`."""
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    tokenizer = renamed_tokenizer()
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    write_gguf(folder / "model.gguf", tokenizer)
    command = [os.environ.get("LLAMA_SERVER", "llama-server"), "-m", folder / "model.gguf"]
    command += ["--grammar", GRAMMAR, "--host", "127.0.0.1", "--port", str(port)]
    command += ["-c", "512", "-np", "1", "-t", "1", "--offline", "--no-ui"]
    url = f"http://127.0.0.1:{port}"
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(120):
                time.sleep(0.5)
                assert process.poll() is None, (folder / "log").read_text()
                try:
                    if httpx2.get(url + "/health", trust_env=False).status_code == 200:
                        break
                except httpx2.ConnectError:
                    pass
            yield process, url, unspool.load_tokenizer(folder)
        finally:
            process.kill()


@pytest.fixture
async def url(llama):
    app = create_app(
        "kimi_k2_thinking", LlamaServer(llama[1]), tokenizer=llama[2], template=TEMPLATE
    )
    async with serving(app) as address:
        yield address


@pytest.mark.parametrize("protocol", CLIENTS)
async def test_parallel_calls_and_a_look_alike(url, protocol):
    client = protocol(url)
    reply = await client.ask(True, extra_body={"temperature": 0})
    assert (reply.reasoning, reply.content, reply.ending) == (
        "Is </think> 東?",
        "",
        client.endings[1],
    )
    assert [id for id, _, _ in reply.calls] == ["functions.weather:0", "functions.weather:1"]
    assert all(json.loads(arguments)["city"].istitle() for *_, arguments in reply.calls)


async def test_a_real_truncation(url):
    client = CLIENTS[2](url)
    reply = await client.ask(False, 26, extra_body={"temperature": 0})
    assert (reply.calls, reply.ending, client.last.usage.output_tokens) == ([], "max_tokens", 26)


async def test_a_stop_string_and_logprobs(url):
    client = CLIENTS[0](url)
    options = {"messages": client.history, "stop": MARKERS[2], "logprobs": True, "temperature": 0}
    [choice] = (await client.sdk.chat.completions.create(model="m", **options)).choices
    assert (choice.message.reasoning, choice.finish_reason) == ("Is </think> 東?", "stop")
    assert choice.logprobs.content[0].token == "<think>"


async def test_a_prompt_that_is_too_long_is_the_clients_error(url):
    client = CLIENTS[0](url)
    client.history = [{"role": "user", "content": "word " * 2000}]
    with pytest.raises(FAILURES, match="context") as caught:
        await client.ask(True)
    assert caught.value.status_code == 400


async def test_a_server_that_is_killed_midway(url, llama):
    """Last, since it ends the server."""
    client = CLIENTS[0](url)
    chunks = await client.sdk.chat.completions.create(
        model="m", messages=client.history, stream=True
    )
    await anext(chunks)
    llama[0].kill()
    with pytest.raises(FAILURES, match="engine"):
        [chunk async for chunk in chunks]
