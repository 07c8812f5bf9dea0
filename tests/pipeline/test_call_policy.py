"""Which calls are delivered, given the request and the way in which the turn ended."""

import json

import anyio
import pytest

import unspool
from support import tool
from support.promises import check_any_output
from support.strategies import FORMATS
from support.streams import calls_of, gather
from unspool import CallEnd, CallStart, Finish, Message, Stop, TokenDelta, ToolCall
from unspool.wire import ChatEncoder

READ, SHELL = tool("read", path="string"), tool("shell", command="string")
ONLY_READ = {"type": "function", "function": {"name": "read"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [ONLY_READ]}}
REQUESTS = [
    {"tools": [READ]},
    {"tools": [READ, SHELL], "tool_choice": ONLY_READ},
    {"tools": [READ, SHELL], "tool_choice": ALLOWED},
    {"tool_choice": ONLY_READ},
]
A_READ, A_SHELL = ToolCall("", "read", '{"path": "a"}'), ToolCall("", "shell", '{"command": "x"}')
every_format = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def hermes(*calls):
    bodies = (json.dumps({"name": c.name, "arguments": json.loads(c.arguments)}) for c in calls)
    return "".join(f"<tool_call>\n{body}\n</tool_call>" for body in bodies)


def streamed(pipeline, deltas):
    return anyio.run(unspool.collect, pipeline(deltas))


def pushed(pipeline, deltas):
    with pipeline.parser() as parser:
        return gather([*map(parser.feed, deltas), parser.finish()])


def cleaned(message, model="hermes", choice=(), **options):
    chunk = {"choices": [{"delta": message, "finish_reason": "stop", **dict(choice)}]}
    return anyio.run(unspool.collect, unspool.clean_chat([chunk], model, **options))


@every_format
def test_only_allowed_tools_are_called(format):
    text = format.write(Message(tool_calls=[A_SHELL, A_READ]), thinking=True)
    for request in REQUESTS:
        message = check_any_output(format, list(text), thinking=True, **request)
        assert calls_of(message) == [("read", {"path": "a"})]
        [aborted] = message.aborted_calls
        assert (aborted.index, aborted.name, aborted.code) == (None, "shell", "unknown_tool")
    message = check_any_output(format, list(text), thinking=True, tools=[])
    assert (message.tool_calls, message.finish_reason) == ([], "stop")
    assert len(check_any_output(format, [text], thinking=True).tool_calls) == 2


def test_an_excluded_call_does_not_use_up_the_one_that_is_allowed():
    request = {"messages": [{"role": "user", "content": "Hi"}], "parallel_tool_calls": False}
    template = "{{ messages[0].content }}"
    output = hermes(A_SHELL, A_READ, A_READ)
    turn = unspool.prepare(request | {"tools": [READ]}, "hermes", template=template)
    message = turn.pipeline.parse(output)
    assert calls_of(message) == [("read", {"path": "a"})]
    assert [call.code for call in message.aborted_calls] == ["unknown_tool", "limit_exceeded"]
    turn = unspool.prepare({"messages": request["messages"]}, "hermes", template=template)
    assert turn.pipeline.parse(output).tool_calls == []


@pytest.mark.parametrize("options", REQUESTS)
def test_clean_chat_holds_the_providers_calls_and_leaked_ones_to_the_request(options):
    given = [
        {"index": i, "id": f"c{i}", "function": {"name": c.name, "arguments": c.arguments}}
        for i, c in enumerate([A_SHELL, A_READ])
    ]
    for delta in ({"tool_calls": given}, {"content": hermes(A_SHELL, A_READ)}):
        message = cleaned(delta, **options)
        assert calls_of(message) == [("read", {"path": "a"})]
        assert [(call.index, call.name) for call in message.aborted_calls] == [(None, "shell")]
        for nothing in ({"tools": []}, {"tool_choice": "none"}):
            message = cleaned(delta, **nothing)
            assert (message.tool_calls, message.finish_reason) == ([], "stop")


def test_a_forbidden_call_does_not_cost_a_client_the_answer():
    message = unspool.pipeline_for("hermes", tool_choice="none").parse("Hi." + hermes(A_SHELL))
    [choice] = ChatEncoder("m").response(message)["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hi.", "stop")


