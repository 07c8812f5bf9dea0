"""Runs one choice of a completion through the stages, and patches it where they differ from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final

from unspool.events import (
    CallAborted,
    CallEnd,
    ChannelDelta,
    ContentDelta,
    Finish,
    Frame,
    ReasoningDelta,
    TokenDelta,
    UnspoolError,
)
from unspool.events.stream import ENGINE_REASONS
from unspool.hosted.chat_chunks import ChatReader
from unspool.hosted.cleaning import ChatTurn
from unspool.http_clients.edits import Edits, logprobs_of
from unspool.http_clients.held_calls import HeldCalls
from unspool.http_clients.plain_text import PlainText
from unspool.http_clients.text_fields import TextFields, change_copies
from unspool.model.stream_setup import Setup
from unspool.requests.chat_request import Json
from unspool.runtime.compose import Pipeline
from unspool.runtime.push import AwaitingParser
from unspool.stages import assign_ids
from unspool.stages.calls.tally import CallTally
from unspool.wire.outcomes import TurnFailed, outcome, refusal_notice

_CUT: Final = ("length", "repetition")
_UNKNOWN_END: Final = TokenDelta("", (), "stop", "")
"""With a stop string, even an empty one, no stage takes the end for the model's own."""


@dataclass(frozen=True)
class Plan:
    """How to clean the answer to one request."""

    setup: Setup
    start_stages: Callable[[], AwaitingParser] | None = None
    """Starts the caller's stages, if there are any."""
    choices: int = 1


