"""What a grammar adds to `prepare`, for 100 strict tools: seen before, and never seen.

Each figure is the CPU time of `prepare` with a grammar over that of `prepare` for the same tools
without `strict`, which needs none: the median of rounds in which they take turns. Every round has
new tools, and the requests are decoded anew from JSON. The template does little but list the tools.
"""

import gc
import json
import random
import statistics
import string
import time

import unspool

TOOLS, ROUNDS = 100, 7
MODELS = {
    "hermes": "JSON envelope",
    "kimi_k2": "header and JSON",
    "gpt_oss": "Harmony",
    "qwen3_xml": "tagged",
    "glm": "tagged",
    "kimi_k3": "tagged, with types",
    "llama4": "Python literals",
    "gemma4": "braces",
}
TEMPLATE = """{% for tool in tools %}{{ tool | tojson }}
{% endfor %}{% for message in messages %}{{ message.content }}{% endfor %}"""
PATTERNS = ["^[a-z0-9_-]+$", r"^\d{4}-\d{2}$", "^[A-Z]{3}$", r"^[\w.]+/[\w.]+$", "^https?://"]


def word(rng):
    return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8)))


def sentence(rng, words):
    return " ".join(word(rng) for _ in range(words))


def string_schema(rng):
    own_pattern = f"^{word(rng)}_[0-9a-f]+$"
    constraints = {
        70: {},
        12: {"maxLength": rng.choice([16, 32, 50, 64, 100, 255, 256, 1000, 4096])},
        5: {"minLength": 1},
        6: {"pattern": rng.choice([*PATTERNS, own_pattern])},
        7: {"format": rng.choice(["date", "date-time", "uuid", "uri", "email"])},
    }
    return {"type": "string"} | rng.choices([*constraints.values()], [*constraints])[0]


def value_schema(rng, definitions, depth):
    kinds = {"string": 40, "integer": 13, "number": 4, "boolean": 10, "enum": 12, "optional": 8}
    kinds |= {"array": 8, "object": 3, "$ref": 4} if depth < 2 else {}
    match rng.choices([*kinds], [*kinds.values()])[0]:
        case "string":
            return string_schema(rng)
        case "integer" | "number" as kind if rng.random() < 0.5:
            most = rng.choice([1, 10, 50, 100, 1000, rng.randint(2, 10_000)])
            return {"type": kind, "minimum": rng.randint(0, 1), "maximum": most}
        case "enum":
            return {"type": "string", "enum": [word(rng) for _ in range(rng.randint(2, 6))]}
        case "optional":
            return {"anyOf": [value_schema(rng, definitions, 2), {"type": "null"}]}
        case "array":
            return {"type": "array", "items": value_schema(rng, definitions, depth + 1)}
        case "object":
            return object_schema(rng, definitions, depth + 1)
        case "$ref":
            name = word(rng).title()
            definitions[name] = object_schema(rng, definitions, depth + 1)
            return {"$ref": f"#/$defs/{name}"}
        case kind:
            return {"type": kind}


def object_schema(rng, definitions, depth=0):
    properties = {
        word(rng): value_schema(rng, definitions, depth) | {"description": sentence(rng, 8)}
        for _ in range(rng.randint(1, 4 if depth else 7))
    }
    all_required = rng.random() < 0.5  # as OpenAI's strict mode demands
    required = [key for key in properties if all_required or rng.random() < 0.5]
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def functions(rng):
    """Like those of pydantic-ai and of MCP servers, with names, keys and enums of their own."""
    for number in range(TOOLS):
        definitions = {}
        parameters = object_schema(rng, definitions)
        parameters |= {"$defs": definitions} if definitions else {}
        name = f"{word(rng)}_{number}"
        yield {"name": name, "description": sentence(rng, 20), "parameters": parameters}


def body_of(functions, **strict):
    tools = [{"type": "function", "function": function | strict} for function in functions]
    return json.dumps({"messages": [{"role": "user", "content": "Hello."}], "tools": tools})


def seconds(model, body, gbnf=False):
    request = json.loads(body)
    gc.collect()  # or one request would pay for the garbage of those before it
    start = time.process_time()
    grammar = unspool.prepare(request, model).grammar
    if gbnf:
        assert grammar.gbnf
    return time.process_time() - start


def one_round(model, rng):
    """The seconds with no grammar, and then the four ratios."""
    plain, ratios = [], []
    for gbnf in False, True:
        tools = list(functions(rng))
        strict = body_of(tools, strict=True)
        plain.append(seconds(model, body_of(tools)))
        new, again = seconds(model, strict, gbnf), seconds(model, strict, gbnf)
        ratios += [again / plain[-1], new / plain[-1]]
    return statistics.mean(plain), *ratios


def load(name):
    needs_template = unspool.formats.format_for(name).prompt.needs_template
    return unspool.load(name, template=TEMPLATE if needs_template else None)


def main():
    print("| Format | Shape | No grammar | Tag, again | Tag, new | GBNF, again | GBNF, new |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, shape in MODELS.items():
        model, rng = load(name), random.Random(name)
        rounds = [one_round(model, rng) for _ in range(ROUNDS)]
        plain, *ratios = map(statistics.median, zip(*rounds, strict=True))
        cells = " | ".join(f"{ratio:.1f}" for ratio in ratios)
        print(f"| `{name}` | {shape} | {plain * 1000:.1f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
