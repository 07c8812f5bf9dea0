"""Show the prompt, the token ids or the grammar for a chat request."""

import argparse
import sys
from collections.abc import Collection

from rich.console import Console

from unspool.cli.files import read_json
from unspool.cli.terminal import inert, print_json
from unspool.events import UsageError
from unspool.formats.registry import named_format
from unspool.model.loading import load
from unspool.model.turn import grammar_for
from unspool.prompts.prompt import Prompt
from unspool.requests.chat_body import read_request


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
    body = read_json(options.request)
    tokenizer = options.tokenizer or None
    if options.to == "ids" and not (tokenizer or named_format(options.model)):
        tokenizer = options.model  # even if no template is fetched, which would bring it
    model = load(options.model, tokenizer=tokenizer, template=options.template)
    request = read_request(body)
    if options.to == "grammar":
        if options.template is None:
            opening = model.opening(request)
        else:
            model, opening = model.read_turn(request, model.render(request))
        print_json(grammar_for(request, model, opening, options.after_reasoning), indent=2)
        return 0
    model = model.with_files
    prompt, tokenizer = model.render(request), model.vocabulary
    if options.to == "prompt":
        _show(prompt, tokenizer.controls if tokenizer else model.format.tokens_in(prompt.text))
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
