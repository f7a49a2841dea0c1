"""The state of one track, and the immutable view of it that rules and results receive."""

import math
from collections import deque
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from stillwatch.vision.detection.detections import Measurement
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import PERSON_ASPECT, Xyxy, compute_figure_box, get_center, get_longest_side
from stillwatch.vision.kinds import LABELS, Label
from stillwatch.vision.tracking import tuning
from stillwatch.vision.tracking.kalman import AxisFilter
from stillwatch.vision.tracking.reference_patch import ReferencePatch

ROTATION_PRIORS = {0: 2.0, 1: 0.6, 3: 0.5}
"""Expected margin of a request for a tilted track, by its quarter turns, before that rotation has been tried."""
MAX_HOG_SCORE = 3.0
"""Cap on the integral of the HOG-SVM's evidence over time. A location that only flickers exhausts it."""


class TrackState(Enum):
    """The states of a track. `docs/architecture.md` shows the transitions."""

    TENTATIVE = auto()
    CONFIRMED = auto()
    STATIONARY = auto()
    LOST = auto()


class Flow(NamedTuple):
    """Medians of the optical flow in a box, in pixels per second."""

    x: float = 0.0
    y: float = 0.0
    upper_y: float = 0.0
    """The y velocity of the head and shoulders."""
    deviation: float = 0.0
    """The points' distance from the median velocity, which is large in a change of pose or an occlusion."""


class Track(NamedTuple):
    """A confirmed or stationary track in one frame, in pixels of the working image."""

    id: int
    x: float
    foot_y: float
    height: float
    velocity: tuple[float, float] = (0.0, 0.0)
    """The x and y velocity, in pixels per second."""
    is_measured: bool = True
    """False while the position is only predicted."""
    aspect: float = PERSON_ASPECT
    """Width over height."""
    label: Label = "person"
    descent_px_s: float = 0.0
    """Downward optical flow of the head and shoulders, in pixels per second."""
    detected_s: float = math.inf
    """Time of its latest detection, by the detector or the HOG-SVM."""
    is_missed: bool = False
    """True if the detector missed it at the latest request."""
    tentative_path: Sequence[tuple[float, float]] = ()
    """Foot points before confirmation. Empty once the track is a second old."""
    is_parked: bool = False
    """True for a stationary vehicle, which keeps its zones but does not count as in view."""

    @property
    def figure(self) -> tuple[float, float, float]:
        """Center x, `foot_y` and height."""
        return self.x, self.foot_y, self.height

    @property
    def box(self) -> Xyxy:
        """Box at the time of the frame."""
        return self.predict_box(0.0)

    def predict_box(self, elapsed_s: float) -> Xyxy:
        """Return its box after `elapsed_s` at constant velocity."""
        x = self.x + self.velocity[0] * elapsed_s
        foot_y = self.foot_y + self.velocity[1] * elapsed_s
        return compute_figure_box(x, foot_y, self.height, (self.aspect / 2, 0, 0))


