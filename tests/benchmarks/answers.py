"""Sends the same requests to llama-server's own chat route and to unspool's, and judges both alike.

Run it with `make answers`. Each route gets a fresh llama-server, and keeps its results in a file,
so the table can show a route that was run earlier.
"""

import argparse
import contextlib
import json
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import httpx2
import jsonschema

sys.path.insert(0, str(Path(__file__).parents[1]))

from answer_cases import CASES

from support.real_model import gateway, llama_server

ROUTES = {"llama-server": contextlib.nullcontext, "unspool": gateway}
SETTINGS = {"model": "granite", "temperature": 0, "max_tokens": 128}
DEMANDS = {"tool_choice", "parallel_tool_calls", "response_format"}


@dataclass
class Reply:
    """`calls` has each call's name and arguments: parsed, or as text where they are not JSON."""

    content: str
    calls: list

    @classmethod
    def of(cls, message):
        calls = []
        for call in message.get("tool_calls") or ():
            arguments = call["function"]["arguments"]
            with contextlib.suppress(ValueError):
                arguments = json.loads(arguments)
            calls.append((call["function"]["name"], arguments))
        return cls(message.get("content") or "", calls)


def obeys(request, reply):
    """Whether the reply has the form that the request demands, whatever its values are."""
    names, choice = [name for name, _ in reply.calls], request.get("tool_choice")
    if form := request.get("response_format"):
        schema = form.get("json_schema", {}).get("schema", {"type": "object"})
        jsonschema.validate(json.loads(reply.content), schema)
    if request.get("parallel_tool_calls") is False and len(names) > 1:
        return False
    if isinstance(choice, dict):
        return set(names) == {choice["function"]["name"]}
    if choice == "none":
        return not names and bool(reply.content.strip()) and "<tool_call>" not in reply.content
    return bool(names) or choice != "required"


def holds(check, *arguments):
    """A reply that a check cannot read, such as invalid JSON or a missing argument, fails it."""
    try:
        return bool(check(*arguments))
    except (ValueError, TypeError, KeyError, re.error, jsonschema.ValidationError):
        return False


def tokens_read(client, engine):
    """How many prompt tokens the engine has computed so far. Those from its cache do not count."""
    metrics = client.get(engine + "/metrics").text
    return int(float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.M)[1]))


def run(case, client, url, engine):
    def send(request):
        response = client.post(url + "/v1/chat/completions", json=SETTINGS | request)
        body = response.raise_for_status().json()
        return body["choices"][0]["message"], body["usage"]

    outcome = {}
    try:
        message, first = send(case.request)
        reply = Reply.of(message)
        outcome["obeyed"] = holds(obeys, case.request, reply)
        if case.result:
            if not reply.calls or not all(
                holds(lambda a: case.result(**a), a) for _, a in reply.calls
            ):
                return outcome | {"verdict": "wrong", **asdict(reply)}
            results = [
                {
                    "role": "tool",
                    "tool_call_id": call["id"],
                    "content": json.dumps(case.result(**arguments)),
                }
                for call, (_, arguments) in zip(message["tool_calls"], reply.calls, strict=True)
            ]
            before = tokens_read(client, engine)
            message, second = send(
                case.request | {"messages": [*case.request["messages"], message, *results]}
            )
            reply = Reply.of(message)
            outcome["cached"] = second["prompt_tokens"] - (tokens_read(client, engine) - before)
            # The engine never reads the last token that it wrote, so that one is never cached.
            outcome["reused"] = outcome["cached"] >= first["total_tokens"] - 1
    except httpx2.HTTPStatusError as error:
        return outcome | {"verdict": "error", "error": error.response.text}
    right = outcome["obeyed"] and holds(case.right, reply)
    return outcome | {"verdict": "right" if right else "wrong", **asdict(reply)}


def measure(route):
    outcomes = {}
    with (
        llama_server("--metrics") as engine,
        ROUTES[route](engine) as url,
        httpx2.Client(timeout=300, trust_env=False) as client,
    ):
        for name, case in CASES.items():
            outcomes[name] = run(case, client, url, engine)
            print(f"{route}: {name}: {json.dumps(outcomes[name])}", file=sys.stderr)
    return outcomes


def row(route, outcomes):
    verdicts = [outcome["verdict"] for outcome in outcomes.values()]
    obeyed = [
        outcomes[name].get("obeyed", False)
        for name, case in CASES.items()
        if DEMANDS & case.request.keys()
    ]
    reused = [outcomes[name].get("reused", False) for name, case in CASES.items() if case.result]
    cells = [str(verdicts.count(verdict)) for verdict in ("right", "wrong", "error")]
    cells += [f"{sum(each)} of {len(each)}" for each in (obeyed, reused)]
    return f"| {route} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--routes", nargs="*", choices=ROUTES, default=list(ROUTES), help="the routes to run"
    )
    parser.add_argument(
        "--results", type=Path, default=Path("build/answers"), help="the folder for the results"
    )
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    for route in options.routes:
        (options.results / f"{route}.json").write_text(json.dumps(measure(route), indent=1))
    print("| Route | Right | Wrong | Error | Demands obeyed | Cache reused |")
    print("|---|--:|--:|--:|--:|--:|")
    for route in ROUTES:
        if (path := options.results / f"{route}.json").exists():
            print(row(route, json.loads(path.read_text())))


if __name__ == "__main__":
    main()
