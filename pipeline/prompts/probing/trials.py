"""The small conversations that a template is tried on. Each text is a word found nowhere else."""

from datetime import datetime
from typing import Any, Final

from unspool.prompts.jinja import compile_template
from unspool.requests.chat_request import Json

QUESTION: Final = "zqQuestion"
FOLLOW_UP: Final = "zqFollowUp"
ANSWER: Final = "zqAnswer"
THOUGHT: Final = "zqThought"
RULE: Final = "zqRule"
OTHER_RULE: Final = "zqOtherRule"
RESULT: Final = "zqResult"
VALUE: Final = "zqValue"
FUNCTION: Final = "zq_function"
CALL_ID: Final = "zqCall001"

_FIXED: Final = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "documents": None,
    "add_generation_prompt": True,
    # Two trials are compared, so the clock stands still.
    "strftime_now": datetime(2025, 1, 1).strftime,
}


def attempt(source: str, messages: list[Json], variables: Json) -> str:
    """What the template writes; nothing if it fails."""
    template = compile_template(source)
    try:
        return str(template.render(_FIXED | variables | {"messages": messages}))
    except Exception:  # a template can fail in any way that Python can
        return ""


def shows(text: str, *words: str) -> bool:
    return all(word in text for word in words)


def shows_in_order(text: str, messages: list[Json]) -> bool:
    places = [text.find(message["content"]) for message in messages]
    return -1 not in places and places == sorted(places)


def said(role: str, content: Any, **fields: Any) -> Json:
    return {"role": role, "content": content, **fields}


ASKED: Final = said("user", QUESTION)
ANSWERED: Final = said("assistant", ANSWER)
ASKED_AGAIN: Final = said("user", FOLLOW_UP)


def trial_call(arguments: str | Json, id: str = CALL_ID) -> Json:
    return {"id": id, "type": "function", "function": {"name": FUNCTION, "arguments": arguments}}


def trial_result(id: str = CALL_ID) -> Json:
    return said("tool", RESULT, tool_call_id=id, name=FUNCTION)


def trial_tool() -> Json:
    """A tool with every field that a template may count on."""
    key = {"type": "string", "description": "A key."}
    parameters = {"type": "object", "properties": {"key": key}, "required": ["key"]}
    function = {"name": FUNCTION, "description": "A function.", "parameters": parameters}
    return {"type": "function", "function": function}
