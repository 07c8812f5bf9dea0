"""Images in the prompts of chat templates, which are tried to see whether they show any."""

import pytest

from support import reference
from support.pictures import asking, image, screenshots
from unspool import RequestError, render
from unspool.prompts.prompt import BREAK, Prompt, Segment, defused


def template(for_image, kind="image", lists="true"):
    """It writes `for_image` for a part of that kind, in messages for which `lists` holds."""
    return (
        "{% for m in messages %}<{{ m.role }}>{{ m.tool_calls | default('') }}"
        "{% if m.content is string or not (" + lists + ") %}{{ m.content }}{% else %}"
        "{% for p in m.content %}{% if p.type == '" + kind + "' %}" + for_image + "{% else %}"
        "{{ p.text }}{% endif %}{% endfor %}{% endif %}{% endfor %}"
    )


@pytest.mark.parametrize("kind", ["image", "image_url"])
def test_a_template_is_given_the_part_that_it_knows(kind):
    body = asking("<img>", image("a"), "and", image("b"))
    prompt = render(body, "hermes", template=template("<img>", kind))
    assert prompt.text == "<user><img><img>and<img>"
    assert [(i.part.url, i.placeholder) for i in prompt.images] == [("a", "<img>"), ("b", "<img>")]
    assert prompt.quoted(["<img>"]) == ["<img>"]


@pytest.mark.parametrize("written", ["", "{{ p }}", "{{ p | tojson }}"])
def test_a_template_that_drops_or_dumps_an_image_shows_none(written):
    with pytest.raises(RequestError, match="takes only: text"):
        render(asking(image("a")), "hermes", template=template(written))


def test_images_follow_the_results_that_cannot_hold_them():
    source = template("<img>", lists="m.role == 'user'")
    prompt = render(screenshots("a"), "hermes", template=source)
    assert prompt.text.endswith(
        "<tool>Seen:\n[Image 1 follows the results.]<user>Image 1 of the results:<img>"
    )
    assert [i.part.field for i in prompt.images] == ["messages[2].content[1]"]


def test_an_image_that_the_template_loses_is_an_error():
    source = template("{% if m.role != 'system' %}<img>{% endif %}")
    body = {"messages": [{"role": "system", "content": [image("a")]}, *asking("Hi")["messages"]]}
    with pytest.raises(RequestError, match="0 placeholders for 1 images"):
        render(body, "hermes", template=source)


@pytest.mark.parametrize(
    ("name", "placeholder"),
    [
        ("Qwen-Qwen3.5-4B", "<|vision_start|><|image_pad|><|vision_end|>"),
        ("google-gemma-4-31B-it", "<|image|>"),
        ("MiniMaxAI-MiniMax-M3", "]<]image[>["),
        ("CohereLabs-North-Mini-Code-1.0", "<|IMG_PATCH|>"),
        ("thinkingmachines-Inkling", "<|content_image|><|image|>"),
    ],
)
def test_real_templates(name, placeholder):
    source = reference(f"../../templates/jinja/{name}.jinja")
    images = render(screenshots("a", "b"), "hermes", template=source).images
    assert [(i.part.url, i.placeholder) for i in images] == [(url, placeholder) for url in "ab"]


@pytest.mark.parametrize(
    "pieces",
    [
        [("<a<a<a", False)],
        [("<", False), ("a<", False), ("a", False)],
        [("<a<", True), ("a", False)],
        [("<", False), ("a<a", True)],
    ],
)
def test_defusing_leaves_no_token_that_the_caller_had_a_part_in(pieces):
    prompt = Prompt([Segment(*piece) for piece in pieces])
    safe = defused(prompt, ["<a<a"])
    assert "<a<a" not in safe.text
    assert safe.text.replace(BREAK, "") == prompt.text
