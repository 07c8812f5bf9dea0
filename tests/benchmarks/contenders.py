"""The timed parsers. `time` reads one stream, and gives its CPU seconds and what was parsed."""

import asyncio
import signal
import time

from peers import Vllm
from workloads import Call, Parse

import unspool

PATIENCE = 100e-6
"""A peer that needs more seconds a token is stopped, and credited with this."""


def pipeline_of(request):
    return unspool.pipeline_for(
        request.format, tools=request.tools, thinking=True, tokenizer=request.tokenizer
    )


async def source_of(deltas):
    for delta in deltas:
        yield delta


def _ready_made(deltas):
    """Making deltas is not timed, since the peers are handed theirs too."""
    last = len(deltas) - 1
    return [
        unspool.TokenDelta(text, tuple(ids), "stop" if i == last else None)
        for i, (text, ids) in enumerate(deltas)
    ]


def _parse_of(message):
    calls = tuple(Call(call.name, call.arguments) for call in message.tool_calls)
    return Parse(message.reasoning, message.content, calls)


class AsyncPath:
    """Building the pipeline and collecting the message are timed."""

    def __init__(self, request):
        self.request, self.loop = request, asyncio.new_event_loop()

    def time(self, deltas):
        return self.loop.run_until_complete(self._time(_ready_made(deltas)))

    async def _time(self, deltas):  # inside the loop, as in a server
        start = time.thread_time()
        message = await unspool.collect(pipeline_of(self.request)(source_of(deltas)))
        return time.thread_time() - start, _parse_of(message)


class PushParser:
    """Building the pipeline and the message are timed."""

    def __init__(self, request):
        self.request = request

    def time(self, deltas):
        deltas = _ready_made(deltas)
        start = time.thread_time()
        builder = unspool.MessageBuilder()
        with pipeline_of(self.request).parser() as parser:
            for delta in deltas:
                builder.add(parser.feed(delta))
            builder.add(parser.finish())
        message = builder.message()
        return time.thread_time() - start, _parse_of(message)


class Plugin:
    """Driven just as vLLM's own parser is. It builds its pipeline on the first delta, timed."""

    def __init__(self, request):
        from unspool.vllm_plugin import register

        register()
        self.driver = Vllm(request, (f"unspool_{request.format}",) * 2)

    def time(self, deltas):
        parser = self.driver.open()
        start = time.thread_time()
        parse = self.driver.stream(parser, deltas)
        return time.thread_time() - start, parse


class Peer:
    """Building its parser is not timed. A stream that is stopped gives None as its parse."""

    def __init__(self, driver):
        self.driver = driver

    def time(self, deltas):
        parser, limit = self.driver.open(), PATIENCE * sum(len(ids) for _, ids in deltas)
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, limit + 0.01)
            start = time.thread_time()
            parse = self.driver.stream(parser, deltas)
            seconds = time.thread_time() - start
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except KeyboardInterrupt:
            if signal.setitimer(signal.ITIMER_VIRTUAL, 0)[0]:
                raise  # the user's, not the timer's
            return limit, None
        return min(seconds, limit), parse
