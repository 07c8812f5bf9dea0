"""Counts the recorded chat completions that come through `http_client` as they went in.

    python tests/benchmarks/cassettes.py FOLDER

FOLDER holds VCR cassettes (*.yaml, *.yaml.gz), such as those in other projects' source packages.
Each distinct response is served from memory twice: to its own request, and to one that has only
the model's name. It is the same if the OpenAI SDK assembles the same completion with and without
unspool, and no field of any chunk is lost. Every difference is printed, since only a reader can
tell harm from a leak that was mended. Needs PyYAML.
"""

import contextlib
import gzip
import json
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import openai
import yaml
from openai.lib.streaming.chat import ChatCompletionStreamState

import unspool

# A stream may cut these anew, so they are compared once they are assembled.
TEXTS = ("content", "reasoning", "reasoning_content", "arguments")
OF_THE_SDK = ("parsed", "parsed_arguments")


class Loader(yaml.CSafeLoader):
    """Reads a Python object, which some recorders write among the headers, as None."""


Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def body_of(message):
    """The bytes of a recorded request or response, in any of the recorders' layouts."""
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"], default=str).encode()
    body = message.get("body", message.get("content")) or b""
    body = body.get("string", b"") if isinstance(body, dict) else body
    body = body.encode() if isinstance(body, str) else body
    return gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body


def exchanges_in(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if b"chat/completions" not in data:
        return
    cassette = yaml.load(data, Loader)
    for exchange in cassette.get("interactions", []):
        address = urlsplit(exchange["request"]["uri"])
        response = body_of(exchange["response"])
        if address.path.endswith("/chat/completions") and b'"choices"' in response:
            with contextlib.suppress(ValueError):  # some recorders leave the request out
                yield address.hostname, json.loads(body_of(exchange["request"])), response


def fields_of(value, path=()):
    """Each leaf with its path. A place in a list is left out, since chunks may be joined."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields_of(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner, path)
    else:
        yield path, value


def read_by_the_sdk(make_client, request, response):
    """The chunks, or the one completion, and the error that followed them."""
    streamed = not response.lstrip().startswith(b"{")
    headers = {"content-type": "text/event-stream" if streamed else "application/json"}
    provider = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=iter([response]))
    )
    parts = []
    with make_client(transport=provider) as http:
        sdk = openai.OpenAI(
            base_url="http://127.0.0.1/v1", api_key="dummy", http_client=http, max_retries=0
        )
        try:
            reply = sdk.chat.completions.create(
                model="", messages=[], stream=streamed, extra_body=request | {"stream": streamed}
            )
            for part in reply if streamed else [reply]:
                parts.append(part)
        except openai.APIError as error:
            return parts, repr(error)
    return parts, None


def assembled(chunks):
    """None if the SDK's helper cannot do it, as where a provider gives its calls no index."""
    state = ChatCompletionStreamState()
    try:
        for chunk in chunks:
            state.handle_chunk(chunk.model_copy(deep=True))
        completion = state.current_completion_snapshot.to_dict()
    except Exception:
        return None
    return [field for field in fields_of(completion) if field[0][-1] not in OF_THE_SDK]


def joined(parts):
    """Every field of every part, with the pieces of each text joined."""
    fields, texts = set(), defaultdict(str)
    for path, value in fields_of([part.to_dict() for part in parts]):
        if path[-1] not in TEXTS:
            fields.add((path, value))
        elif value:
            texts[path] += str(value)
    return fields | set(texts.items())


def differences(request, response):
    before, their_error = read_by_the_sdk(httpx2.Client, request, response)
    after, our_error = read_by_the_sdk(unspool.http_client, request, response)
    if our_error != their_error:
        return [("raised", (), our_error)]
    found = [("lost", *field) for field in joined(before) - joined(after)]
    if response.lstrip().startswith(b"{"):
        old, new = (list(fields_of(whole.to_dict())) for whole in before + after)
    else:
        old, new = assembled(before), assembled(after)
    if old is not None:
        old, new = Counter(old), Counter(new or ())
        found += [("is", *field) for field in new - old] + [("was", *field) for field in old - new]
    return found


def main(folder):
    seen, counts, same = set(), Counter(), Counter()
    for path in sorted(Path(folder).rglob("*.yaml*")):
        for host, request, response in exchanges_in(path):
            if response in seen:
                continue
            seen.add(response)
            counts[host] += 1
            counts["(streamed)"] += not response.lstrip().startswith(b"{")
            for kind, body in ("own", request), ("bare", {"model": request.get("model", "")}):
                found = differences(body, response)
                same[kind] += not found
                if found:
                    print(f"{path} ({request.get('model')}, {kind} request)")
                for what, field, value in found[:6]:
                    print(f"    {what} {'.'.join(field)}: {value!r:.120}")
    print(*(f"{count:6} {host}" for host, count in counts.most_common()), sep="\n")
    for kind, count in same.items():
        print(f"{kind} request: {count} of {len(seen)} are the same")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the SDK warns of each field that breaks OpenAI's schema
    main(*sys.argv[1:])
