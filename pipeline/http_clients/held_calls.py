"""Keeps all that a provider said of each call, while the stages check its name and arguments."""

from dataclasses import dataclass, field
from typing import Any

from unspool.events import CallAborted, CallEnd
from unspool.http_clients.exact_json import loads
from unspool.requests.chat_request import Json

_IN_PIECES = frozenset({"arguments", "input"})
_PLAIN_KEYS = frozenset({"index", "id", "type", "function", "name", "arguments"})


@dataclass(eq=False)
class HeldCall:
    """The entries of `tool_calls` that belong to one call, joined."""

    is_function: bool
    """The stages know no other kind, so any other only waits for its turn."""
    entry: Json = field(default_factory=dict)
    pieces: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add(self, entry: Json) -> None:
        for key, value in entry.items():
            if isinstance(value, dict):
                for name in _IN_PIECES & value.keys():
                    if isinstance(value[name], str):
                        self.pieces.setdefault((key, name), []).append(value[name])
        self.entry = _merged(self.entry, entry)

    @property
    def name(self) -> Any:
        return (self.entry.get("function") or {}).get("name")

    @property
    def arguments(self) -> str:
        return "".join(self.pieces.get(("function", "arguments"), ()))

    def joined(self) -> Json:
        entry = dict(self.entry)
        for (key, name), pieces in self.pieces.items():
            entry[key] = entry[key] | {name: "".join(pieces)}
        return entry


class HeldCalls:
    def __init__(self, is_whole: bool) -> None:
        self._is_whole = is_whole
        self.waiting: list[HeldCall] = []
        self._by_index: dict[Any, HeldCall] = {}
        self._by_id: dict[str, HeldCall] = {}  # by the provider's ids
        self._matched: dict[str, HeldCall] = {}  # by the ids of the events
        self._latest: HeldCall | None = None
        self._index: Any = None  # of the latest entry
        self.aside: list[str] = []

    def put_aside(self, entries: Any) -> bool:
        """Keep a further piece of the latest call's arguments unread, if that is all there is."""
        if self._latest is None or type(entries) is not list or len(entries) != 1:
            return False
        entry, known = entries[0], self._latest.entry
        function = entry.get("function") if type(entry) is dict else None
        if type(function) is not dict or type(piece := function.get("arguments")) is not str:
            return False
        if entry.get("index") != self._index or function.get("name") or entry.get("id"):
            return False
        if len(entry) > 2 or len(function) > 1:  # no field may be new
            if not (entry.keys() <= _PLAIN_KEYS and function.keys() <= _PLAIN_KEYS):
                return False
            if entry.get("type") not in (None, "", known.get("type")):
                return False
        elif "index" not in entry and len(entry) > 1:
            return False
        return self.add_aside(piece)

    def add_aside(self, piece: str) -> bool:
        self.aside.append(piece)
        return True

    def take_aside(self) -> list[Json]:
        """Entries with those pieces. If they make the call's arguments whole, one is enough."""
        assert self._latest is not None
        pieces, self.aside = self.aside, []
        earlier = self._latest.pieces.get(("function", "arguments"), ())
        if isinstance(_value("".join([*earlier, *pieces])), dict):
            pieces = ["".join(pieces)]
        entries = [{"index": self._index, "function": {"arguments": text}} for text in pieces]
        return self.hold(entries)

    def hold(self, entries: list[Json]) -> list[Json]:
        """Returns those for the stages to read."""
        functions = []
        for entry in entries:
            call = None if self._is_whole else self._continued_by(entry)
            if call is None:
                is_function = bool(entry.get("function")) or entry.get("type") in (None, "function")
                self.waiting.append(call := HeldCall(is_function and not entry.get("custom")))
            call.add(entry)
            self._by_index[entry.get("index")] = call
            if entry.get("id"):
                self._by_id[entry["id"]] = call
            self._latest, self._index = call if call.is_function else None, entry.get("index")
            if call.is_function:
                functions.append(entry)
        return functions

    def _continued_by(self, entry: Json) -> HeldCall | None:
        id, name = entry.get("id"), (entry.get("function") or {}).get("name")
        call = self._by_index.get(entry.get("index"))
        if call is None:  # a name begins a call, even under an id that another has
            is_bare = not (id or name or entry.get("custom")) and self.waiting
            return self.waiting[-1] if is_bare else None if name else self._by_id.get(id or "")
        if id and call.entry.get("id") not in (None, "", id) and (name or entry.get("custom")):
            return self._by_id.get(id)
        begins = name and (not id or entry["function"].get("arguments"))
        return None if begins and call.name and _has_whole_json(call) else call

    @property
    def unfinished(self) -> bool:
        """Whether the latest call has the start of its arguments, and not their end."""
        if not self.waiting or not (call := self.waiting[-1]).is_function:
            return False
        return any(call.pieces.get(("function", "arguments"), ())) and not _has_whole_json(call)

    def match(self, end: CallEnd) -> bool:
        """Find the provider's call behind an event. False if there is none, so it was recovered."""
        free = [c for c in self.waiting if c.is_function and c not in self._matched.values()]
        same_id = [call for call in free if call.entry.get("id") == end.id]
        # `assign_ids` gives a new id to a call that had none, or had that of an earlier call.
        renamed = [
            call
            for call in free
            if call.name == end.name and (not (id := call.entry.get("id")) or id in self._matched)
        ]
        if found := same_id or renamed:
            self._matched[end.id] = found[0]
        return bool(found)

    def spare(self, aborted: CallAborted) -> bool:
        """Let a call pass as given if its arguments are an array, as some models' are by design."""
        if isinstance(_value(aborted.raw), list):
            for call in self.waiting:
                if call.is_function and call.name and call.arguments == aborted.raw:
                    call.is_function = False
                    return True
        return False

    def release(self, end: CallEnd) -> list[Json]:
        """The entry for a complete call, after those of other kinds that came before it."""
        function: Json = {"name": end.name, "arguments": end.arguments}
        call = self._matched.get(end.id)
        if call not in self.waiting:
            return [{"id": end.id, "type": "function", "function": function}]
        earlier = self.waiting[: self.waiting.index(call)]
        others = [other for other in earlier if not other.is_function]
        self.waiting = [held for held in self.waiting if held is not call and held not in others]
        entry = call.joined()
        given = entry["function"].get("arguments")
        if not (isinstance(given, str) and given.strip()) and _value(end.arguments) == (
            given or {}
        ):
            del function["arguments"]  # none at all, or an object: as the provider has them
        entry["function"] = entry["function"] | function
        if entry.get("id"):
            entry["id"] = end.id
        return [*(other.joined() for other in others), entry]

    def release_rest(self, is_cut: bool) -> list[Json]:
        """At the end, the calls of other kinds. Only the last can have been cut."""
        rest, self.waiting = self.waiting[: -1 if is_cut else None], []
        self._latest = None
        for known in self._by_index, self._by_id, self._matched:
            known.clear()
        return [call.joined() for call in rest if not call.is_function]


def _merged(old: Any, new: Any) -> Any:
    """The first value stands, unless it is a placeholder."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old[key], new[key]) if key in old else new[key] for key in new}
    if isinstance(old, list) and isinstance(new, list):
        return old + [item for item in new if item not in old]
    return new if old in (None, "") and new is not None else old


def _value(arguments: str) -> Any:
    return loads(arguments.encode(errors="replace"))


def _has_whole_json(call: HeldCall) -> bool:
    arguments = call.arguments
    return arguments.rstrip().endswith(("}", "]")) and _value(arguments) is not None
