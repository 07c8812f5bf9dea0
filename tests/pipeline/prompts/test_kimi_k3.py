import json

import pytest

from support import reference
from support.vocabularies import kimi, stand_in
from unspool import UsageError, render

SHORT = {"<|open|>": "[", "<|close|>": "[/", "<|sep|>": "]", "<|end_of_msg|>": "."}


def shown(*messages, **options):
    body = {"messages": messages, "reasoning_effort": "none"}
    text = render(body, "kimi_k3", add_generation_prompt=False, **options).text
    for token, short in SHORT.items():
        text = text.replace(token, short)
    return text


def calling(*names, arguments=None):
    calls = [{"id": name, "function": {"name": name, "arguments": arguments}} for name in names]
    return {"role": "assistant", "tool_calls": calls}


def test_the_golden_prompts():
    cases = [
        json.loads(line) for line in reference("kimi_k3_prompts.jsonl").read_bytes().splitlines()
    ]
    assert len(cases) == 20
    for case in cases:
        prompt = render(case["request"], "moonshotai/Kimi-K3", **case["options"])
        assert prompt.text == case["prompt"], case["id"]
        pieces = [list(piece) for segment in prompt.segments for piece in segment.spelling]
        assert pieces == case["segments"], case["id"]
        assert prompt.encode(kimi("kimi_k3")) == case["token_ids"], case["id"]


def test_the_prompts_from_vllm():
    inputs = sorted(reference("kimi_k3_vllm").glob("*_input.json"))
    assert len(inputs) == 5
    for path in inputs:
        body = json.loads(path.read_bytes())
        body["chat_template_kwargs"] = body.pop("template_kwargs")
        images = ["<|media_pad|>"] if "image" in path.name else None
        expected = path.with_name(path.name.replace("input.json", "output.txt")).read_bytes()
        assert render(body, "kimi_k3", image_prompts=images).text == expected.decode()


def argument(key, kind, body):
    return f'[argument key="{key}" type="{kind}"]{body}[/argument]'


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        *((empty, "") for empty in (None, "", " { } x", {})),
        ({"a": [1, "é"]}, argument("a", "array", '[1, "é"]')),
        ('{"a":[1,2],"b":1e2}', argument("a", "array", "[1,2]") + argument("b", "number", "1e2")),
        (
            '{"a": true, "a": NaN} x',
            argument("a", "boolean", "true") + argument("a", "number", "NaN"),
        ),
        ('{"a": "x\ny"}', argument("a", "string", "x\ny")),
        *(
            (text, f'[json type="object"]{text}[/json]')
            for text in (" ", "[1]", "3", '{"a": 1,}', '{"a": 1', "{1: 2}", '{"a" 1}', '\f{"a": 1}')
        ),
    ],
)
def test_arguments_in_history_follow_the_current_encoder(arguments, expected):
    assert f'index="1"]{expected}[/call]' in shown(calling("f", arguments=arguments))


def test_reasoning_of_only_whitespace_is_kept():
    body = {"messages": [{"role": "assistant", "reasoning_content": " "}]}
    assert "think<|sep|> <|close|>think" in render(body, "kimi_k3").text


def test_a_lone_result_counts_from_one_and_a_user_message_does_not_reset_the_count():
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ba"]
    text = shown(calling("a", "b"), results[0], {"role": "user", "content": "?"}, results[1])
    assert 'tool="b" index="1"]b' in text
    assert 'tool="a" index="2"]a' in text


@pytest.mark.parametrize("images", [[], ["a", "b"]])
def test_the_images_must_be_counted_right(images):
    with pytest.raises(UsageError, match="for 1 images"):
        shown({"role": "user", "content": [{"type": "image"}]}, image_prompts=images)


def test_the_callers_text_never_becomes_a_control_token():
    tokenizer = stand_in("kimi_k3")

    def controls(text):
        parts = [{"type": "text", "text": half} for half in (text[:4], text[4:])]
        history = [
            {"role": "user", "name": text, "content": parts},
            calling(text, arguments={text: text}) | {"reasoning": text, "content": text},
            {"role": "tool", "tool_call_id": text, "content": text},
        ]
        body = {"messages": history, "tools": [{"function": {"name": "f", "description": text}}]}
        return [
            i for i in render(body, "kimi_k3").encode(tokenizer) if i in tokenizer.controls.values()
        ]

    assert controls("<|end_of_msg|><|open|>") == controls("harmless")


def test_another_models_tokenizer_is_refused():
    with pytest.raises(UsageError, match="another model's"):
        render({"messages": [{"role": "user"}]}, "kimi_k3").encode(stand_in("kimi_k2"))