def test_a_declared_tool_need_not_be_a_function():
    tools = [{"type": "builtin_function", "function": {"name": "$web_search"}}]
    call = {"id": "c", "function": {"name": "$web_search", "arguments": "{}"}}
    assert calls_of(cleaned({"tool_calls": [call]}, tools=tools)) == [("$web_search", {})]


UNCLOSED = [
    ("hermes", '<tool_call>{"name": "read", "arguments": {"path": "a"}}\n', "</tool_call>"),
    ("qwen3_coder", "<tool_call><function=read><parameter=path>a</parameter>\n", "</function>"),
    ("glm", "<tool_call>read<arg_key>path</arg_key><arg_value>a</arg_value>", "</tool_call>"),
    ("llama4", '[read(path="a")', "]"),
]


@pytest.mark.parametrize("run", [streamed, pushed])
@pytest.mark.parametrize(("model", "head", "closer"), UNCLOSED)
def test_only_the_model_ends_a_call(run, model, head, closer):
    pipeline = unspool.pipeline_for(model, tools=[READ], thinking=False)

    def outcome(*deltas):
        message = run(pipeline, deltas)
        aborted = [call.code for call in message.aborted_calls]
        return len(message.tool_calls), aborted, message.finish_reason, message.stop

    delivered = 1, [], "tool_calls", None
    assert outcome(head) == (0, ["cut_call"], "stop", None)
    assert outcome(head, TokenDelta("", (), "stop", "END")) == (0, ["cut_call"], "stop", "END")
    assert outcome(head, TokenDelta("", (), "stop")) == delivered
    assert outcome(head, TokenDelta("", (), "stop", closer)) == delivered
    assert outcome(head, TokenDelta(closer, (), "stop", closer)) == delivered
    assert outcome(head, closer) == delivered
    assert run(pipeline, ["Hel", "lo."]) == Message(content="Hello.", finish_reason="stop")


@pytest.mark.parametrize(
    ("model", "head"),
    [
        ("hermes", '<tool_call>{"name": "read", "arguments": {"path": "a'),
        ("qwen3_coder", "<tool_call><function=read><parameter=path>a"),
    ],
)
def test_a_closing_marker_that_stops_a_value_completes_nothing(model, head):
    message = pushed(unspool.pipeline_for(model), [TokenDelta(head, (), "stop", "</tool_call>")])
    assert (message.tool_calls, message.stop) == ([], "</tool_call>")


def test_clean_chat_takes_a_closing_marker_for_a_stop_string():
    message = cleaned({"content": UNCLOSED[0][1]}, choice={"stop_reason": "</tool_call>"})
    assert (len(message.tool_calls), message.finish_reason) == (1, "tool_calls")


def test_a_stop_before_the_drainer_completes_no_call():
    async def stop_at_once(frames):
        async for frame in frames:
            yield [*frame, Stop()]

    stock = unspool.pipeline_for("hermes")
    for later in (unspool.stages.scan, unspool.stages.drain_calls):
        message = pushed(stock.insert(stop_at_once, before=later), [UNCLOSED[0][1], "more"])
        assert (message.tool_calls, message.finish_reason, message.stop) == ([], "stop", None)


def test_the_finish_reason_follows_the_calls_that_a_stage_lets_through():
    def drop_first(event):
        return None if getattr(event, "index", None) == 0 else event

    def add_one(event):
        made = [CallStart(0, "read", "c"), CallEnd(0, "read", "{}", "c")]
        return [*made, event] if type(event) is Finish else event

    stock = unspool.pipeline_for("hermes")
    dropping = stock | unspool.map_events(drop_first)
    assert dropping.parse(hermes(A_SHELL)).finish_reason == "stop"
    assert dropping.parse(hermes(A_SHELL, A_READ)).finish_reason == "tool_calls"
    assert dropping.parse(hermes(A_SHELL), "length").finish_reason == "length"
    assert (stock | unspool.map_events(add_one)).parse("Hi").finish_reason == "tool_calls"
