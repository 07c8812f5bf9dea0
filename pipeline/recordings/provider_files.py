"""The files of `http_client(record=)`: a provider's events, among a few of our own.

The first says how the client read the response, and others give the ids that it made for calls.
"""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedWriter
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from unspool.model.loading import Model
from unspool.model.saved_setup import take_snapshot
from unspool.model.stream_setup import Setup
from unspool.recordings.recording import HostedRequest, Recording
from unspool.recordings.text_files import UnreadableFile, create_private
from unspool.runtime.logs import host_logger

_REQUEST: Final = "unspool.request"
_CALL_ID: Final = "unspool.call_id"


class ProviderFile:
    """Records one response. The response matters more, so a fault here is only logged."""

    def __init__(self, folder: Path) -> None:
        name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}.sse"
        self._file: BufferedWriter | None = None
        self._ids: list[str] = []
        self._is_between_events = True
        try:
            self._file = create_private(os.path.join(folder, name))
        except OSError as error:
            self._fail(error)

    def begin(self, setup: Setup, model: Model, is_whole: bool) -> Setup:
        """`setup`, with its new ids recorded. `model` is the one that it was made from."""

        def new_id() -> str:
            self._ids.append(setup.new_id())
            return self._ids[-1]

        saved = take_snapshot(replace(setup, model=model)).saved
        request = HostedRequest(saved, sorted(setup.answer_tags), is_whole)
        self._write_own({"object": _REQUEST, **msgspec.to_builtins(request, enc_hook=float)})
        return replace(setup, new_id=new_id)

    def write(self, data: bytes) -> None:
        if self._file is not None and data:
            self._is_between_events = data.endswith((b"\n\n", b"\r\n\r\n"))
            try:
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                self._fail(error)

    def write_whole(self, body: bytes) -> None:
        """In JSON a line break is only ever space, so the body can be the data of one event."""
        self.write(b"data: %b\n\n" % b" ".join(body.strip().splitlines()))

    def close(self) -> None:
        # After an event that was cut off, more lines would make the file unreadable.
        for id in self._ids if self._is_between_events else ():
            self._write_own({"object": _CALL_ID, "id": id})
        self._release()

    def _write_own(self, fields: dict[str, Any]) -> None:
        self.write(b"data: %b\n\n" % json.dumps(fields).encode())

    def _release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()

    def _fail(self, error: OSError) -> None:
        self._release()
        if (logger := host_logger()) is not None:
            logger.error("recording failed", error=str(error))


def providers_chunks(
    chunks: Iterator[tuple[int, Any]], recording: Recording, name: str
) -> Iterator[tuple[int, Any]]:
    """The provider's own. What ours say goes into `recording`."""
    for number, chunk in chunks:
        kind = chunk.get("object") if isinstance(chunk, dict) else None
        if kind == _REQUEST:
            try:
                recording.request = msgspec.convert(chunk, HostedRequest)
            except msgspec.ValidationError as error:
                raise UnreadableFile(name, number, f"its request is wrong: {error}") from None
            recording.model = recording.request.setup.model
        elif kind == _CALL_ID:
            recording.call_ids.append(str(chunk.get("id")))
        else:
            yield number, chunk
