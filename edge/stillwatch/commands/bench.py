"""`stillwatch bench`: estimates this machine's camera capacity from the CPU time of one clip."""

import os
import time
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from stillwatch.commands.pipeline_options import PipelineOptions
from stillwatch.config.site import MAX_CAMERAS
from stillwatch.errors import StillwatchError
from stillwatch.model.detector import Detector
from stillwatch.model.runner import Runner
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse

MAX_DURATION_S = 120.0
"""Maximum duration of video to time, which bounds the run time for a long recording."""
USABLE_FRACTION = 0.6
"""Fraction of the cores and memory to budget. The rest is headroom for busier scenes, networking and throttling."""
GIL_FRACTION = 0.35
"""Fraction of the analysis time that holds the GIL, and so cannot run in parallel."""
FIRST_CAMERA_MB = 300
"""Memory use of the daemon with its libraries and one camera, from docs/measurements.md."""
ADDITIONAL_CAMERA_MB = 40
"""Memory budget for each additional camera: about twice the measured value, to allow for larger frames."""
DETECTOR_MB = 100
"""Memory use of DETR, the larger detector, independent of the camera count."""


class _TimedDetector:
    """Detector wrapper that accumulates the CPU time of its requests in `cpu_s`."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self.manifest = detector.manifest
        self.cpu_s = 0.0

    def exchange(self, requests: Sequence[DetectionRequest]) -> Sequence[DetectionResponse]:
        start_cpu_s = time.process_time()
        responses = self._detector.exchange(requests)
        if requests:
            self.cpu_s += time.process_time() - start_cpu_s
        return responses


def run_benchmark(path: Path, fps: float | None, options: PipelineOptions) -> str:
    """Time the clip at `path`, and return a report of the CPU load and the camera capacity."""
    clip = options.open_clip(path, fps)
    detector = _TimedDetector(options.detector) if options.detector else None
    runner = Runner(options.model, options.settings, detector=detector)
    runner.warm_up()
    start_cpu_s = time.process_time()
    video_s = max(decoded.time_s for decoded in takewhile(lambda decoded: decoded.time_s <= MAX_DURATION_S, clip))
    decode_end_cpu_s = time.process_time()
    if video_s < 1:
        raise StillwatchError(f"{path} lasts under a second, too short to time. Use a minute of a busy scene.")
    for _ in runner.iter_steps(takewhile(lambda decoded: decoded.time_s <= MAX_DURATION_S, clip), str(path)):
        pass
    # Each load is CPU seconds per second of video.
    decoding_load = (decode_end_cpu_s - start_cpu_s) / video_s
    total_load = (time.process_time() - decode_end_cpu_s) / video_s
    detector_load = detector.cpu_s / video_s if detector else 0.0
    analysis_load = max(total_load - decoding_load - detector_load, 1e-6)
    core_count = os.cpu_count() or 1
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e6
    available_mb = USABLE_FRACTION * memory_mb - FIRST_CAMERA_MB - (DETECTOR_MB if detector else 0)
    camera_limits = {
        "processor": int(USABLE_FRACTION * min(core_count / total_load, 1 / (GIL_FRACTION * analysis_load))),
        "detector, which works on one core": int(USABLE_FRACTION / max(detector_load, 1e-6)),
        "memory": max(int(available_mb // ADDITIONAL_CAMERA_MB) + 1, 0),
        f"daemon's cap of {MAX_CAMERAS}": MAX_CAMERAS,
    }
    bottleneck = min(camera_limits, key=lambda name: camera_limits[name])
    detector_report = f" The detector took {detector_load:.1%}." if detector else ""
    return (
        f"Over {video_s:.0f} s of video, decoding took {decoding_load:.1%} of a core and analysis {analysis_load:.1%}."
        f"{detector_report}\n"
        f"About {camera_limits[bottleneck]} such cameras fit on this machine's {core_count} cores, "
        f"limited by the {bottleneck}."
    )
