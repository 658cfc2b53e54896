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
from jaxrl.runs.observers.observer import Event, Observer
from jaxrl.runs.storage.folder import EVENT_SUFFIX, EVENTS
from jaxrl.training.points import label

MAX_SETTINGS = 200  # Each is a line in every chart.
_SECONDS_BETWEEN_WRITES = 2


class TensorBoardLogger(Observer):
    """Seeds of one setting that train in different waves are shown as different runs.

    tensorboardX's own writers each hold a file open and a thread, and hang on a full disk. This
    appends records itself, so a failure shows at once and ends only the logging.
    """

    metric_names = None

    def __init__(self, job: Job) -> None:
        """Raise if the job's events cannot be written. Nothing is written yet."""
        if job.options.folder is None:
            raise JaxrlError("TensorBoard events are written in the run folder. Give one as out.")
        if (count := len(job.sweep.points)) > MAX_SETTINGS:
            raise JaxrlError(f"TensorBoard can follow {MAX_SETTINGS} settings, not {count:,}.")
        try:
            import tensorboardX  # noqa: F401
        except ImportError:
            raise missing_extra("TensorBoard", "tensorboard") from None
        self._job, self._folder = job, job.options.folder / EVENTS
        self._unwritten: dict[Path, bytearray] = {}  # For each setting in the wave.
        self._next_write, self._failed = 0.0, False

    def on_wave(self, agents: np.ndarray) -> None:
        settings, seeds = np.divmod(agents, num_seeds := self._job.shape[-1])
        distinct, self._rows = np.unique(settings, return_inverse=True)
        self._unwritten = {}
        for setting in distinct:
            name = f"{setting} {label(self._job.sweep.points[setting])}"[:100].strip()
            if len(own := seeds[settings == setting]) < num_seeds:
                name += f" seeds {own[0]}-{own[-1]}"
            folder = self._folder / re.sub(r"[^\w.=,-]+", "_", name)
            file = folder / f"events.out.tfevents.{time.time_ns()}{EVENT_SUFFIX}"
            self._unwritten[file] = bytearray(_record(file_version="brain.Event:2"))
            with self._warning_on_failure():
                folder.mkdir(parents=True, exist_ok=True)
                for old in folder.glob(f"*{EVENT_SUFFIX}"):  # A resumed wave is written afresh.
                    old.unlink()

    def on_point(self, event: Event) -> None:
        for name, values in event.metrics.items():
            finite = np.isfinite(values)
            sums, counts = (
                np.bincount(self._rows, x) for x in (np.where(finite, values, 0), finite)
            )
            for records, total, count in zip(self._unwritten.values(), sums, counts, strict=True):
                if count:
                    value = {"tag": name, "simple_value": total / count}
                    records.extend(_record(step=event.step, summary={"value": [value]}))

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
