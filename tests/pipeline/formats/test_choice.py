"""Which format a model gets, wherever it is named."""

import json

import pytest

import unspool
from support import tool
from support.streams import calls_of
from unspool.cli import main
from unspool.formats import Format, format_for, learn_format

TEMPLATE = (
    "{% if tools %}<|turn|>system\n{{ tools | tojson }}<|done|>{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<|act|>"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "<|/act|>{% endfor %}<|done|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
OUTPUT = 'So.<|act|>{"name": "f", "arguments": {"n": 1}}<|/act|><|done|>'
CALLS = [("f", {"n": 1})]
BODY = {"messages": [{"role": "user", "content": "?"}], "tools": [tool("f", n="integer")]}


def saved(folder, template=TEMPLATE):
    folder.mkdir(exist_ok=True)
    (folder / "chat_template.jinja").write_text(template)
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|done|>"}')
    return folder


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """A hub with one model. It notes what is asked of it."""
    from huggingface_hub import errors

    asked, folder = [], saved(tmp_path / "hub")

    def download(repository, name, revision=None):
        asked.append(repository)
        if repository != "acme/new-7b" or not (folder / name).exists():
            raise errors.EntryNotFoundError("absent")
        return folder / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked


def read(model, **options):
    message = unspool.pipeline_for(model, **options).parse(OUTPUT)
    return message.content, calls_of(message)


def test_a_folder_a_template_and_a_hub_id_are_learned(tmp_path):
    folder = saved(tmp_path / "step-200")
    assert read(folder) == read(str(folder)) == read("acme/new-7b") == ("So.", CALLS)
    assert read("anything", template=TEMPLATE) == ("So.", CALLS)
    assert format_for(folder) == learn_format(folder) == learn_format("acme/new-7b")
    turn = unspool.prepare(BODY | {"tool_choice": "required"}, str(folder))
    assert "<|act|>" in json.dumps(turn.grammar)
    assert calls_of(turn.pipeline.parse(OUTPUT)) == CALLS


def test_the_template_beats_the_id_and_a_name_beats_both(tmp_path):
    assert read(saved(tmp_path / "Qwen3-8B")) == ("So.", CALLS)
    assert read("hermes", template=TEMPLATE) == (OUTPUT, [])


def test_a_known_id_causes_no_download(hub, tmp_path):
    unspool.pipeline_for("Qwen/Qwen3-8B")
    folder = tmp_path / "Qwen3-8B"
    folder.mkdir()
    (folder / "tokenizer_config.json").write_text("{}")
    assert format_for(folder).name == "hermes"
    assert not hub


def test_a_folder_may_lack_a_template_only_if_it_is_the_models(tmp_path):
    folder = tmp_path / "Qwen3-8B"
    folder.mkdir()
    (folder / "tokenizer_config.json").write_text("{}")
    assert format_for(folder).name == "hermes"
    with pytest.raises(unspool.UsageError):
        unspool.pipeline_for(folder, template=str(folder))


def test_a_changed_template_is_learned_again(tmp_path):
    before = format_for(saved(tmp_path / "run"))
    after = format_for(saved(tmp_path / "run", TEMPLATE.replace("act|", "deed|")))
    assert "<|act|>" in before.table.tokens - after.table.tokens


def test_a_model_with_no_template_is_refused():
    with pytest.raises(unspool.UsageError, match=r"no format is known.*template was not found"):
        unspool.pipeline_for("acme/absent")


def test_the_commands(tmp_path, capsys):
    folder, output = str(saved(tmp_path / "step-200")), tmp_path / "output.txt"
    output.write_text(OUTPUT)
    assert main(["formats", "--model", folder]) == 0
    assert '<|act|>{"name": "get_weather"' in capsys.readouterr().out
    assert main(["formats", "--model", folder, "--json"]) == 0
    assert Format.from_json(capsys.readouterr().out) == format_for(folder)
    for source in (["--model", folder], ["--template", f"{folder}/chat_template.jinja"]):
        assert main(["replay", str(output), "--to", "message", *source]) == 0
        assert json.loads(capsys.readouterr().out)["tool_calls"][0]["function"]["name"] == "f"
        assert main(["check", str(output), "--json", *source]) == 0
        assert json.loads(capsys.readouterr().out)["calls"]["complete"] == 1


def test_a_name_in_a_file_is_not_looked_up_on_the_hub(hub, tmp_path):
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps({"model": "acme/other", "text": "Hi"}) + "\n")
    assert main(["check", str(rows), "--model", "hermes"]) == 0
    assert not hub