class TrackRecord:
    """The tracker's mutable state of one object. `label` is None for a foreground blob that is not yet classified."""

    def __init__(self, measurement: Measurement, time_s: float) -> None:
        self.origin = self.rest_position = self.requested_position = get_center(measurement.box)
        size = get_longest_side(measurement.box)
        self.x, self.y = (
            AxisFilter(position, (noise * size) ** 2, (speed * size) ** 2)
            for position, noise, speed in zip(self.origin, tuning.POSITION_NOISE, tuning.INITIAL_SPEED, strict=True)
        )
        self.set_box(measurement.box)
        self.id = 0
        self.state = TrackState.TENTATIVE
        self.label = measurement.label
        self.evidence = dict.fromkeys(LABELS, 0.0)
        self.colours = measurement.colours
        self.is_foreground = self.started_as_foreground = measurement.is_foreground
        self.created_s = self.detected_s = self.measured_s = self.moved_s = self.confirmed_s = time_s
        self.requested_s = self.descended_s = -math.inf
        self.match_count = 1
        self.hit_count = self.miss_count = self.retry_count = 0
        """Numbers of responses that contained it, of consecutive misses, and of consecutive inconclusive responses."""
        self.mean_margin = 0.0
        self.rotation_margins = dict(ROTATION_PRIORS)
        self.hog_score = MAX_HOG_SCORE
        self.overlap = 0.0
        """Largest fraction of its box that another confirmed track covers."""
        self.descent_px_s = 0.0
        self.has_moved = self.has_travelled = self.is_approaching = False
        self.patch: ReferencePatch | None = None
        """Pixels at the detector's latest hit, or at the first until it has moved."""
        self.initial_patch: ReferencePatch | None = None
        self.path: deque[tuple[float, float]] = deque(maxlen=100)

    @property
    def center(self) -> tuple[float, float]:
        """The estimated center. A detection's error in height moves it less than it moves the feet."""
        return self.x.position, self.y.position

    @property
    def speed(self) -> float:
        """The estimated speed, in sizes per second."""
        return math.hypot(self.x.velocity, self.y.velocity) / self.size

    @property
    def is_active(self) -> bool:
        """True for a classified object that has moved, is not lost and is not a parked vehicle."""
        return self.has_moved and self.state is not TrackState.LOST and not self.is_parked

    @property
    def is_parked(self) -> bool:
        """True for a stationary vehicle."""
        return self.state is TrackState.STATIONARY and self.label == "vehicle"

    @property
    def is_unchanged(self) -> bool:
        """True if its pixels are those of `patch`."""
        return self.patch is not None and self.patch.is_unchanged

    @property
    def is_descending(self) -> bool:
        """True if it has descended since shortly before its latest detection, so that its pose is unknown."""
        return self.descended_s > self.detected_s - 1

    @property
    def needs_flow(self) -> bool:
        """True if the detector has hit it, and it is neither lost nor at rest with unchanged pixels."""
        is_resting = self.is_unchanged and self.state is not TrackState.CONFIRMED and self.speed < 0.1
        return self.patch is not None and self.state is not TrackState.LOST and not is_resting

    def set_box(self, box: Xyxy) -> None:
        """Set the position and the shape to those of `box`."""
        self.x.position, self.y.position = get_center(box)
        self.height = box[3] - box[1]
        self.aspect = (box[2] - box[0]) / self.height
        self._update_box()

    def predict(self, elapsed_s: float, flow: Flow | None, perspective: Perspective | None) -> None:
        """Advance by `elapsed_s`, with the velocity that optical `flow` measured if there is one."""
        expected_height = self._get_expected_height(perspective)
        for index, axis in enumerate((self.x, self.y)):
            process_noise = (tuning.PROCESS_NOISE[index] * self.size) ** 2
            if flow is None:
                axis.predict(elapsed_s, process_noise)
                continue
            drift = (tuning.FLOW_DRIFT * self.size) ** 2 * (0.3 + self.speed + 2 * self.overlap) * elapsed_s
            drift += (flow.deviation * elapsed_s) ** 2
            variance = (tuning.FLOW_NOISE * self.size * (1 + 4 * self.overlap)) ** 2
            axis.integrate_velocity(flow[index], variance, elapsed_s, process_noise, drift)
        if flow is None:
            self.height *= self._get_expected_height(perspective) / expected_height
        self._update_box()

    def correct(
        self,
        measurement: Measurement,
        prior_box: Xyxy,
        size_gain: float,
        aspect: float | None = None,
        perspective: Perspective | None = None,
    ) -> None:
        """Apply the residual of `measurement` against `prior_box`, the track's box in the measured frame.

        `aspect` is the measured aspect ratio, if the source measures one.
        """
        is_any_pose = aspect is not None and self.is_descending
        noise_factor = 1.0 if is_any_pose else 1 + max(1 - measurement.evidence, 0) + self.overlap
        expected_height = self._get_expected_height(perspective)
        for axis, measured, prior, noise in zip(
            (self.x, self.y), get_center(measurement.box), get_center(prior_box), tuning.POSITION_NOISE, strict=True
        ):
            axis.correct_position(measured - prior, (noise * noise_factor * get_longest_side(measurement.box)) ** 2)
        self.match_count += 1
        self.is_foreground = measurement.is_foreground
        gain = max(size_gain, 1 / self.match_count) / noise_factor**2
        measured_height = (measurement.box[3] - measurement.box[1]) * self.height / (prior_box[3] - prior_box[1])
        self.height *= self._get_expected_height(perspective) / expected_height
        self.height += gain * (measured_height - self.height)
        if aspect:
            self.aspect *= (aspect / self.aspect) ** gain
        self._update_box()

    def blend_colours(self, measurement: Measurement, elapsed_s: float) -> None:
        """Average the histograms of `measurement` into the track's, unless another track's pixels are mixed in."""
        if self.overlap < 0.1:
            weight = max(elapsed_s / tuning.COLOUR_TIME_CONSTANT_S, 1 / self.match_count)
            self.colours = np.sqrt(self.colours**2 * (1 - weight) + measurement.colours**2 * weight)

    def record_margin(self, quarter_turns: int, margin: float) -> None:
        """Store the `margin` of a request with `quarter_turns`. Those of the other rotations decay to their priors."""
        for turns, prior in ROTATION_PRIORS.items():
            previous = self.rotation_margins[turns]
            self.rotation_margins[turns] = margin if turns == quarter_turns else previous + (prior - previous) / 4

    def to_track(self, time_s: float) -> Track:
        """Return the view of this record at `time_s`."""
        return Track(
            id=self.id,
            x=self.x.position,
            foot_y=self.box[3],
            height=self.height,
            velocity=(self.x.velocity, self.y.velocity),
            is_measured=self.measured_s == time_s,
            aspect=self.aspect,
            label=self.label or "person",
            descent_px_s=self.descent_px_s,
            detected_s=self.detected_s,
            is_missed=self.miss_count > 0,
            tentative_path=tuple(self.path) if time_s - self.confirmed_s < 1 else (),
            is_parked=self.is_parked,
        )

    def _update_box(self) -> None:
        x, y = self.center
        half_width = self.aspect * self.height / 2
        half_height = self.height / 2
        self.box = x - half_width, y - half_height, x + half_width, y + half_height
        self.size = 2 * max(half_width, half_height)

    def _get_expected_height(self, perspective: Perspective | None) -> float:
        """Return the height of a typical person at this center, or 1 where perspective does not apply."""
        if perspective is None or self.label != "person":
            return 1.0
        return max(perspective.predict_height(*self.center) / (1 - perspective.per_y / 2), perspective.least / 2)
