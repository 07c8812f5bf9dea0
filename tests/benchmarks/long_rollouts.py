"""What a turn costs in a rollout of 200 turns, beside one of 20.

long_rollouts.py [MODEL=TEMPLATE ...]     Kimi K3's encoder, and each model with its Jinja file
"""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import unspool
from support import tool
from support.vocabularies import byte_level

ROUNDS = 3
USER = {"role": "user", "content": "Tell me more about the weather in Paris. " * 5}
REQUEST = {"messages": [USER], "tools": [tool("f", a="string")]}


def seconds_a_turn(model, turns, with_calls):
    """A turn is `add_output`, `add_messages` and reading `ids`."""
    calls = [unspool.ToolCall("functions.f:0", "f", '{"a": "b"}')] if with_calls else []
    said = unspool.Message("Let me see.", "" if calls else "It is fine.", calls)
    output = model.vocabulary.encode(model.format.write(said))
    rollout = unspool.Rollout(REQUEST, model)
    start = time.thread_time()
    for _ in range(turns):
        made = rollout.add_output(output).tool_calls
        assert len(made) == len(calls)
        results = [USER | {"role": "tool", "tool_call_id": call.id} for call in made]
        rollout.add_messages(results or [USER])
        assert rollout.ids
    return (time.thread_time() - start) / turns


def main(pairs):
    for name, template in [("kimi_k3", None), *(pair.split("=") for pair in pairs)]:
        bare = unspool.load(name, template=template)
        tokens = bare.format.table.tokens | unspool.render(REQUEST, bare).written_tokens
        model = unspool.load(name, byte_level(tuple(sorted(tokens))), template)
        for with_calls in (True, False):
            rounds = [
                [seconds_a_turn(model, n, with_calls) for n in (20, 200)] for _ in range(ROUNDS)
            ]
            short, long = map(statistics.median, zip(*rounds, strict=True))
            kind = "tool loop" if with_calls else "user turns"
            print(f"{name}, {kind}: {short * 1e3:.1f} and {long * 1e3:.1f} ms, {long / short:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
