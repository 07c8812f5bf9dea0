"""Show the prompt, the token ids or the grammar for a chat request."""

import argparse
import sys
from collections.abc import Collection

from rich.console import Console

from unspool.cli.files import read_json
from unspool.cli.terminal import inert, print_json
from unspool.events import UsageError
from unspool.formats import format_for
from unspool.prompts.prompt import Prompt
from unspool.tokenizers import load_tokenizer
from unspool.turn import prepare, render, structural_tag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("request", metavar="REQUEST.json", help='an OpenAI chat body, or "-"')
    parser.add_argument("--model", metavar="M", required=True, help="a model id, path or format")
    parser.add_argument("--tokenizer", metavar="DIR", help="a tokenizer's folder or hub id")
    parser.add_argument("--template", metavar="F", help="a Jinja chat template")
    parser.add_argument("--to", choices=("prompt", "ids", "grammar"), default="prompt")
    parser.add_argument(
        "--after-reasoning", action="store_true", help="the grammar starts when reasoning has ended"
    )


def run(options: argparse.Namespace) -> int:
    request, model, format = read_json(options.request), options.model, format_for(options.model)
    source = options.tokenizer or (model if options.to == "ids" and model != format.name else None)
    tokenizer = None if source is None else load_tokenizer(source)
    if options.to == "grammar":
        shape = {"after_reasoning": options.after_reasoning, "tokenizer": tokenizer}
        if options.template is None:
            tag = structural_tag(request, model, **shape)
        else:
            tag = prepare(request, model, template=options.template, **shape).grammar
        print_json(tag, indent=2)
        return 0
    prompt = render(request, model, template=options.template, tokenizer=tokenizer)
    if options.to == "prompt":
        _show(prompt, tokenizer.controls if tokenizer else format.tokens_in(prompt.text))
    elif tokenizer is None:
        raise UsageError("--to ids needs --tokenizer")
    else:
        print_json(prompt.encode(tokenizer))
    return 0


def _show(prompt: Prompt, tokens: Collection[str]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        sys.stdout.write(prompt.text)  # to a file or a pipe, the exact bytes
        return
    for text, is_control in prompt.split(tokens):
        console.out(inert(text), style="bold cyan" if is_control else None, end="")
    console.out("")
