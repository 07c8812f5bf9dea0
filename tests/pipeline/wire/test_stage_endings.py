"""What the real SDKs make of a turn that a stage ended, or whose call it refused."""

import json
from functools import partial

import anthropic
import httpx2
import openai
import pytest

import unspool
from support.providers import DONE, call, chunk, chunks_of, joined, sse, through, whole
from support.streams import gather
from unspool import ContentDelta, Stop, TokenDelta, map_events
from unspool.stages import check_calls, scan
from unspool.wire import ChatEncoder, MessagesEncoder, ResponsesEncoder, TurnFailed

HERMES = unspool.pipeline_for("hermes")
CALL = '<tool_call>{"name": "rm", "arguments": {"path": "/"}}</tool_call>'
REFUSE = partial(check_calls, check=lambda name, arguments: "Not there.")
LOOP = map_events(lambda event: Stop("loop") if event == ContentDelta("!") else event)


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture(params=[ChatEncoder, ResponsesEncoder, MessagesEncoder])
def ask(request, stream):
    """Gives the text that the protocol's SDK reads, and whether it takes the turn for cut."""

    def ask(pipeline, text):
        with pipeline.parser() as parser:
            frames = [*map(parser.feed, [*text, TokenDelta("", (), "stop")]), parser.finish()]
        encoder = request.param("m")
        if stream:
            body = b"".join(map(encoder.feed_sse, frames)) + encoder.finish_sse()
            reply = httpx2.Response(200, content=body)
        else:
            reply = httpx2.Response(200, json=encoder.response(gather(frames)))
        http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))
        options = {"api_key": "none", "base_url": "http://127.0.0.1", "http_client": http}
        if request.param is MessagesEncoder:
            return read_messages(anthropic.Anthropic(**options).messages, stream)
        sdk = openai.OpenAI(**options)
        if request.param is ChatEncoder:
            return read_chat(sdk.chat.completions, stream)
        answer = sdk.responses.create(model="m", input="", stream=stream)
        response = list(answer)[-1].response if stream else answer
        assert response.error is None
        return response.output_text, response.status == "incomplete"

    return ask


def read_messages(api, stream):
    if stream:
        with api.stream(model="m", messages=[], max_tokens=9) as events:
            message = events.get_final_message()
    else:
        message = api.create(model="m", messages=[], max_tokens=9)
    return "".join(block.text for block in message.content), message.stop_reason == "max_tokens"


def read_chat(api, stream):
    answer = api.create(model="m", messages=[], stream=stream)
    choices = [part.choices[0] for part in (answer if stream else [answer])]
    text = "".join((c.delta if stream else c.message).content or "" for c in choices)
    return text, {"length": True, "stop": False}[choices[-1].finish_reason]


def test_a_reason_of_a_stages_own_is_a_cut(ask):
    assert ask(HERMES | LOOP, "So!so") == ("So", True)
    early = map_events(lambda event: Stop("loop") if event == TokenDelta("!") else event)
    assert ask(HERMES.insert(early, before=scan), "So!so") == ("So", True)


def test_an_engines_strange_reason_is_still_an_error():
    with pytest.raises(TurnFailed, match="out_of_memory"):
        ChatEncoder("m").response(HERMES.parse("So", "out_of_memory"))


@pytest.mark.parametrize(("before", "shown"), [("", ""), ("On it.", "On it.\n\n")])
def test_a_refusal_is_told_as_text(ask, before, shown):
    notice = "The call of rm was refused. Not there."
    assert ask(HERMES | REFUSE, before + CALL) == (shown + notice, False)


def test_a_strict_tools_schema_is_still_a_failure():
    function = {"name": "rm", "strict": True, "parameters": {"required": ["force"]}}
    request = {
        "messages": [{"role": "user", "content": "Go."}],
        "tools": [{"type": "function", "function": function}],
    }
    turn = unspool.prepare(request, "hermes", template="{{ messages }}{{ tools }}", constrain=False)
    with pytest.raises(TurnFailed, match="invalid_arguments"):
        ChatEncoder("m").response(turn.pipeline.parse(CALL))


def test_through_the_http_client(stream):
    def seen(stage, reason, **delta):
        if stream:
            chunks = chunks_of(through(sse(chunk(**delta), chunk(reason), DONE), stages=[stage]))
            return joined(chunks), joined(chunks, "finish_reason")
        [choice] = json.loads(through(whole(reason, **delta), stages=[stage]).content)["choices"]
        return choice["message"]["content"], choice["finish_reason"]

    assert seen(LOOP, "stop", content="!") == ("", "length")
    text, reason = seen(REFUSE, "tool_calls", tool_calls=[call("{}", index=0)])
    assert (text.endswith("was refused. Not there."), reason) == (True, "stop")


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda name, arguments, id: id, "call_7"),
        (lambda name, arguments, id, /: id, "call_7"),
        (lambda name, arguments, *, call_id: call_id, "call_7"),
        (lambda name, arguments, root="src": root, "src"),
        (partial(lambda name, arguments, root: root, root="src"), "src"),
        (lambda *call: str(len(call)), "2"),
    ],
)
def test_a_check_that_asks_for_the_id_gets_it(check, reason):
    stock = unspool.pipeline_for("hermes", new_id=lambda: "call_7")
    [refused] = (stock | partial(check_calls, check=check)).parse(CALL).aborted_calls
    assert refused.reason == reason
