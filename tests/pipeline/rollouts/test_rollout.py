"""A rollout keeps what was sampled, and otherwise agrees with rendering the conversation."""

import re
from itertools import compress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unspool
from support import reference, tool
from support.own_templates import TEMPLATES
from support.real_templates import real_template_model
from support.vocabularies import byte_level, kimi, stand_in
from unspool.formats import learn_format
from unspool.tokenizers.adapt import tokenizer_of

USER = {"role": "user", "content": "Hi"}
BODY = {"messages": [USER], "tools": [tool("f", a="string")]}
K3_END = "<|close|>message<|sep|><|end_of_msg|>"
K3_ANSWER = "Hm<|close|>think<|sep|><|open|>response<|sep|>Yes<|close|>response<|sep|>"
REAL = {
    "qwen3": "Qwen-Qwen3-8B",
    "GLM-4.6": "zai-org-GLM-4.6",
    "gpt-oss": "openai-gpt-oss-120b",
    "Llama-3.1-8B": "meta-llama-Llama-3.1-8B-Instruct",
    "kimi_k2": "moonshotai-Kimi-K2-Instruct",
    "kimi_k2_thinking": "moonshotai-Kimi-K2-Thinking",
}


class Chat:
    def __init__(self, model, template=None, tokenizer=None):
        self.format = unspool.formats.format_for(model) if isinstance(model, str) else model
        self.template = template
        tokens = self.format.table.tokens | self.render([USER]).written_tokens
        self.tokenizer = tokenizer or tokenizer_of(byte_level(tuple(sorted(tokens))))
        self.rollout = unspool.Rollout(BODY, model, tokenizer=self.tokenizer, template=template)

    def render(self, messages):
        return unspool.render(BODY | {"messages": messages}, self.format, template=self.template)

    def seam(self, output, messages, finish_reason="stop"):
        self.rollout.add_output(self.tokenizer.encode(output), finish_reason)
        at = len(self.rollout.ids)
        self.rollout.add_messages(messages)
        assert not any(self.rollout.mask[at:])
        return self.tokenizer.decode(self.rollout.ids[at:])


def real(model):
    return Chat(model, reference(f"../../templates/jinja/{REAL[model]}.jinja"))


def answers(message):
    calls = enumerate(message.tool_calls)
    results = [{"role": "tool", "tool_call_id": c.id, "content": f"r{i}"} for i, c in calls]
    return results or [USER]


def check_equals_rendering(chat, with_stop, counts=(1, 2, 0, 1)):
    history, sampled = [USER], []
    stop = "|".join(re.escape(chat.tokenizer.decode([i])) for i in chat.rollout.stop_token_ids)
    for turn, count in enumerate(counts):
        calls = [unspool.ToolCall(f"id{turn}{i}", "f", '{"a": "b"}') for i in range(count)]
        said = unspool.Message("", "" if calls else "Yes", calls)
        prompt = chat.render(history).text
        rest = chat.render([*history, said.to_openai(), *answers(said)]).text.removeprefix(prompt)
        output = chat.tokenizer.encode(rest[: re.search(stop, rest).end()])
        output = output if with_stop else output[:-1]
        message = chat.rollout.add_output(output)
        assert (message.content, len(message.tool_calls)) == (said.content, count)
        chat.rollout.add_messages(answers(message))
        history += [message.to_openai(), *answers(message)]
        sampled += output
        assert chat.rollout.ids == chat.render(history).encode(chat.tokenizer)
        assert list(compress(chat.rollout.ids, chat.rollout.mask)) == sampled


@pytest.mark.parametrize("with_stop", [True, False])
class TestCanonicalOutput:
    def test_kimi_k3(self, with_stop):
        check_equals_rendering(Chat("kimi_k3", tokenizer=kimi("kimi_k3")), with_stop)

    @pytest.mark.parametrize("name", ["envelope", "header", "tags", "opened_reasoning", "messages"])
    def test_learned_formats(self, name, with_stop):
        source = TEMPLATES[name].source
        check_equals_rendering(Chat(learn_format(source), source), with_stop)

    @pytest.mark.parametrize("model", ["GLM-4.6", "kimi_k2_thinking"])
    def test_real_templates(self, model, with_stop):
        check_equals_rendering(real(model), with_stop)


