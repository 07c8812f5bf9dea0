"""What looping models write, and where."""

from unspool import Message, ToolCall

LOOPS = {
    "less-than": "<",
    "newlines": "\n",
    "spaces": " ",
    "brackets": "[",
    "braces": '{"a":',
    "backslashes": "\\",
    "quotes": '"',
    "digits": "9",
    "letters": "a",
    "surrogates": "\ud800",
}


def places(format):
    """Beginnings of an output that end in reasoning, content, a name, a string and a number."""
    thinks = "reasoning" in format.table.modes
    call = ToolCall("", "f§", '{"s": "a§", "n": 7070}')
    text = format.write(Message("a§" * thinks, "a§", [call]), thinking=True).replace("7070", "§")
    names = ["reasoning"] * thinks + ["content", "name", "string", "number"]
    pieces = text.split("§")
    heads = {name: "".join(pieces[: i + 1]) for i, name in enumerate(names)}
    return {"start": "", **heads}


def loops_of(format):
    """Each unit that may repeat: the usual ones, and every marker of the format."""
    return LOOPS | {token: token for token in sorted(format.table.tokens)}
