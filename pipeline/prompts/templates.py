"""Prompts that come from the model's own chat template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from unspool.events import RequestError, UsageError
from unspool.prompts.history import calls_of, in_call_order, parse_arguments
from unspool.prompts.jinja import run_template
from unspool.prompts.model_files import named_template
from unspool.prompts.probing.fitting import fit
from unspool.prompts.probing.habits import Habits, habits_of
from unspool.prompts.probing.thinking_controls import RANKS
from unspool.prompts.probing.trials import attempt
from unspool.prompts.prompt import Prompt, Renderer, Template
from unspool.prompts.template_images import TemplateImages, image_habits_of
from unspool.requests.chat_request import IMAGE_PARTS, ChatMessage, ChatRequest, Json, TextPart
from unspool.requests.conversation import images_of, without_media
from unspool.requests.fields import decode
from unspool.tokenizers.model_config import special_tokens


@dataclass(frozen=True)
class ChatTemplate(Renderer):
    """Shows a conversation through a template, in the shapes that the template is found to want.

    `history` and `variables` give what most templates expect. Their results are then fitted.
    """

    needs_template = True
    bos_token: str | None = None
    eos_token: str | None = None
    """The family's usual ones, for a template that comes without its tokenizer's settings."""
    media: Sequence[str] = ()
    """The kinds of content part, other than text, that the template takes as they are.

    Images need not be named, since the template is tried on them.
    """

    def named_tokens(self, template: Template) -> dict[str, str]:
        usual = {"bos_token": self.bos_token, "eos_token": self.eos_token}
        return special_tokens(usual | template.config)

    def history(self, messages: list[Json]) -> list[Json]:
        parse_arguments(messages)
        return in_call_order(messages)

    def variables(self, request: ChatRequest, tools: list[Json]) -> Json:
        thinking = self.thinking(request)
        variables: Json = {"tools": tools or None}
        if thinking is not None:
            variables |= {"enable_thinking": thinking, "thinking": thinking}
        if request.effort is not None:
            variables["reasoning_effort"] = request.effort.word
        return variables

    def image_placeholder(self, template: Template | None) -> str | None:
        found = template and image_habits_of(habits_of(template.source))
        return found.placeholder if found else None

    def known_effort(self, word: str, template: Template | None) -> str | None:
        source = "" if template is None else template.source
        is_named = f'"{word}"' in source or f"'{word}'" in source
        return word if is_named or word in RANKS else None  # rendering takes the nearest by itself

    def render(
        self,
        request: ChatRequest,
        template: Template | None,
        add_generation_prompt: bool,
        image_prompts: Sequence[str] | None,
    ) -> Prompt:
        assert template is not None
        if image_prompts:
            raise UsageError("image_prompts is not for this format: its template shows images")
        source = named_template(template.config, "default") if not request.all_tools else None
        habits = habits_of(source := source or template.source)
        image_habits = image_habits_of(habits) if images_of(request.conversation) else None
        kinds = dict.fromkeys((*(IMAGE_PARTS if image_habits else ()), *self.media))
        conversation: Sequence[ChatMessage] = without_media(request, kinds).conversation
        if images := image_habits and TemplateImages(image_habits, self.media):
            conversation = images.placed(conversation)
        # A template knows only one list of tools, so dynamic ones join it.
        history = self.history([_tidy(message) for message in conversation])
        messages = [message for message in history if not message.get("tools")]
        variables = self.variables(request, [tool.given for tool in request.all_tools])
        trusted: Json = {"add_generation_prompt": add_generation_prompt}
        trusted |= self.named_tokens(template)
        fitted = fit(messages, variables.pop("tools", None), habits, template.write_calls)
        untrusted = _with_thinking(request, variables, habits) | fitted
        if untrusted.setdefault("documents", None):
            untrusted["tools"] = untrusted.get("tools") or []  # Cohere's then loop over them
            _check_documents(source, trusted | untrusted)
        if images is None:
            return run_template(source, trusted, untrusted)
        untrusted["messages"] = images.reshaped(untrusted["messages"])
        return images.marked(run_template(source, trusted, untrusted))


def _check_documents(source: str, variables: Json) -> None:
    """Each must show. Where one has no `text`, its longest value is taken for that."""
    marked = list(decode(variables["documents"], list[str | Json], "documents"))
    for i, document in enumerate(marked):
        marked[i] = word = f"zq{i}Document"
        if isinstance(document, dict):
            sizes = {key: len(str(value)) for key, value in document.items()}
            body = "text" if "text" in sizes else max(sizes, key=sizes.__getitem__, default="text")
            marked[i] = document | {body: word}
    text = attempt(source, variables["messages"], variables | {"documents": marked})
    if len(set(re.findall(r"zq\d+Document", text))) < len(marked):
        raise RequestError("documents", "are not shown by the chat template: put them in a message")


def _with_thinking(request: ChatRequest, variables: Json, habits: Habits) -> Json:
    """The caller's options and `variables`, with thinking and effort in the template's words."""
    options, thinking = request.template_options, variables.get("enable_thinking")
    effort = variables.get("reasoning_effort")
    if effort is not None and (request.effort is None or effort != request.effort.word):
        return options | variables  # a subclass has chosen the word
    translated = habits.thinking.variables(thinking, effort)
    if "reasoning_effort" in translated:
        variables = variables | {"reasoning_effort": translated["reasoning_effort"]}
    return translated | options | variables


def _tidy(message: ChatMessage) -> Json:
    """JSON with no null fields, which templates print as "None", and both names of reasoning."""
    tidy = {key: value for key, value in message.given.items() if value is not None}
    texts = [part.text for part in message.content if isinstance(part, TextPart)]
    if len(texts) == len(message.content):
        tidy["content"] = "".join(texts)  # many templates drop a list
    if message.reasoning:
        tidy["reasoning"] = tidy["reasoning_content"] = message.reasoning
    tidy.pop("tool_calls", None)
    if calls := calls_of(message.given):
        tidy["tool_calls"] = [
            call | {"type": "function", "function": dict(call["function"])} for call in calls
        ]
    return tidy
