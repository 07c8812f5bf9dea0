"""Clients send the effort words of other models, and their users often cannot change them."""

from msgspec.structs import replace

from unspool.model.resolved_model import ResolvedModel
from unspool.prompts.kimi.k3_encoder import KimiEncoder
from unspool.prompts.probing.thinking_controls import RANKS, nearest_effort
from unspool.requests.chat_request import ChatRequest


def with_known_effort(request: ChatRequest, model: ResolvedModel) -> ChatRequest:
    """A word that has no rank, and that the model does not know, leaves the effort to the model."""
    effort, renderer = request.effort, model.format.prompt
    if effort is None:
        return request
    if isinstance(renderer, KimiEncoder):
        word = nearest_effort(effort.word, renderer.efforts)
        known = word in renderer.efforts
    else:  # a prompt from a template takes the nearest by itself
        word = effort.word
        known = word in RANKS or _is_in_template(word, model)
    return replace(request, effort=effort._replace(word=word) if known else None)


def _is_in_template(word: str, model: ResolvedModel) -> bool:
    source = "" if model.template is None else model.template.source
    return f'"{word}"' in source or f"'{word}'" in source
