"""The folder of recordings, and the limit on its size."""

import io
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

import anyio.to_thread

from unspool.events import UsageError
from unspool.recordings.text_files import create_private

_RECOUNT_SECONDS: Final = 10


class Recorder:
    """Nothing is pruned: at the limit, recording stops until someone makes room."""

    def __init__(self, folder: Path, when: str, max_bytes: int) -> None:
        if when not in ("all", "abnormal"):
            raise UsageError(f'record_when must be "all" or "abnormal", not {when!r}')
        if max_bytes < 1:
            raise UsageError(f"record_max_bytes must be positive, not {max_bytes}")
        self.folder, self.only_abnormal, self._max_bytes = folder, when == "abnormal", max_bytes
        self._was_full, self._recount_at = False, 0.0
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._tally = _Tally(folder)
            self._recount()
        except OSError as error:
            raise UsageError(f"recordings cannot be kept in {folder}: {error.strerror}") from None

    async def open(self, id: str) -> "RecordingFile":
        if self._was_full and time.monotonic() >= self._recount_at:
            self._was_full, self._recount_at = False, time.monotonic() + _RECOUNT_SECONDS
            await anyio.to_thread.run_sync(self._recount)
        return RecordingFile(self, self.folder / f"{id}.jsonl")

    def charge(self, size: int) -> None:
        """Count bytes that are about to be written or, if negative, that have been deleted."""
        with self._tally.locked() as counts:
            if size > 0 and counts[_FOUND] + counts[_WRITTEN] + size > self._max_bytes:
                self._was_full = True
                raise OSError(f"the recordings have reached their limit of {self._max_bytes} bytes")
            counts[_WRITTEN] += size

    def _recount(self) -> None:
        written, size = self._tally.counts[_WRITTEN], 0
        for path in self.folder.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        self._tally.counts[_FOUND] = size - written


class RecordingFile(io.TextIOWrapper):
    """A file that refuses a line for which the folder has no room."""

    def __init__(self, recorder: Recorder, path: Path) -> None:
        super().__init__(create_private(path), encoding="utf-8", newline="\n")
        self._recorder, self._path, self._size = recorder, path, 0

    def write(self, text: str) -> int:
        size = len(text.encode())
        self._recorder.charge(size)
        self._size += size
        return super().write(text)

    def rename(self, id: str) -> None:
        with suppress(OSError):
            self.close()
            self._path = self._path.rename(self._path.with_stem(id))

    def finish(self, normal: bool) -> None:
        with suppress(OSError):
            self.close()
        if not self._size or (normal and self._recorder.only_abnormal):
            with suppress(OSError):
                self._path.unlink()
                self._recorder.charge(-self._size)


_FOUND, _WRITTEN = 0, 1


class _Tally:
    """Two counts whose sum is the folder's size. Workers share them, as they share metrics."""

    def __init__(self, folder: Path) -> None:
        self._file: int | None = None
        if shared := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            name = f"recorded-{folder.stat().st_ino}"
            self._file = os.open(Path(shared, name), os.O_RDWR | os.O_CREAT, 0o600)
            os.ftruncate(self._file, 16)
        self.counts = memoryview(mmap.mmap(-1 if self._file is None else self._file, 16)).cast("q")

    @contextmanager
    def locked(self) -> Iterator[memoryview]:
        if self._file is None:
            yield self.counts
            return
        os.lockf(self._file, os.F_LOCK, 0)
        try:
            yield self.counts
        finally:
            os.lockf(self._file, os.F_ULOCK, 0)
