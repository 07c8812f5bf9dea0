"""What it costs to tokenize an agent's history, beside tiktoken alone.

histories.py FOLDER     a folder with Kimi K3's tiktoken.model and tokenizer_config.json
"""

import json
import statistics
import sys
import sysconfig
import time
from pathlib import Path

import unspool

ROUNDS = 7


def history(modules):
    """About 100,000 tokens of calls that read the standard library."""
    messages = [{"role": "user", "content": "Read the code."}]
    for number, module in enumerate(modules):
        function = {"name": "read", "arguments": json.dumps({"path": module.name})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        text = module.read_text("utf-8", "replace")[:4500]
        messages.append({"role": "assistant", "content": "Next.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
    return messages


def timed(function, *arguments, **options):
    start = time.thread_time()
    result = function(*arguments, **options)
    return (time.thread_time() - start) * 1000, result


def main(folder, library=unspool):
    tokenizer = library.load_tokenizer(folder)
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*/**/*.py"))
    modules = [m for m in modules if "site-packages" not in m.parts and m.stat().st_size > 4500]
    rows = []
    for number in range(ROUNDS):
        messages = history(modules[number * 100 : number * 100 + 100])
        first, later = (
            library.render({"messages": m}, "kimi_k3") for m in (messages[:-2], messages)
        )
        alone, _ = timed(tokenizer._encoding.encode, first.text, allowed_special="all")
        cold, ids = timed(first.encode, tokenizer)
        rows.append((len(ids), alone, cold, timed(later.encode, tokenizer)[0]))
    tokens, alone, cold, warm = map(statistics.median, zip(*rows, strict=True))
    print(f"{tokens:,} tokens: tiktoken alone {alone:.0f} ms")
    print(f"first encode {cold:.0f} ms ({cold / alone:.2f} times); the next turn's {warm:.1f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
