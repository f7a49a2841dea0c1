"""Background build of the detector."""

from collections.abc import Callable
from pathlib import Path

from stillwatch_trainer.setup.job import Job

DETECTOR_DIRECTORY = "models/detector"
"""Output directory of the detector, relative to the site file."""


class DetectorJob(Job):
    """One run of `stillwatch-trainer detector`.

    An empty `source` selects the default detector. `on_success` is called from a background thread.
    """

    def __init__(self, source: str, site_directory: Path, on_success: Callable[[], None]) -> None:
        self._arguments = [f"--out={site_directory / DETECTOR_DIRECTORY}", *(["--", source] if source else [])]
        self._on_success = on_success
        super().__init__()

    def _run_steps(self) -> str:
        messages = self._run_module(
            "stillwatch_trainer", "detector", *self._arguments, failure_message="The detector was not built."
        )
        self._on_success()
        return messages[-1]
