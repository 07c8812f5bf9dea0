"""Text for the speed benchmark, from the standard library, so that none is parsed twice."""

import ast
import random
import sysconfig
import warnings
from pathlib import Path
from pydoc_data.topics import topics

SHAPES = ("chat", "agent", "long_argument", "numbers")


def _docstrings(files):
    kinds = ast.Module, ast.ClassDef, ast.FunctionDef
    for file in files:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
        members = (member for node in tree.body for member in getattr(node, "body", ()))
        for node in (tree, *tree.body, *members):
            yield (isinstance(node, kinds) and ast.get_docstring(node)) or ""
    yield from topics.values()


def _paragraphs(files):
    seen = set()
    for text in _docstrings(files):
        for wrapped in text.split("\n\n"):
            paragraph = " ".join(wrapped.split())  # models do not wrap lines
            if paragraph not in seen:
                seen.add(paragraph)
                yield paragraph + "\n\n"


def _lines_of_code(files):
    """Without the docstrings, which are the prose."""
    for file in files:
        parts = file.read_text(errors="replace").split('"""')[::2]
        code = "".join(part.rstrip(" ").removeprefix("\n") for part in parts)
        yield from code.splitlines(keepends=True)


def _take(parts, chars):
    text = ""
    while len(text) < chars:
        if (part := next(parts, None)) is None:
            raise SystemExit("the standard library has no more unseen text: ask for fewer rounds")
        text += part
    return text[: chars * 5 // 4].strip()


class Corpus:
    """Hands out each piece of the standard library's prose and code at most once."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        root = Path(sysconfig.get_path("stdlib"))
        skipped = {"site-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}
        files = [file for file in sorted(root.rglob("*.py")) if skipped.isdisjoint(file.parts)]
        self.rng.shuffle(files)
        self._paragraphs, self._lines = _paragraphs(files), _lines_of_code(files)

    def output(self, shape):
        """The reasoning, content and calls of one output."""
        rng, prose = self.rng, self._prose
        if shape == "chat":
            return prose(4000), prose(4000), []
        if shape == "long_argument":
            code = _take(self._lines, 14_000) + "\n"
            arguments = {"path": f"m{rng.randrange(999)}.py", "content": code}
            return prose(80), "", [("write_file", arguments)]
        if shape == "numbers":
            rows = [
                {"id": rng.randrange(10**5), "y": round(rng.gauss(0, 99), 3)} for _ in range(80)
            ]
            return prose(80), "", [("plot", {"title": prose(20), "rows": rows})]
        calls = self._agent_calls()
        return prose(1200), "", calls

    def _agent_calls(self):
        rng, word = self.rng, self._word
        filters = {"lang": word(), "year": rng.randint(1990, 2030)}
        latitude, paths = round(rng.uniform(-90, 90), 2), [f"tests/{word()}.py" for _ in range(2)]
        search = {"query": self._prose(20), "limit": rng.randint(1, 99), "filters": filters}
        weather = {"city": word(), "latitude": latitude, "hourly": rng.random() < 0.5}
        tests = {"paths": paths, "timeout": rng.randint(1, 999), "seed": str(rng.randrange(99))}
        calls = [("search", search), ("get_weather", weather), ("run_tests", tests)]
        rng.shuffle(calls)
        return calls

    def _prose(self, chars):
        return _take(self._paragraphs, chars)

    def _word(self):
        return "".join(filter(str.isalpha, self._prose(8))) or "x"
