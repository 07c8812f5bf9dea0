"""Cohere's Command and North. After any reasoning, a turn has either an answer or calls.

    <|START_THINKING|>Need the weather.<|END_THINKING|><|START_ACTION|>[
        {"tool_call_id": "0", "tool_name": "get_weather", "parameters": {"city": "Paris"}}
    ]<|END_ACTION|>

    <|START_RESPONSE|>It is sunny.<|END_RESPONSE|>

North has `TEXT` for `RESPONSE`, and its prompt opens reasoning.
"""

from unspool.formats.parts import ChatTemplate, EnvelopeList, Format, Start, think_tags


def _pair(name: str) -> tuple[str, str]:
    return f"<|START_{name}|>", f"<|END_{name}|>"


_END = "<|END_OF_TURN_TOKEN|>"

_COMMAND = Format(
    "cohere_command",
    r"command-?(r-?7b|a(?![a-z0-9]))",
    title="Command R7B, Command A, Command A Reasoning",
    channels=think_tags(*_pair("THINKING"), answer=_pair("RESPONSE")),
    calls=EnvelopeList(
        section=_pair("ACTION"),
        name_key="tool_name",
        arguments_key="parameters",
        id_key="tool_call_id",
        id_position="first",
    ),
    stop=_END,
    reserved=(
        *("<|START_OF_TURN_TOKEN|>", "<|SYSTEM_TOKEN|>", "<|USER_TOKEN|>", "<|CHATBOT_TOKEN|>"),
        *_pair("TOOL_RESULT"),
    ),
    prompt=ChatTemplate("<BOS_TOKEN>", _END),
)

FORMATS = (
    _COMMAND,
    _COMMAND.replace(
        name="cohere_north",
        models=(r"north-(mini|code)", "command-?a-plus"),
        start=Start.REASONING_UNLESS_OFF,
        title="North, Command A+",
        channels=think_tags(*_pair("THINKING"), answer=_pair("TEXT")),
    ),
)
