"""One conversation through each official SDK, with the results in one shape."""

import json
from typing import NamedTuple

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
QUESTION = {"role": "user", "content": "Weather?"}


class Reply(NamedTuple):
    reasoning: str
    content: str
    calls: list  # of (id, name, arguments as JSON text)
    ending: str
    reasoning_tokens: int


class Failed(Exception):
    """The protocol's own way of failing, where the SDK does not raise."""


FAILURES = (openai.APIError, anthropic.APIError, Failed)


class Chat:
    endings = ("stop", "tool_calls", "length")

    def __init__(self, url, key="none"):
        self.sdk = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
        self.history = [QUESTION]

    async def ask(self, stream, limit=None, **options):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        options |= {"model": "m", "messages": self.history, "tools": tools, "max_tokens": limit}
        options["reasoning_effort"] = "high"
        if stream:
            async with self.sdk.chat.completions.stream(
                stream_options={"include_usage": True}, **options
            ) as events:
                async for _ in events:
                    pass
                completion = events.current_completion_snapshot
        else:
            completion = await self.sdk.chat.completions.create(**options)
        [choice] = completion.choices
        message = choice.message
        self.history.append(message.model_dump())
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
        tokens = completion.usage.completion_tokens_details.reasoning_tokens
        return Reply(message.reasoning, message.content or "", calls, choice.finish_reason, tokens)

    def answer(self, results):
        self.history += [
            {"role": "tool", "tool_call_id": id, "content": text} for id, text in results
        ]


class Responses(Chat):
    endings = ("completed", "completed", "incomplete")

    async def ask(self, stream, limit=None, **options):
        tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
        options |= {"model": "m", "input": self.history, "tools": tools, "max_output_tokens": limit}
        options["reasoning"] = {"effort": "high"}
        if stream:
            async with self.sdk.responses.stream(**options) as events:
                seen = [event async for event in events]
            assert [event.sequence_number for event in seen] == list(range(len(seen)))
            response = seen[-1].response
        else:
            response = await self.sdk.responses.create(**options)
        if response.status == "failed":
            raise Failed(response.error.message)
        self.history += [item.to_dict(warnings=False) for item in response.output]
        reasoning = "".join(i.content[0].text for i in response.output if i.type == "reasoning")
        calls = [
            (i.call_id, i.name, i.arguments) for i in response.output if i.type == "function_call"
        ]
        tokens = response.usage.output_tokens_details.reasoning_tokens
        return Reply(reasoning, response.output_text, calls, response.status, tokens)

    def answer(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": i, "output": t} for i, t in results
        ]


class Messages:
    endings = ("end_turn", "tool_use", "max_tokens")

    def __init__(self, url, key="none"):
        self.sdk = anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0)
        self.history = [QUESTION]

    async def ask(self, stream, limit=None, **options):
        options |= {"model": "m", "messages": self.history, "max_tokens": limit or 2000}
        options["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
        options["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        if stream:
            async with self.sdk.messages.stream(**options) as events:
                self.last = await events.get_final_message()
        else:
            self.last = await self.sdk.messages.create(**options)
        blocks = self.last.content
        self.history.append({"role": "assistant", "content": [block.to_dict() for block in blocks]})
        reasoning = "".join(block.thinking for block in blocks if block.type == "thinking")
        content = "".join(block.text for block in blocks if block.type == "text")
        calls = [(b.id, b.name, json.dumps(b.input)) for b in blocks if b.type == "tool_use"]
        details = self.last.usage.output_tokens_details  # vLLM's own route gives none
        tokens = details and details.thinking_tokens
        return Reply(reasoning, content, calls, self.last.stop_reason, tokens)

    def answer(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results
        ]
        self.history.append({"role": "user", "content": blocks})


CLIENTS = [Chat, Responses, Messages]