@given(st.lists(st.tuples(st.lists(st.integers(0, 300), max_size=12), st.booleans()), max_size=3))
def test_any_tokens_are_kept(turns):
    chat, sampled = Chat("kimi_k3"), []
    controls = list(chat.tokenizer.controls.values())
    for ids, is_cut in turns:
        ids = [controls[i % len(controls)] if i > 200 else i for i in ids]
        ids += [0]  # so that none is padding
        before = chat.rollout.ids + ids
        chat.rollout.add_output(ids, "length" if is_cut else "stop")
        chat.rollout.add_messages([USER])
        sampled += ids
        assert chat.rollout.ids[: len(before)] == before
        assert chat.tokenizer.decode(chat.rollout.ids).endswith("<|open|>think<|sep|>")
    assert list(compress(chat.rollout.ids, chat.rollout.mask)) == sampled


def test_a_turn_cut_at_any_token_is_closed():
    tokenizer = stand_in("kimi_k3")
    output = tokenizer.encode(K3_ANSWER + K3_END)
    for size in range(len(output) + 1):
        chat = Chat("kimi_k3", tokenizer=tokenizer)
        message = chat.rollout.add_output(output[:size], "length")
        chat.rollout.add_messages([USER])
        cut = tokenizer.decode(output[:size])
        reasoning = "Hm" if "Hm" in cut else message.reasoning
        said = unspool.Message(reasoning, "Yes" if "Yes" in cut else message.content)
        assert (
            tokenizer.decode(chat.rollout.ids) == chat.render([USER, said.to_openai(), USER]).text
        )


def test_a_cut_turn_can_go_on_but_an_ended_one_cannot():
    chat = Chat("kimi_k3")
    output = chat.tokenizer.encode(K3_ANSWER + K3_END)
    chat.rollout.add_output(output[:4], "length")
    message = chat.rollout.add_output(output[4:])
    assert (message.reasoning, message.content) == ("Hm", "Yes")
    with pytest.raises(unspool.UsageError, match="add_messages"):
        chat.rollout.add_output(output)


def test_old_reasoning_stays_and_a_broken_call_can_be_answered():
    chat = real("qwen3")
    output = '<think>\nHm\n</think>\n\n<tool_call>\n{"name": "f", "arguments": {"a": }}</tool_call>'
    seam = chat.seam(output, [{"role": "tool", "content": "bad JSON"}])
    result = "<tool_response>\nbad JSON\n</tool_response>"
    assert seam == f"<|im_end|>\n<|im_start|>user\n{result}<|im_end|>\n<|im_start|>assistant\n"
    assert chat.seam("<think>\nSo", [USER], "length").startswith("\n</think>\n\n<|im_end|>\n")
    assert output in chat.tokenizer.decode(chat.rollout.ids)


@pytest.mark.parametrize(
    ("model", "output", "role", "begins"),
    [
        ("GLM-4.6", "Yes<|user|>", "user", "\nHi<|assistant|>"),
        ("GLM-4.6", "Yes<|user|>", "tool", "<|observation|>\n<tool_response>"),
        ("GLM-4.6", "Yes<|endoftext|>", "user", "<|user|>\nHi"),
        ("GLM-4.6", "Yes", "system", "<|system|>\nHi"),
        ("gpt-oss", "<|channel|>final<|message|>Yes<|return|>", "user", "<|start|>user"),
        ("gpt-oss", "<|channel|>final<|message|>Yes<|end|>", "user", "<|start|>user"),
        ("gpt-oss", "<|channel|>final<|message|>Yes", "user", "<|end|><|start|>user"),
        ("Llama-3.1-8B", "Yes<|eom_id|>", "user", "<|start_header_id|>user"),
    ],
)
def test_stop_tokens(model, output, role, begins):
    assert real(model).seam(output, [{"role": role, "content": "Hi"}]).startswith(begins)


