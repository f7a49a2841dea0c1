"""Frame loop shared by replay, the daemon and the trainer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import cv2

from stillwatch.model.loader import Model
from stillwatch.model.stages import build_stages
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator
from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse, OperatingPoint
from stillwatch.vision.frame import Frame
from stillwatch.vision.geometry import Size
from stillwatch.vision.pipeline import Pipeline
from stillwatch.vision.result import FrameResult
from stillwatch.vision.sampler import MAX_RATE_FPS, FrameSampler
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.view.memory import ViewMemory
from stillwatch.vision.warm_up import warm_up

# Each camera has its own thread, so OpenCV's thread pool would only add busy-waiting.
cv2.setNumThreads(1)

ASPECT_CHECK_INTERVAL_S = 60.0
"""Interval between checks for a different crop. The check is repeated since a dark or covered frame is inconclusive."""


class Step(NamedTuple):
    """One source frame and its result. A frame that was not analysed has the previous result, without its events."""

    decoded: DecodedFrame
    is_analysed: bool
    result: FrameResult
    size: Size
    """Size of the source frames."""

    def get_track_rows(self) -> list[tuple[int, int, float, float, float, float]]:
        """Return the first MOTChallenge columns per person: frame, id, left, top, width, height, in source pixels."""
        width, height = self.size
        return [
            (self.decoded.number, track_id, box[0] * width, box[1] * height, box[2] * width, box[3] * height)
            for track_id, box in self.result.predict_boxes(self.decoded.time_s, "person").items()
            if box[2] > 0 and box[3] > 0
        ]


class DetectorClient(Protocol):
    """One camera's interface to the detector: a `Detector`, or a channel to the daemon's worker."""

    @property
    def manifest(self) -> OperatingPoint:
        """Input size and confidence threshold of the detector."""

    def exchange(self, requests: Sequence[DetectionRequest]) -> Sequence[DetectionResponse]:
        """Submit `requests`, and return the responses that are ready."""


class Runner:
    """Sampler and pipeline of one camera, with a model, a detector or both.

    `memory` and `estimator` carry the view state and the perspective estimate over from a previous runner.
    """

    def __init__(
        self,
        model: Model | None,
        settings: WatchSettings,
        memory: ViewMemory | None = None,
        detector: DetectorClient | None = None,
        estimator: PerspectiveEstimator | None = None,
    ) -> None:
        self._model = model
        self._detector = detector
        self._operating_point = detector.manifest if detector else None
        self.estimator = estimator or PerspectiveEstimator()
        stages = build_stages(model, settings, self._operating_point, self.estimator)
        self.pipeline = Pipeline(settings, model.references if model else [], stages, memory)

    def warm_up(self) -> None:
        """Load or compile the kernels. Call this before the stream starts, since it blocks for seconds."""
        warm_up(build_stages(self._model, self.pipeline.settings, self._operating_point), self.pipeline.settings)

    def analyse(self, frame: Frame) -> FrameResult:
        """Run `frame` through the pipeline, and exchange requests and responses with the detector."""
        result = self.pipeline.analyse(frame)
        if self._detector:
            for response in self._detector.exchange(result.requests):
                self.pipeline.add_response(response)
        return result

    def iter_steps(self, decoded_frames: Iterable[DecodedFrame], source: str) -> Iterator[Step]:
        """Yield a `Step` for each of `decoded_frames`. `source` names the stream in error messages.

        The caller must call `pipeline.finish` after the final stream has ended.
        """
        sampler = FrameSampler(self._model.manifest.rate_fps if self._model else MAX_RATE_FPS)
        result = FrameResult()
        size = (0, 0)
        last_check_s = 0.0
        for decoded_frame in decoded_frames:
            is_analysed = sampler.accept_frame(decoded_frame.time_s)
            if is_analysed:
                if decoded_frame.frame.size != size or decoded_frame.time_s > last_check_s + ASPECT_CHECK_INTERVAL_S:
                    size = decoded_frame.frame.size
                    last_check_s = decoded_frame.time_s
                    if self._model:
                        self._model.check_aspect_ratio(decoded_frame.frame, source)
                result = self.analyse(decoded_frame.frame)
            elif result.events:
                result = result._replace(events=())
            yield Step(decoded_frame, is_analysed, result, size)
