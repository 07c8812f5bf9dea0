"""Recording a live stream, and replaying recordings, engines' captures and plain text."""

from unspool.recordings.reading import open_recording, replay
from unspool.recordings.recording import Recording
from unspool.recordings.tap import record
from unspool.recordings.text_files import UnreadableFile

__all__ = ["Recording", "UnreadableFile", "open_recording", "record", "replay"]
