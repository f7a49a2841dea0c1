"""Persistent view state of a camera, so that neither a reload nor a restart accepts a tampered view."""

import base64
import json
import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path

import cv2

from stillwatch.config.atomic import write_atomically
from stillwatch.errors import StillwatchError
from stillwatch.model.loader import Model
from stillwatch.model.manifest import REFERENCE_VIEWS_FILENAME
from stillwatch.model.planes import decode_planes, encode_planes
from stillwatch.model.runner import Runner
from stillwatch.mqtt.outbox import Outbox
from stillwatch.vision.detection.perspective_estimator import Sample
from stillwatch.vision.kernel import UInt8Array
from stillwatch.vision.view.landmarks import THUMBNAIL_SIZE
from stillwatch.vision.view.memory import ViewMemory

log = logging.getLogger(__name__)

SAVE_INTERVAL_S = 3600.0
"""Minimum time between writes of gradual changes, to limit SD card wear."""
RETRY_INTERVAL_S = 60.0
"""Delay after a failed write."""


class ReferenceStore:
    """One camera's view memory and perspective samples, valid for one `model` and one `rotate`.

    They are stored in a file at `path`, since `record` reads them while the daemon holds the outbox's lock.
    """

    def __init__(self, path: Path, model: Model | None, rotate: int) -> None:
        self._path = path
        self._model_checksum = model.manifest.checksums[REFERENCE_VIEWS_FILENAME] if model else None
        self._rotate = rotate
        self.memory = ViewMemory()
        self.samples: list[Sample] = []
        self._read_file()
        self._saved_content = self._serialise_state()
        self._saved_summary = _summarise_state(self.memory, self.samples)
        self._next_save_s = -math.inf

    def import_legacy_references(self, outbox: Outbox, camera: str) -> None:
        """Use the reference views that earlier releases stored in `outbox`, unless the file supersedes them."""
        encoded_planes = outbox.get_value(f"looks/{camera}/{self._model_checksum}")
        if isinstance(encoded_planes, bytes) and not self._rotate and not self.memory.references:
            references = list(decode_planes(encoded_planes, THUMBNAIL_SIZE[1]))
            self.memory = self.memory._replace(references=references)

    def save_if_due(self, runner: Runner, time_s: float) -> None:
        """Write a major change immediately, and any other after `SAVE_INTERVAL_S`."""
        self._collect_state(runner)
        summary = _summarise_state(self.memory, self.samples)
        if summary != self._saved_summary or time_s >= self._next_save_s:
            self._saved_summary = summary
            self._next_save_s = time_s + (SAVE_INTERVAL_S if self._write_file() else RETRY_INTERVAL_S)

    def save_now(self, runner: Runner) -> None:
        """Write the state of a `runner` that is being replaced."""
        self._collect_state(runner)
        self._write_file()

    def replace_view(self, reference: UInt8Array) -> None:
        """Make `reference` the only reference view, and discard the previous view's memory and samples."""
        self.memory = ViewMemory([reference], is_settled=False)
        self.samples = []
        self._write_file()

    def _collect_state(self, runner: Runner) -> None:
        self.memory = runner.pipeline.view_memory
        if self.memory.unconfirmed is None:
            self.samples = runner.estimator.samples

    def _serialise_state(self) -> str:
        unconfirmed_images = [] if self.memory.unconfirmed is None else [self.memory.unconfirmed]
        fields = {
            "model": self._model_checksum,
            "rotate": self._rotate,
            "references": _encode_images(self.memory.references),
            "unconfirmed": _encode_images(unconfirmed_images),
            "blackout_count": self.memory.blackout_count,
            "is_settled": self.memory.is_settled,
            "samples": [[float(value) for value in sample] for sample in self.samples],
        }
        return json.dumps(fields)

    def _read_file(self) -> None:
        try:
            fields = json.loads(self._path.read_bytes())
            if (fields["model"], fields["rotate"]) != (self._model_checksum, self._rotate):
                return
            self.samples = [(x, y, width, height) for x, y, width, height in fields["samples"]]
            self.memory = ViewMemory(
                references=_decode_images(fields["references"]),
                unconfirmed=next(iter(_decode_images(fields["unconfirmed"])), None),
                blackout_count=int(fields["blackout_count"]),
                is_settled=bool(fields["is_settled"]),
            )
        except FileNotFoundError:
            return
        except (OSError, ValueError, TypeError, LookupError, cv2.error) as error:
            log.warning("Cannot read the reference views in %s (%s). They will be rebuilt.", self._path, error)

    def _write_file(self) -> bool:
        """Write the state if it has changed. Return False on failure."""
        content = self._serialise_state()
        if content == self._saved_content:
            return True
        try:
            with write_atomically(self._path) as temporary_path, temporary_path.open("w") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except (OSError, StillwatchError) as error:
            log.warning("Cannot store the reference views in %s: %s", self._path, error)
            return False
        self._saved_content = content
        return True


def _summarise_state(memory: ViewMemory, samples: Sequence[Sample]) -> tuple[object, ...]:
    """Return a value that changes only with a major change, such as a doubling of the number of `samples`."""
    is_confirmed = memory.unconfirmed is None
    return len(memory.references), memory.is_settled, is_confirmed, memory.blackout_count, len(samples).bit_length()


def _encode_images(images: Sequence[UInt8Array]) -> str:
    return base64.b64encode(encode_planes(images)).decode() if images else ""


def _decode_images(text: str) -> list[UInt8Array]:
    return list(decode_planes(base64.b64decode(text), THUMBNAIL_SIZE[1])) if text else []
