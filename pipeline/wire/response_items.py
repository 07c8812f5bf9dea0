"""An item of a response's output, in OpenAI Responses."""

import json
import secrets
from dataclasses import dataclass, field

from unspool.requests.chat_request import Json

_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}
DELTAS = {
    "reasoning": "reasoning_text",
    "message": "output_text",
    "function_call": "function_call_arguments",
    "custom_tool_call": "custom_tool_call_input",
}


@dataclass
class Item:
    kind: str
    position: int = 0
    call: Json = field(default_factory=dict)
    parts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.id = f"{_PREFIXES[self.kind]}_{secrets.token_hex(12)}"
        self.address: Json = {"item_id": self.id, "output_index": self.position}
        if not self.call:
            self.address["content_index"] = 0
        self.extras: Json = {"logprobs": []} if self.kind == "message" else {}

    def part(self) -> Json:
        part: Json = {"type": DELTAS[self.kind], "text": "".join(self.parts)}
        return part | {"annotations": [], "logprobs": []} if self.kind == "message" else part

    def payload(self) -> Json:
        text = "".join(self.parts)
        if self.kind == "tool_search_call":
            return {"arguments": json.loads(text or "{}")}
        return {"input" if self.kind == "custom_tool_call" else "arguments": text}

    def item(self, status: str) -> Json:
        item: Json = {"id": self.id, "type": self.kind, "status": status}
        if self.call:
            return item | self.call | self.payload()
        item["content"] = [self.part()] if self.parts else []
        return item | {"role": "assistant"} if self.kind == "message" else item | {"summary": []}
