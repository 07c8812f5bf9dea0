"""Tells which of a provider's calls each fragment belongs to.

No one field can be trusted. An index may be missing, always 0, or new in each chunk; an id may be
missing, the same for all calls, or new in each chunk; and a name may come once or every time.
"""

from itertools import takewhile

from unspool.events import Frame
from unspool.hosted.argument_pieces import objects_in
from unspool.hosted.chat_chunks import CallFragment
from unspool.hosted.given_call import GivenCall
from unspool.stages.calls.reader import malformed
from unspool.stages.calls.toolbox import Toolbox


class CallRouter:
    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools
        self.calls: list[GivenCall] = []
        self._by_index: dict[int | None, GivenCall] = {}
        self._by_id: dict[str, GivenCall] = {}
        self._ids_change = False
        # Calls that were announced in a row and cannot be told apart, and the arguments after them.
        self._rivals: list[GivenCall] = []
        self._unclaimed: list[GivenCall] = []

    def add(self, fragment: CallFragment, out: Frame) -> GivenCall:
        """Give the fragment to its call, which may be a new one."""
        call = self._for_named(fragment) if fragment.name else self._for_nameless(fragment)
        if call is None:
            self.settle(False, out)
            call = self._begin(fragment)
        call.id = call.id or fragment.id
        # A name may come in pieces before the arguments, or again with each piece of them.
        if not call.name or (fragment.name.startswith(call.name) and not call.raw):
            call.name = fragment.name
        elif not call.raw:
            call.name += fragment.name
        if fragment.arguments:
            call.add(fragment.arguments, [] if call in self._unclaimed else out)
        return call

    def settle(self, cut: bool, out: Frame) -> None:
        """Share the unclaimed arguments among the rivals, or abort those if that takes a guess."""
        rivals, self._rivals = self._rivals, []
        unclaimed, self._unclaimed = sorted(self._unclaimed, key=lambda a: a.index or 0), []
        owners = rivals
        if len(unclaimed) != len(rivals):
            owners = [] if cut or len(unclaimed) > 1 else self._owner(unclaimed[0], rivals)
        if len(owners) != len(unclaimed):
            for call in rivals:
                call.fault = malformed("The provider did not show which call has which arguments.")
            return
        for call, arguments in zip(owners, unclaimed, strict=True):
            for piece in arguments.raw:
                call.add(piece, out)

    def _owner(self, arguments: GivenCall, rivals: list[GivenCall]) -> list[GivenCall]:
        """Those whose tools declare the keys; failing that, the one that the arguments follow."""
        keys = {key for one in objects_in("".join(arguments.raw)) for key in one}
        fitting = [call for call in rivals if keys and keys <= set(self._tools.keys(call.name))]
        needy = [call for call in fitting if self._tools.required(call.name)]
        return needy or fitting or rivals[-1:]

    def _begin(self, fragment: CallFragment) -> GivenCall:
        call = GivenCall(fragment.index, fragment.custom)
        by_id = fragment.id and not self._ids_change
        earlier = self._by_id.get(fragment.id) if by_id else self._by_index.get(call.index)
        if earlier is not None and earlier.name == fragment.name:
            # Where no call has an id, a provider that sends them whole means each one.
            has_one_id = earlier.id and fragment.id in ("", earlier.id)
            is_summary = not fragment.id and len(earlier.raw) > 1 and objects_in(fragment.arguments)
            if has_one_id or is_summary or not fragment.arguments:
                call.original = earlier.original if earlier.is_blank else earlier
        self.calls.append(call)
        self._by_index[call.index] = call
        if fragment.id:
            self._by_id[fragment.id] = call
        return call

    def _for_named(self, fragment: CallFragment) -> GivenCall | None:
        call, text = self._by_index.get(fragment.index), fragment.arguments
        opens = text.lstrip().startswith("{") and not fragment.custom
        known = self._by_id.get(fragment.id)
        if known is not None and known.name == fragment.name and (not call or call.id != known.id):
            # Under another index it goes on with that call, or is a new one with the same id.
            goes_on = text and not known.is_whole and (not opens or known.restates(text))
            return known if goes_on else None
        if call is None or not call.name:
            return call
        if call.index != fragment.index:  # it took this index's arguments for want of another call
            if fragment.name != call.name and not (fragment.id or text):
                call.fault = malformed("The provider gave arguments before their call's name.")
            return None
        has_new_id = fragment.id and call.id and fragment.id != call.id
        if fragment.name != call.name:
            is_whole_name = call.raw or call.name in self._tools.names()
            pieces_fit = call.name + fragment.name in self._tools.names()
            return None if has_new_id or (is_whole_name and (call.raw or not pieces_fit)) else call
        if has_new_id and not self._ids_change:
            self._ids_change = self._goes_on(call, text, opens)
            return call if self._ids_change else None
        if call.is_blank and (call.id or not call.raw):
            return call
        return None if call.is_whole and (opens or not text) else call

    def _goes_on(self, call: GivenCall, text: str, opens: bool) -> bool:
        """Whether the text continues the call, though it comes under a new id."""
        if not text or call.is_whole or call.custom:
            return False
        if call.is_blank:
            return not objects_in(text) or bool(self._tools.required(call.name))
        return not opens or call.restates(text)

    def _for_nameless(self, fragment: CallFragment) -> GivenCall | None:
        call = self._by_index.get(fragment.index)
        if (known := self._by_id.get(fragment.id)) is not None:
            return call if call is not None and call.id == known.id else known
        opens = fragment.arguments.lstrip().startswith("{")
        if fragment.id:
            is_over = call is None or (call.id and call.is_whole and not call.is_blank)
            return None if is_over and (call is None or opens or not fragment.arguments) else call
        if call is not None and not (call.is_blank or call.is_whole):
            return call
        if not self.calls:
            return None
        self._rivals = self._rivals or self._rivals_for(fragment.index)
        if self._rivals:
            return self._unclaimed_at(fragment.index, opens)
        last = self.calls[-1]
        if call is None and (last.is_blank or not (last.is_whole or opens)):
            call = self._by_index[fragment.index] = last
        return call or (last if fragment.index is None else None)

    def _rivals_for(self, index: int | None) -> list[GivenCall]:
        """The latest calls that await arguments, unless `index` singles one out."""
        last = self.calls[-1]
        alike = takewhile(lambda call: call.is_blank and call.raw == last.raw, reversed(self.calls))
        waiting = list(alike)[::-1]
        indexes = [call.index for call in waiting]
        is_clear = index in indexes and len(set(indexes)) == len(indexes)
        return [] if len(waiting) < 2 or is_clear else waiting

    def _unclaimed_at(self, index: int | None, opens: bool) -> GivenCall:
        found = next((one for one in reversed(self._unclaimed) if one.index == index), None)
        if found is None or (found.is_whole and opens):
            self._unclaimed.append(found := GivenCall(index, self._rivals[-1].custom))
        return found
