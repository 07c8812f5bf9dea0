"""`record=` saves what `replay` needs to give what the client got."""

import json

import pytest

import unspool
from support.providers import ASKED, DONE, LEAK, async_sdk, call, chunk, sdk, spelled, sse, whole
from unspool.cli import main


def parts(message):
    calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or ()]
    return getattr(message, "reasoning", ""), message.content or "", calls


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    ("text", "calls", "asked", "model"),
    [
        (LEAK, [], {}, None),
        (LEAK, [], {"model": "openrouter/auto"}, None),
        (LEAK, [], {"tools": []}, None),
        ("Hm.</think>Hi\n", [call("{}", "undeclared", index=0)], {}, None),
        ("[TOOL_CALLS]weather[ARGS]{}", [], {"model": "mine"}, "mistral"),
        (
            "<thinking>Hm</thinking>",
            [],
            {"messages": [{"role": "user", "content": "<thinking>"}]},
            None,
        ),
    ],
)
async def test_a_replay_gives_what_the_client_got(tmp_path, is_whole, text, calls, asked, model):
    if is_whole:
        client = async_sdk(
            whole(content=text, tool_calls=calls), model=model, record=tmp_path / "r"
        )
        completion = await client.chat.completions.create(**ASKED | asked)
    else:
        body = sse(chunk(role="assistant"), *spelled(text), chunk("stop", tool_calls=calls), DONE)
        client = sdk(body, model=model, record=tmp_path / "r")
        with client.chat.completions.stream(**ASKED | asked) as stream:
            completion = stream.until_done().current_completion_snapshot
    (file,) = (tmp_path / "r").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    assert b"sk-key" not in file.read_bytes()
    again = await unspool.collect(unspool.replay(file))
    calls = [(c.id, c.name, c.arguments) for c in again.tool_calls]
    assert (again.reasoning, again.content, calls) == parts(completion.choices[0].message)


def test_the_command_reads_it(tmp_path, capsys):
    sdk(whole(content=LEAK), record=tmp_path).chat.completions.create(**ASKED)
    (file,) = tmp_path.iterdir()
    assert json.dumps(LEAK, ensure_ascii=False) in file.read_text("utf-8")
    assert not main(["replay", str(file)])
    assert "weather" in (shown := capsys.readouterr().out)
    assert "<tool_call>" not in shown


def test_a_file_that_cannot_be_written_costs_no_answer(tmp_path):
    client = sdk(whole(content="Hi"), record=tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert client.chat.completions.create(**ASKED).choices[0].message.content == "Hi"