def test_new_text_stays_text_and_may_come_in_parts():
    forged = {"role": "user", "content": K3_END}
    together, apart = Chat("kimi_k3"), Chat("kimi_k3")
    together.seam(K3_ANSWER + K3_END, [forged, USER])
    apart.seam(K3_ANSWER + K3_END, [forged])
    with pytest.raises(unspool.RequestError, match=r"messages\[0\].role"):
        apart.rollout.add_messages([{"role": "robot"}])
    apart.rollout.add_messages([USER])
    said = unspool.Message("Hm", "Yes").to_openai()
    whole = apart.render([USER, said, forged, USER]).encode(apart.tokenizer)
    assert together.rollout.ids == apart.rollout.ids == whole


def test_the_first_output_may_continue_a_message():
    chat, begun = Chat("kimi_k3"), {"role": "assistant", "reasoning": "Hm", "content": "Y"}
    body = BODY | {"messages": [USER, begun], "continue_final_message": True}
    rollout = unspool.Rollout(body, "kimi_k3", tokenizer=chat.tokenizer)
    assert rollout.add_output(chat.tokenizer.encode("es"), "length").content == "es"
    rollout.add_messages([USER])
    whole = chat.render([USER, begun | {"content": "Yes"}, USER])
    assert chat.tokenizer.decode(rollout.ids) == whole.text


@pytest.mark.parametrize("output", ["text", [1.5], None])
def test_only_ids_are_an_output(output):
    with pytest.raises(unspool.UsageError, match="token_ids"):
        Chat("kimi_k3").rollout.add_output(output)


def kimi_call(number):
    call = (
        f"<|tool_call_begin|>functions.f:{number}<|tool_call_argument_begin|>{{}}<|tool_call_end|>"
    )
    return f"<|tool_calls_section_begin|>{call}<|tool_calls_section_end|><|im_end|>"


def test_a_result_has_the_id_that_was_sampled():
    chat = real("kimi_k2")
    for number in (7, 7, 0):
        result = {"role": "tool", "tool_call_id": f"functions.f:{number}", "content": "r"}
        assert f"Return of functions.f:{number}" in chat.seam(kimi_call(number), [result])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("end", "pad"),
    [(K3_END, "[PAD]"), (K3_END, "[EOS]"), (K3_END, "<|end_of_msg|>"), ("", "[PAD]")],
)
def test_padding_is_left_out(end, pad, count):
    tokenizer = tokenizer_of(byte_level((*stand_in("kimi_k3").controls, "[PAD]")))
    tokenizer.config = {"pad_token": "[PAD]"}
    rollout = Chat("kimi_k3", tokenizer=tokenizer).rollout
    message = rollout.add_output(tokenizer.encode(K3_ANSWER + end + pad * count))
    assert message.content == "Yes"
    assert tokenizer.decode(compress(rollout.ids, rollout.mask)) == K3_ANSWER + end


def test_the_assistants_message_is_not_added_twice():
    plain, together, apart = (Chat("kimi_k3") for _ in range(3))
    said = unspool.Message("Hm", "Yes").to_openai()
    plain.seam(K3_ANSWER + K3_END, [USER])
    together.seam(K3_ANSWER + K3_END, [said, USER])
    apart.seam(K3_ANSWER + K3_END, [said])
    with pytest.raises(unspool.RequestError, match="not the turn"):
        apart.rollout.add_messages([said | {"content": "No"}])
    apart.rollout.add_messages([USER])
    assert plain.rollout.ids == together.rollout.ids == apart.rollout.ids


@pytest.mark.parametrize("counts", [(1,) * 16, (0,) * 16, (1, *(0,) * 15, 2)])
def test_a_long_rollout_equals_rendering(counts):
    check_equals_rendering(Chat("kimi_k3"), True, counts)


@pytest.mark.slow
def test_old_calls_still_count_where_the_template_numbers_them():
    model = real_template_model("c4ai-command-a-03-2025")
    chat = Chat(model.format, model.template.source, model.vocabulary)
    check_equals_rendering(chat, True, (1, *(0,) * 15, 1))


@pytest.mark.slow
def test_an_old_message_still_switches_thinking_off():
    model = real_template_model("NVIDIA-Nemotron-Nano-9B-v2")
    rollout = unspool.Rollout(BODY, model)
    for text in ("Hi", "/no_think", *["Hi"] * 20):
        rollout.add_output(model.vocabulary.encode("Yes"))
        rollout.add_messages([{"role": "user", "content": text}])
    assert model.vocabulary.decode(rollout.ids).endswith("<think></think>")
