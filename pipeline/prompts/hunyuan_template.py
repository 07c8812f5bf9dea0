"""What Hunyuan's chat templates need."""

from dataclasses import dataclass

from unspool.prompts.templates import ChatTemplate
from unspool.requests.chat_request import ChatRequest, Json
from unspool.requests.fields import one_of

# The template knows three words, and raises on any other.
_EFFORTS = {
    **dict.fromkeys(("none", "no_think"), "no_think"),
    **dict.fromkeys(("minimal", "low"), "low"),
    **dict.fromkeys(("medium", "high", "xhigh", "max"), "high"),
}


@dataclass(frozen=True)
class HyTemplate(ChatTemplate):
    lowest: str = "low"
    """HY-V4 has nothing between `no_think` and `high`."""

    def thinking(self, request: ChatRequest) -> bool | None:
        effort = self._effort(request)
        return None if effort is None else effort != "no_think"

    def variables(self, request: ChatRequest, tools: list[Json]) -> Json:
        effort = self._effort(request)
        return {"tools": tools or None} | ({"reasoning_effort": effort} if effort else {})

    def _effort(self, request: ChatRequest) -> str | None:
        """The effort is the template's only switch, so it outranks the others."""
        if request.effort is not None:
            effort = _EFFORTS[one_of(request.effort.word, _EFFORTS, request.effort.field)]
            return self.lowest if effort == "low" else effort
        return {None: None, True: "high", False: "no_think"}[request.thinking]
