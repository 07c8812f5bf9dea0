"""Prompts that hold images and token ids beside their text."""

import pickle

import pytest

from support.vocabularies import encode, kimi, stand_in
from unspool import Prompt, render
from unspool.prompts.prompt import ImageSegment, Segment, TokenSegment

END, PAD, PLACEHOLDER = "<|end_of_msg|>", "<|media_pad|>", "<|kimi_image_placeholder|>"


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def asking(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize("by_segment", [True, False])
def test_sampled_ids_are_kept_though_their_text_would_give_others(by_segment):
    tokenizer = stand_in("kimi_k3")
    sampled = encode(tokenizer, [*"weather 東", END])
    assert sampled != tokenizer.encode(f"weather 東{END}")
    segments = [TokenSegment.from_ids(sampled, tokenizer), Segment("is fine", False)]
    prompt = Prompt(segments, by_segment)
    assert prompt.text == f"weather 東{END}is fine"
    assert prompt.encode(tokenizer) == sampled + tokenizer.encode("is fine")


def test_among_sampled_ids_only_a_control_token_is_the_prompts_own():
    tokenizer = stand_in("kimi_k3")
    sampled = encode(tokenizer, [{"ordinary": END}, END, "a"])
    prompt = Prompt([TokenSegment.from_ids(sampled, tokenizer)], by_segment=False)
    assert prompt.quoted([END]) == [END]
    assert prompt.split([END]) == [(END, False), (END, True), ("a", False)]
    assert prompt.own_text.count(END) == 1
    assert prompt.encode(tokenizer) == sampled


def test_runs_of_text_are_tokenized_whole_and_a_placeholder_alone():
    tokenizer = stand_in("kimi_k3")
    before = [Segment("The wea", True), Segment("ther in Pa", False)]
    after = [Segment(END, False), Segment(END, True)]
    prompt = Prompt([*before, ImageSegment(None, "ris"), *after], by_segment=False)
    expected = encode(tokenizer, ["The weather in Pa", "ris", {"ordinary": END}, END])
    assert prompt.encode(tokenizer) == expected


def test_images_come_in_the_order_of_the_prompt():
    calls = [{"id": id, "function": {"name": "look"}} for id in "ab"]
    results = [{"role": "tool", "tool_call_id": id, "content": [image(id)]} for id in "ba"]
    body = {"messages": [{"role": "assistant", "tool_calls": calls}, *results]}
    prompt = render(body, "kimi_k3", image_prompts=["<1>", "<2>"])
    assert [(i.part.url, i.part.field, i.placeholder) for i in prompt.images] == [
        ("a", "messages[2].content[0]", "<1>"),
        ("b", "messages[1].content[0]", "<2>"),
    ]
    assert prompt.text.index("<1>") < prompt.text.index("<2>")
    assert pickle.loads(pickle.dumps(prompt)) == prompt


def test_a_typed_placeholder_is_an_image_only_where_image_prompts_are_given():
    body = asking(PLACEHOLDER, image("a"))
    prompt = render(body, "kimi_k3")
    assert [i.part.url for i in prompt.images] == ["a"]
    assert prompt.quoted([PLACEHOLDER]) == [PLACEHOLDER]
    typed, given = render(body, "kimi_k3", image_prompts=[PAD] * 2).images
    assert (typed.part, given.part.url) == (None, "a")


@pytest.mark.parametrize(
    ("prompts", "ids"), [(None, [27, 91, 74, 30223, 11947, 114136, 91, 29]), ([PAD], [163605])]
)
def test_the_ids_that_vllm_and_sglang_look_for(prompts, ids):
    prompt = render(asking("a <", image("a"), "> b"), "kimi_k3", image_prompts=prompts)
    assert f" {str(ids)[1:-1]}," in str(prompt.encode(kimi("kimi_k3")))
