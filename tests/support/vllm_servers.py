"""Real vLLM servers on the CPU, with the plugin inside and a script for a model.

A model's folder holds a small vocabulary with the family's markers, a chat template of our own and
no weights, so nothing is downloaded. The worker is in tests/engines/vllm_cpu.
"""

import contextlib
import copy
import json
import os
import signal
import subprocess
import sys
import time
import uuid

import httpx2
from transformers import LlamaConfig, PreTrainedTokenizerFast

from support import ROOT
from support.namespace import why_not_isolated
from support.vocabularies import byte_level, encode
from unspool import load_tokenizer
from unspool.formats import format_for

CONTEXT = 4096
END = "<|im_end|>"
_TEMPLATE = """\
{% if tools %}{{ before }}system{{ after }}{{ tools | tojson }}<|im_end|>{% endif %}\
{% for m in messages %}{{ before + m.role + after }}{{ m.content or '' }}\
{% for c in m.tool_calls or [] %}{{ c.id }} {{ c.function.name }}{% endfor %}<|im_end|>{% endfor %}\
{% if add_generation_prompt %}{{ before }}assistant{{ after + opening }}\
{% if enable_thinking is false or thinking is false %}{{ closing }}{% endif %}{% endif %}"""
# For each format: what stands before and after a role, and what opens and closes reasoning.
FAMILIES = {
    "kimi_k2": ("<|im_assistant|>", "<|im_middle|>", "<think>", "</think>"),
    "qwen3_xml": ("<|im_start|>", "\n", "<think>\n", "\n</think>\n\n"),
}


def write_model(folder, name):
    before = FAMILIES[name][0]
    template = f"{{% set before, after, opening, closing = {FAMILIES[name]!r} %}}{_TEMPLATE}"
    absent = {"<|tool_call_section_begin|>", "<|tool_call_section_end|>"}
    markers = sorted({before, END, *format_for(name).table.tokens} - absent)
    backend = copy.deepcopy(byte_level(()))
    backend.add_special_tokens(markers)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, chat_template=template
    )
    tokenizer.save_pretrained(folder)
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=len(tokenizer),
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=CONTEXT,
    ).save_pretrained(folder)
    (folder / "journal.jsonl").touch()


class VllmServer:
    def __init__(self, name, folder, port):
        self.name, self.folder, self.port = name, folder, port
        self.url = f"http://127.0.0.1:{port}"
        self.format = format_for(name)
        self.script = None

    @contextlib.contextmanager
    def running(self):
        """Start the server, without waiting for it."""
        assert why_not_isolated() is None
        write_model(self.folder, self.name)
        parser = f"unspool_{self.name}"
        command = [
            *(sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", self.folder),
            *("--served-model-name", "m", "--host", "127.0.0.1", "--port", str(self.port)),
            *("--enforce-eager", "--dtype", "float32", "--distributed-executor-backend", "uni"),
            *("--max-num-batched-tokens", str(8 * CONTEXT), "--no-enable-prefix-caching"),
            *("--enable-scale-out", "--enable-auto-tool-choice"),
            *("--tool-call-parser", parser, "--reasoning-parser", parser),
        ]
        paths = [str(ROOT / "tests" / "engines" / "vllm_cpu"), os.environ.get("PYTHONPATH")]
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }
        with (
            (self.folder / "log").open("wb") as log,
            subprocess.Popen(
                command, env=env, stdout=log, stderr=log, start_new_session=True
            ) as self.process,
        ):
            try:
                yield self
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)  # the engine is a child process

    def wait_until_ready(self, seconds=900):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx2.TransportError):
                if httpx2.get(f"{self.url}/health").status_code == 200:
                    return
            time.sleep(0.5)
        raise AssertionError(f"vLLM did not start:\n{self.log()}")

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def play(self, *outputs, pause=0):
        """Have the model write the first of these outputs that the grammar allows.

        Each is a `Message`, or parts for `encode`. `pause` is the time for each token.
        """
        tokenizer, self.script = load_tokenizer(self.folder), uuid.uuid4().hex
        parts = [o if isinstance(o, list) else [self.format.write(o, True)] for o in outputs]
        ids = [encode(tokenizer, [*p[:-1], p[-1].removesuffix(END), END]) for p in parts]
        script = {"script": self.script, "outputs": ids, "pause": pause}
        (self.folder / "script.json").write_text(json.dumps(script))

    def finished(self):
        """The worker's entries for the requests that have ended since the last `play`."""
        lines = (self.folder / "journal.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["script"] == self.script]