class ChoiceCleaner:
    def __init__(self, plan: Plan, is_whole: bool) -> None:
        self._plan, self._is_whole = plan, is_whole
        self._key = "message" if is_whole else "delta"
        self._reader = ChatReader()
        self._turn: ChatTurn | None = None  # from the first text or call until the finish
        self._plain: PlainText | None = None  # for as long, unless the caller has stages
        setup, self._tally = plan.setup, CallTally()
        self._ids = Pipeline(partial(assign_ids, new_id=setup.new_id)).parser(
            log_context={"model": setup.model.name}
        )
        self._stages: AwaitingParser | None = None
        self._texts = TextFields(all_reasoning=plan.start_stages is not None)
        self._held = HeldCalls(is_whole)
        self._is_legacy = False  # the provider writes `function_call`
        self._delivered, self._has_text = 0, False
        self._aborted: list[CallAborted] = []
        self._calls_differ = False  # from the provider's: one was recovered, or dropped
        self._reason: str | None = None  # as the client was told
        self._put_off: Json = {}  # a finish that came in the middle of a call
        self._edits = Edits()
        self.stopped = False
        """One of the caller's stages has ended the turn."""
        self.failure: TurnFailed | None = None
        """Once this is set, the response must end in it."""

    @property
    def holds_calls(self) -> bool:
        return bool(self._held.waiting)

    def patch_plain(self, delta: Json) -> bool | None:
        """Like `patch`, at a fraction of the cost, for a delta that goes on with one text.

        None if it does more than that, and so needs `patch`.
        """
        if self._plain is None:
            return None
        if not (entries := delta.get("tool_calls")):
            return None if self._held.aside else self._plain.patch(delta)
        has_text = len(delta) > 1 and any(self._texts.read(delta))
        if has_text or not self._held.put_aside(entries):
            return None
        del delta["tool_calls"]
        return True

    def repeatable(self) -> tuple[str, Callable[[str], bool]]:
        """After `patch_plain`: its text, if that is still unread, and what takes more like it."""
        if self._held.aside or self._plain is None:
            return "".join(self._held.aside[-1:]), self._held.add_aside
        return self._plain.latest, self._plain.take

    async def patch(self, choice: Json) -> bool:
        """Change the provider's choice in place. False if it needs no change."""
        if self.stopped:
            index = choice.get("index", 0)
            choice.clear()
            choice |= {"index": index, "delta": {}, "finish_reason": None}
            return True
        delta = choice.get(self._key) or {}
        reasoning, content = self._texts.read(delta)
        entries = self._entries(delta)
        reason = choice.get("finish_reason")
        refusal = self._refusal(delta)
        has_text = reasoning or content or refusal
        if self._turn is None and not (has_text or any(map(_says_more, entries))):
            if reason and self._reason is not None:  # the provider repeats itself
                choice["finish_reason"] = self._reason
                return bool(reason != self._reason)
            if not reason and (self._reason is not None or not entries):
                return False

        # The reader gets only what it must understand, so nothing else can trouble it.
        settled, deltas = self._plain.settle() if self._plain else [], self._read_aside()
        known: Json = {"reasoning": reasoning, "content": content, "refusal": refusal}
        if entries:
            known["tool_calls"] = self._held.hold(entries)
        ends = self._is_whole or bool(reason)
        if reason and not self._is_whole and reason not in _CUT and self._held.unfinished:
            self._put_off, ends = dict(choice), False
        deltas += self._reader.read({"choices": [{self._key: known}]})
        if ends:
            deltas.append(self._ending(choice))
        if self._plan.start_stages is not None:
            settled += logprobs_of(choice)
        frame = await self._run(settled, deltas, ends)

        changed = self._write(frame, choice, delta, (reasoning, content), entries)
        if reason and not ends and not self.stopped:
            choice["finish_reason"], changed = None, True
        return changed

    async def end(self, index: int, failed: bool) -> Json | None:
        """The stream goes no further: a choice with what was held, if anything was."""
        if self._turn is None:
            return None
        put_off = {} if failed else self._put_off
        settled = self._plain.settle() if self._plain else []
        deltas = [*self._read_aside(), self._ending(put_off) if put_off else _UNKNOWN_END]
        frame = await self._run(settled, deltas, ends=True)
        choice: Json = {"index": index, "delta": {}, "finish_reason": put_off.get("finish_reason")}
        changed = self._write(frame, choice, {}, ("", ""), [])
        if failed:  # the provider's own fault comes next
            choice["finish_reason"] = self.failure = None
        return choice if changed or put_off else None

    def close(self) -> None:
        for running in self._turn, self._stages:
            if running is not None:
                running.close()
        self._turn = self._stages = self._plain = None

    async def aclose(self) -> None:
        if self._stages is not None:
            await self._stages.aclose()
        self.close()

    def _entries(self, delta: Json) -> list[Json]:
        if not delta.get("tool_calls") and delta.get("function_call"):
            self._is_legacy = True
            return [{"index": 0, "function": delta["function_call"]}]
        return delta.get("tool_calls") or []

    def _refusal(self, delta: Json) -> str:
        """It is read only for the caller's stages. Without any, it passes as it came."""
        refusal = delta.get("refusal")
        return refusal if self._plan.start_stages and isinstance(refusal, str) else ""

    def _read_aside(self) -> list[Frame | TokenDelta]:
        if not self._held.aside:
            return []
        delta = {"tool_calls": self._held.take_aside()}
        return list(self._reader.read({"choices": [{"delta": delta}]}))

    def _ending(self, choice: Json) -> TokenDelta:
        self._put_off = {}
        ending: Json = {name: value for name, value in choice.items() if isinstance(value, str)}
        ending |= {"delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}
        try:
            list(self._reader.read({"choices": [ending]}))
            return self._reader.finish()
        except UnspoolError:
            return TokenDelta("", (), "error", "")

    async def _run(self, frame: Frame, deltas: Sequence[Frame | TokenDelta], ends: bool) -> Frame:
        """`frame` has what the turn has already given."""
        if self._turn is None:
            self._turn = ChatTurn(self._plan.setup, self._is_whole)
            if self._plan.start_stages is not None:
                self._stages = self._plan.start_stages()
            else:
                format = self._plan.setup.model.spoken
                self._plain = PlainText(format, self._turn, self._reader.mirror, self._texts)
        for delta in deltas:
            for event in delta if isinstance(delta, list) else [delta]:
                self._turn.read(event, frame)
        frame = list(map(self._tally.passed, self._ids.feed(frame))) if frame else []
        for event in frame:
            if type(event) is CallEnd and not self._held.match(event):
                self._calls_differ = True
        if self._stages is not None:
            given, frame = frame, await self._stages.feed(frame.copy()) if frame else []
            self.stopped = not ends and (self._stages.ended or Finish in map(type, frame))
            if ends or self.stopped:
                frame += await self._stages.finish()
            self._edits.note(given, frame)
        if ends or self.stopped:
            self.close()
            self._reader = ChatReader()  # some providers go on after a finish reason
        return frame

    def _write(
        self, frame: Frame, choice: Json, delta: Json, texts: tuple[str, str], entries: list[Json]
    ) -> bool:
        reasoning = content = refusal = ""
        calls: list[Json] = []
        finish = None
        for event in frame:
            if type(event) is ContentDelta:
                content += event.text
            elif type(event) is ReasoningDelta:
                reasoning += event.text
            elif type(event) is ChannelDelta and event.channel == "refusal":
                refusal += event.text
            elif type(event) is CallEnd:
                calls += self._held.release(event)
            elif type(event) is CallAborted:
                # The caller's stages have not seen its arguments, so with them it stays aborted.
                if self._plan.start_stages or not self._held.spare(event):
                    self._aborted.append(event)
            elif type(event) is Finish:
                finish = event
        self._has_text |= bool(content)
        if finish is not None:
            self._calls_differ |= any(call.is_function for call in self._held.waiting)
            calls += self._held.release_rest(_is_cut(finish))
            content += refusal_notice(self._delivered + len(calls), self._aborted, self._has_text)

        changed = False
        if self._plan.start_stages is not None:
            changed = self._edits.patch(choice, not self._is_whole, is_last=finish is not None)
            change_copies(choice, delta, texts[0], reasoning)
            change_copies(choice, delta, texts[1], content)
        if refusal != self._refusal(delta):
            delta["refusal"], changed = refusal, True
        if reasoning != texts[0]:
            self._texts.write_reasoning(delta, reasoning)
        if content != texts[1]:
            self._texts.write_content(delta, content)
            if self._is_whole and calls and delta["content"] == "":
                delta["content"] = None
        if calls or entries:
            changed |= self._write_calls(delta, calls, entries)
        if changed := changed or (reasoning, content) != texts:
            choice[self._key] = delta
        return self._write_reason(choice, finish) or changed if finish else changed

    def _write_calls(self, delta: Json, calls: list[Json], entries: list[Json]) -> bool:
        if not self._is_whole:  # clients allow no gap
            calls = [call | {"index": at} for at, call in enumerate(calls, self._delivered)]
        self._delivered += len(calls)
        if calls == entries:
            return False
        delta.pop("function_call" if self._is_legacy else "tool_calls", None)
        if self._is_legacy and calls:
            delta["function_call"] = calls[0]["function"]
        elif calls:
            delta["tool_calls"] = calls
        return True

    def _write_reason(self, choice: Json, finish: Finish) -> bool:
        """The provider's word stands, unless the calls or the end are no longer the provider's."""
        given = reason = choice.get("finish_reason")
        is_a_stages_own = self._edits.changed_finish and finish.reason not in ENGINE_REASONS
        is_cut = finish.reason in _CUT or (is_a_stages_own and finish.stop is not None)
        try:
            ours = outcome("length" if is_cut else "stop", self._delivered, self._aborted)
        except TurnFailed as failure:
            self.failure, ours = failure, None
        if self._calls_differ or self._aborted or self.stopped or self._edits.changed_finish:
            if ours != "stop" or finish.reason not in ("stop", "tool_calls"):
                reason = ours if ours != "stop" else finish.reason
            elif given or self.stopped or self._delivered:
                with_calls = "function_call" if self._is_legacy else "tool_calls"
                reason = with_calls if self._delivered else "stop"
        self._reason = reason
        if reason != given:
            choice["finish_reason"] = reason
        return bool(reason != given)


def _says_more(entry: Json) -> bool:
    function = entry.get("function") or {}
    return bool(function.get("name") or function.get("arguments") or entry.get("custom"))


def _is_cut(finish: Finish) -> bool:
    return finish.reason in (*_CUT, "content_filter", "error") or finish.stop is not None
