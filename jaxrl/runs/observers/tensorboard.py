"""TensorBoard events, written while a run trains: for each setting, the mean over its seeds."""

import contextlib
import re
import struct
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxrl.core.errors import JaxrlError, missing_extra
from jaxrl.runs.job import Job
from jaxrl.runs.observers.means import Lines, check_count
from jaxrl.runs.observers.observer import Event, Observer
from jaxrl.runs.storage.folder import EVENT_SUFFIX, EVENTS

_SECONDS_BETWEEN_WRITES = 2


class TensorBoardLogger(Observer):
    """Appends records itself, so that a failure shows at once and ends only the logging.

    tensorboardX's own writers each hold a file open and a thread, and hang on a full disk.
    """

    metric_names = None

    def __init__(self, job: Job) -> None:
        """Raise if the job's events cannot be written. Nothing is written yet."""
        if job.options.folder is None:
            raise JaxrlError("TensorBoard events are written in the run folder. Give one as out.")
        check_count("TensorBoard", job.sweep.points)
        try:
            import tensorboardX  # noqa: F401
        except ImportError:
            raise missing_extra("TensorBoard", "tensorboard") from None
        self._job, self._folder = job, job.options.folder / EVENTS
        self._unwritten: dict[Path, bytearray] = {}  # For each setting in the wave.
        self._next_write, self._failed = 0.0, False

    def on_wave(self, agents: np.ndarray) -> None:
        self._lines = Lines(agents, self._job.sweep.points, self._job.shape[-1])
        self._unwritten = {}
        for name in self._lines.names:
            folder = self._folder / re.sub(r"[^\w.=,-]+", "_", name)
            file = folder / f"events.out.tfevents.{time.time_ns()}{EVENT_SUFFIX}"
            self._unwritten[file] = bytearray(_record(file_version="brain.Event:2"))
            with self._warning_on_failure():
                folder.mkdir(parents=True, exist_ok=True)
                for old in folder.glob(f"*{EVENT_SUFFIX}"):  # A resumed wave is written afresh.
                    old.unlink()

    def on_point(self, event: Event) -> None:
        records = list(self._unwritten.values())
        for step, line, name, mean in self._lines.means(event):
            value = {"tag": name, "simple_value": mean}
            records[line].extend(_record(step=step, summary={"value": [value]}))

    def on_steps(self, steps: int) -> None:
        if time.monotonic() >= self._next_write:
            self._write()

    def on_scores(self, event: Event) -> None:
        self.on_point(event)
        self._write()

    def _write(self) -> None:
        for file, records in self._unwritten.items():
            if not self._failed:
                with self._warning_on_failure(), file.open("ab") as opened:
                    opened.write(records)
            records.clear()
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES

    @contextlib.contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._failed:
                reason = f"Cannot write TensorBoard events in {self._folder}: {error.strerror}."
                warnings.warn(f"{reason} Training goes on without them.", stacklevel=1)
            self._failed = True


def _record(**fields: object) -> bytes:
    """Return an event as a TFRecord: its length and then itself, each followed by a checksum."""
    from tensorboardX.proto import event_pb2
    from tensorboardX.record_writer import masked_crc32c

    message = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(message)), message
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
