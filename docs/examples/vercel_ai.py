"""An encoder for the Vercel AI SDK's UI message stream, which its `useChat` reads.

Send `UIMessageEncoder().stream(frames)` as the body of a response that has `HEADERS`.
"""

import asyncio
import json
from pathlib import Path

import unspool
from unspool import ArgumentsDelta, CallEnd, CallStart, ContentDelta, ReasoningDelta
from unspool.wire import Encoder

HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
    "x-vercel-ai-ui-message-stream": "v1",
}


class UIMessageEncoder(Encoder):
    def __init__(self, *, stream_calls: bool = False) -> None:
        super().__init__(stream_calls)
        self.open_part: str | None = None  # "text" or "reasoning"
        self.part_number = 0
        self.call_id = ""

    def opening_events(self):
        return [{"type": "start"}, {"type": "start-step"}]

    def frame_events(self, frame, choice):
        out = []
        for event in frame:
            match event:
                case ReasoningDelta(text=text):
                    out += self.add_text("reasoning", text)
                case ContentDelta(text=text):
                    out += self.add_text("text", text)
                case CallStart(id=id, name=name):
                    self.call_id = id
                    out += [*self.end_part(), self.call_event("start", toolName=name)]
                case ArgumentsDelta(text=text):
                    out.append(self.call_event("delta", inputTextDelta=text))
                case CallEnd(name=name, arguments=text):
                    out.append(self.call_event("available", toolName=name, input=json.loads(text)))
        return out

    def closing_events(self, reason):
        finish = {"type": "finish", "finishReason": reason.replace("_", "-")}
        return [*self.end_part(), {"type": "finish-step"}, finish]

    def error_events(self, message, code):
        return [*self.end_part(), {"type": "error", "errorText": message}]

    def sse(self, events):
        lines = []
        for event in events:
            lines.append(json.dumps(event))
            if event["type"] in ("finish", "error"):
                lines.append("[DONE]")
        return "".join(f"data: {line}\n\n" for line in lines).encode()

    def add_text(self, kind, text):
        out = []
        if self.open_part != kind:
            out += self.end_part()
            self.open_part, self.part_number = kind, self.part_number + 1
            out.append(self.part_event("start"))
        return [*out, self.part_event("delta", delta=text)]

    def end_part(self):
        out = [self.part_event("end")] if self.open_part else []
        self.open_part = None
        return out

    def part_event(self, step, **fields):
        return {"type": f"{self.open_part}-{step}", "id": str(self.part_number), **fields}

    def call_event(self, step, **fields):
        return {"type": f"tool-input-{step}", "toolCallId": self.call_id, **fields}


async def main():
    frames = unspool.replay(Path(__file__).with_name("demo.jsonl"))
    async for data in UIMessageEncoder().stream(frames):
        print(data.decode(), end="")


if __name__ == "__main__":
    asyncio.run(main())
