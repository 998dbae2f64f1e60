"""The protocol between the process pool and a worker process.

A message is one line of JSON, followed by the contents of the files that the line lists. This
module imports only the standard library, so a worker can listen before it loads NumPy.
"""

import json
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import IO, Any


class WorkerType(StrEnum):
    """The libraries that a worker has loaded. UMAP must not share a process with torch."""

    TORCH = "torch"
    UMAP = "umap"


class JobType(StrEnum):
    """The types of job. Queue positions and executor capacity are counted by type."""

    TRAIN = "train"
    PREDICT = "predict"
    AUDIT = "audit"
    TSNE = "tsne"
    UMAP = "umap"

    @property
    def worker_type(self) -> WorkerType:
        return WorkerType.UMAP if self == JobType.UMAP else WorkerType.TORCH


class Command(StrEnum):
    """The messages that a worker receives."""

    START = "start"
    CANCEL = "cancel"


class EventKind(StrEnum):
    """The messages that a worker sends, and the two that the queue sends to itself."""

    READY = "ready"  # the worker has imported its libraries
    PROGRESS = "progress"
    # The values of the three final events are those of the corresponding `RunState`.
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    WAKEUP = "wakeup"
    SHUTDOWN = "shutdown"


def send_message(
    pipe: IO[bytes], message: Mapping[str, Any], files: Mapping[str, bytes] | None = None
) -> None:
    """Write the JSON-serialisable `message` and the contents of `files` to `pipe`."""
    files = files or {}
    file_sizes = {name: len(content) for name, content in files.items()}
    pipe.write(json.dumps({**message, "files": file_sizes}).encode() + b"\n")
    pipe.writelines(files.values())
    pipe.flush()


def receive_messages(pipe: IO[bytes]) -> Iterator[tuple[dict[str, Any], dict[str, bytes]]]:
    """Yield each message and its files until `pipe` closes. A truncated message is discarded."""
    while (line := pipe.readline()).endswith(b"\n"):
        message = json.loads(line)
        file_sizes = message.pop("files")
        files = {name: pipe.read(size) for name, size in file_sizes.items()}
        if any(len(files[name]) != size for name, size in file_sizes.items()):
            return
        yield message, files
