"""Synthetic scene: a camera's view of flat ground, on which actors follow timed paths in metres."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from stillwatch.video.writer import open_video_writer
from stillwatch.vision.geometry import Size
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.synthetic.figures import Appearance, Pose, draw_figure

# With these camera parameters, the bottom image edge shows the ground at a depth of 14 m.
CAMERA_HEIGHT_M = 12.0
FOCAL_LENGTH_HEIGHTS = 1.65
"""Focal length in image heights."""
HORIZON_Y_HEIGHTS = -0.41
"""Y coordinate of the horizon in image heights."""
NEAR_M = 15.0
"""Minimum depth of the walkable ground."""
FAR_M = 29.0
"""Maximum depth of the walkable ground."""


@dataclass
class Actor:
    """Figure that follows a timed path."""

    appearance: Appearance
    path: Array
    """Waypoints (n, 3) of time_s, x_m (right of the center) and depth_m (from the camera).

    The actor exists from the first waypoint's time to the last's.
    """

    def __post_init__(self) -> None:
        self.path = np.asarray(self.path, float)
        self._travelled_m = np.concatenate([[0], np.linalg.norm(np.diff(self.path[:, 1:], axis=0), axis=1).cumsum()])

    def is_present(self, time_s: float) -> bool:
        """Return True if `time_s` is within the time range of `path`."""
        return bool(self.path[0, 0] <= time_s <= self.path[-1, 0])

    def compute_position(self, time_s: float) -> Array:
        """Return (x_m, depth_m) at `time_s`, interpolated linearly along `path`."""
        return np.array([np.interp(time_s, self.path[:, 0], self.path[:, axis]) for axis in (1, 2)])

    def compute_pose(self, time_s: float, size: Size) -> Pose:
        """Return the pose at `time_s`, projected into an image of `size`."""
        x_m, depth_m = self.compute_position(time_s)
        px_per_m = FOCAL_LENGTH_HEIGHTS / depth_m * size[1]
        velocity = (self.compute_position(time_s + 0.1) - self.compute_position(time_s - 0.1)) / 0.2
        return Pose(
            foot_point=(size[0] / 2 + x_m * px_per_m, HORIZON_Y_HEIGHTS * size[1] + CAMERA_HEIGHT_M * px_per_m),
            px_per_m=px_per_m,
            velocity_m_s=(velocity[0], velocity[1]),
            travelled_m=float(np.interp(time_s, self.path[:, 0], self._travelled_m)),
            stoop_depth=self.appearance.compute_stoop_depth(time_s),
        )


@dataclass
class Scene:
    """Deterministic synthetic video of `actors`."""

    duration_s: float
    actors: Sequence[Actor] = field(default_factory=list)
    size: Size = (480, 360)
    rate_fps: float = 10.0
    seed: int = 0
    """Seed of the background and the sensor noise. Scenes with the same seed simulate the same camera."""

    def compute_frame_times_s(self) -> Array:
        """Return the timestamp of each frame."""
        return np.arange(round(self.duration_s * self.rate_fps)) / self.rate_fps

    def render_frames(self) -> Iterator[tuple[float, UInt8Array]]:
        """Yield (time_s, image) for each frame, where the image is BGR uint8 (height, width, 3)."""
        rng = np.random.default_rng(self.seed)
        background = _render_background(self.size, rng)
        noise = rng.normal(0, 1.5, (self.size[1] + 64, self.size[0], 3)).round().astype(np.int8)
        for time_s in self.compute_frame_times_s().tolist():
            image = background.copy()
            figures = [
                (actor.compute_pose(time_s, self.size), actor.appearance)
                for actor in self.actors
                if actor.is_present(time_s)
            ]
            for pose, appearance in sorted(figures, key=lambda figure: figure[0].foot_point[1]):
                draw_figure(image, appearance, pose)
            frame_noise = noise[rng.integers(64) :][: self.size[1]]
            yield time_s, np.asarray(cv2.add(image, frame_noise, dtype=cv2.CV_8U))

    def save(self, path: Path) -> Path:
        """Encode the scene to the video file `path` and return `path`."""
        with open_video_writer(path, self.rate_fps) as write_frame:
            for time_s, image in self.render_frames():
                write_frame(image, time_s)
        return path

    def compute_ground_truth_boxes(self) -> Array:
        """Return MOTChallenge rows (frame, id, left, top, width, height) of the people whose centers are in view."""
        rows = []
        for frame_number, time_s in enumerate(self.compute_frame_times_s().tolist(), 1):
            for actor_id, actor in enumerate(self.actors, 1):
                if actor.appearance.shape == "person" and actor.is_present(time_s):
                    pose = actor.compute_pose(time_s, self.size)
                    x, foot_y = pose.foot_point
                    height = actor.appearance.height_m * pose.px_per_m
                    if 0 <= x < self.size[0] and 0 <= foot_y - height / 2 < self.size[1]:
                        rows.append((frame_number, actor_id, x - 0.2 * height, foot_y - height, 0.4 * height, height))
        return np.array(rows, float).reshape(-1, 6)


def _render_background(size: Size, rng: np.random.Generator) -> UInt8Array:
    """Return the empty scene at `size`: textured paving below a wall with windows.

    It is rendered at a fixed size and then resized, so that every resolution shows the same view.
    """
    width = 960
    height = 720
    texture = sum(
        cv2.resize(rng.normal(0, sigma, (frequency * 3, frequency * 4)), (width, height), interpolation=cv2.INTER_CUBIC)
        for frequency, sigma in ((2, 6), (12, 3), (60, 3))
    )
    image = np.clip(np.array([150, 158, 163]) + np.asarray(texture)[:, :, None], 0, 255).astype(np.uint8)
    for offset_m in range(-24, 40, 2):
        far_x, near_x = (width // 2 + round(offset_m * FOCAL_LENGTH_HEIGHTS / depth_m * height) for depth_m in (48, 14))
        cv2.line(image, (far_x, 0), (near_x, height), (128, 135, 140), 2, cv2.LINE_AA)
        row = round((HORIZON_Y_HEIGHTS + CAMERA_HEIGHT_M * FOCAL_LENGTH_HEIGHTS / max(offset_m, 1)) * height)
        cv2.line(image, (0, row), (width, row), (128, 135, 140), 2, cv2.LINE_AA)
    image[:80] = (95, 115, 160)
    for left in range(30, width, 110):
        image[15:60, left : left + 55] = rng.integers(60, 110)
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
