"""Models made of the real templates that may lie beside the checkout."""

import json
from functools import cache

import pytest

import unspool
from support import ROOT, tool
from support.vocabularies import byte_level
from unspool.tokenizers.adapt import tokenizer_of

FOLDER = ROOT.parent / "shared" / "templates"


def entries():
    if not FOLDER.exists():
        pytest.skip("the real templates are not beside the checkout")
    lines = map(json.loads, (FOLDER / "index.jsonl").read_text("utf-8").splitlines())
    return {entry["model"].split("/")[1]: entry for entry in lines}


@cache
def real_template_model(name):
    """Its tokenizer is a stand-in, with a token for each marker of the format and the template."""
    entry = entries()[name]
    source = None if name == "Kimi-K3" else (FOLDER / "jinja" / entry["file"]).read_text("utf-8")
    config = {f"{kind}_token": entry[kind] for kind in ("bos", "eos") if entry[kind]}

    def with_tokens(tokens):
        tokenizer = tokenizer_of(byte_level(tuple(sorted(tokens))))
        tokenizer.config = config
        return tokenizer

    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool("f", a="string")]}
    model = unspool.load(entry["model"], template=source)
    prompt = unspool.render(request, model)
    tokens = {*config.values(), *prompt.written_tokens, *model.format.tokens_in(prompt.text)}
    # DeepSeek's tags are ordinary text around one token.
    tokens = {token for token in tokens if "｜DSML｜" not in token[1:]}
    return unspool.load(entry["model"], with_tokens(tokens), source)
