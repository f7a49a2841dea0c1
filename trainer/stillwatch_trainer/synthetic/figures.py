"""Drawing of synthetic people, and of objects that must not be detected as people."""

import math
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from stillwatch.vision.kernel import UInt8Array

Colour = tuple[int, ...]
Point = tuple[float, float]
STRIDE_M = 1.5
"""Length of one gait cycle, which is two steps."""
SUBPIXEL_BITS = 4
"""Number of fractional bits in vertex coordinates, so that a slow figure moves smoothly."""


@dataclass(frozen=True)
class Appearance:
    """Shape, size and BGR colours of a figure."""

    shape: Literal["person", "car", "dog", "bag"] = "person"
    height_m: float = 1.7
    top_colour: Colour = (60, 60, 170)
    bottom_colour: Colour = (70, 45, 35)
    skin_colour: Colour = (110, 140, 190)
    stoop_times_s: tuple[float, ...] = ()
    """Times at which the person's stoops reach their maximum depth."""

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> "Appearance":
        """Return a person with a height and colours drawn from `rng`."""
        top_colour = rng.integers(20, 110, 3)
        top_colour[rng.integers(3)] += rng.integers(0, 130)
        skin_colour = np.multiply((110, 140, 190), rng.uniform(0.4, 1.0)).astype(int)
        bottom_colour = rng.integers(20, 90, 3)
        return cls(
            shape="person",
            height_m=rng.uniform(1.58, 1.85),
            top_colour=tuple(top_colour.tolist()),
            bottom_colour=tuple(bottom_colour.tolist()),
            skin_colour=tuple(skin_colour.tolist()),
        )

    def compute_stoop_depth(self, time_s: float) -> float:
        """Return the stoop depth at `time_s`, from 0 (upright) to 1."""
        return max((max(1 - abs(time_s - stoop_s) / 0.8, 0) for stoop_s in self.stoop_times_s), default=0.0)


@dataclass(frozen=True)
class Pose:
    """Position, scale and gait state of a figure in one frame."""

    foot_point: Point
    px_per_m: float
    velocity_m_s: Point
    travelled_m: float
    stoop_depth: float


class _FigureCanvas:
    """Drawing surface for one figure. Coordinates are in body heights from `foot_point`, with y upwards."""

    def __init__(self, image: UInt8Array, foot_point: Point, height_px: float) -> None:
        self._image = image
        self._foot_point = foot_point
        self._height_px = height_px

    def draw_polygon(self, colour: Colour, *points: Point) -> None:
        """Fill the convex polygon with vertices `points`."""
        vertices = (self._foot_point + np.multiply(points, (self._height_px, -self._height_px))) * 2**SUBPIXEL_BITS
        cv2.fillConvexPoly(self._image, vertices.round().astype(np.int32), colour, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_limb(self, colour: Colour, start: Point, end: Point, width: float) -> None:
        """Fill a trapezium that tapers from `width` at `start` to three quarters of it at `end`."""
        start_x, start_y = start
        end_x, end_y = end
        half_width = width / 2
        self.draw_polygon(
            colour,
            (start_x - half_width, start_y),
            (start_x + half_width, start_y),
            (end_x + 0.75 * half_width, end_y),
            (end_x - 0.75 * half_width, end_y),
        )

    def draw_ellipse(self, colour: Colour, x: float, y: float, radius_x: float, radius_y: float) -> None:
        """Fill a 12-sided approximation of the ellipse whose center is (`x`, `y`)."""
        angles = (index * math.pi / 6 for index in range(12))
        self.draw_polygon(
            colour, *((x + radius_x * math.cos(angle), y + radius_y * math.sin(angle)) for angle in angles)
        )

    def draw_shadow(self, radius: float) -> None:
        """Draw a soft elliptical ground shadow with horizontal `radius`, offset to the right."""
        radius_x = max(round(radius * self._height_px), 2)
        radius_y = max(round(0.07 * self._height_px), 1)
        left = round(self._foot_point[0] - 0.3 * radius_x)
        top = round(self._foot_point[1] - radius_y)
        y, x = np.ogrid[max(top, 0) : max(top + 2 * radius_y, 0), max(left, 0) : max(left + 2 * radius_x, 0)]
        patch = self._image[max(top, 0) :, max(left, 0) :][: y.shape[0], : x.shape[1]]
        opacity = np.clip(1 - ((x - left) / radius_x - 1) ** 2 - ((y - top) / radius_y - 1) ** 2, 0, 0.5)
        patch[:] = patch * (1 - 0.5 * opacity[: patch.shape[0], : patch.shape[1], None])


def draw_figure(image: UInt8Array, appearance: Appearance, pose: Pose) -> None:
    """Draw a figure with `appearance` and `pose`, and its shadow, on the BGR `image` in place."""
    canvas = _FigureCanvas(image, pose.foot_point, appearance.height_m * pose.px_per_m)
    canvas.draw_shadow(0.3)
    draw_shape = {"person": _draw_person, "car": _draw_car, "dog": _draw_dog, "bag": _draw_bag}[appearance.shape]
    draw_shape(canvas, appearance, pose)


def _draw_person(canvas: _FigureCanvas, appearance: Appearance, pose: Pose) -> None:
    swing = math.sin(2 * math.pi * pose.travelled_m / STRIDE_M)
    swing_x, swing_depth = (
        swing * component / max(math.hypot(*pose.velocity_m_s), 1.0) for component in pose.velocity_m_s
    )
    lean_x = 0.12 * pose.stoop_depth
    hip_y = 0.5 - 0.15 * pose.stoop_depth
    shoulder_y = 0.83 - 0.33 * pose.stoop_depth
    for side in (-1, 1):
        foot = (side * (0.05 + 0.13 * swing_x), max(side * 0.05 * swing_depth, 0))
        canvas.draw_limb(appearance.bottom_colour, (side * 0.05, hip_y), foot, width=0.1)
    canvas.draw_limb(appearance.top_colour, (lean_x, shoulder_y), (0, hip_y - 0.03), width=0.25)
    sleeve_colour = tuple(round(0.75 * value) for value in appearance.top_colour)
    for side in (-1, 1):
        hand = (lean_x + side * (0.14 - 0.07 * swing_x), shoulder_y - 0.36)
        canvas.draw_limb(sleeve_colour, (lean_x + side * 0.12, shoulder_y - 0.01), hand, width=0.06)
    canvas.draw_ellipse(appearance.skin_colour, 1.3 * lean_x, shoulder_y + 0.08, radius_x=0.058, radius_y=0.08)
    canvas.draw_ellipse((30, 35, 45), 1.3 * lean_x, shoulder_y + 0.13, radius_x=0.058, radius_y=0.04)


def _draw_car(canvas: _FigureCanvas, appearance: Appearance, _pose: Pose) -> None:
    canvas.draw_polygon(appearance.top_colour, (-1.4, 0.15), (1.4, 0.15), (1.35, 0.6), (-1.35, 0.6))
    canvas.draw_polygon(appearance.top_colour, (-0.9, 0.6), (0.8, 0.6), (0.5, 1), (-0.7, 1))
    for rear_x, front_x in ((-0.7, -0.1), (0, 0.55)):
        canvas.draw_polygon((50, 45, 40), (rear_x, 0.63), (front_x, 0.63), (0.8 * front_x, 0.93), (0.85 * rear_x, 0.93))
    for wheel_x in (-0.85, 0.85):
        canvas.draw_ellipse((25, 25, 25), wheel_x, 0.2, radius_x=0.21, radius_y=0.21)


def _draw_dog(canvas: _FigureCanvas, appearance: Appearance, pose: Pose) -> None:
    swing = 0.15 * math.sin(4 * math.pi * pose.travelled_m / STRIDE_M)
    heading_sign = math.copysign(1, pose.velocity_m_s[0])
    for x, side in ((-0.45, 1), (-0.4, -1), (0.4, 1), (0.45, -1)):
        canvas.draw_limb(appearance.top_colour, (x, 0.55), (x + side * swing, 0), width=0.12)
    canvas.draw_ellipse(appearance.top_colour, 0, 0.6, radius_x=0.62, radius_y=0.2)
    canvas.draw_ellipse(appearance.top_colour, 0.7 * heading_sign, 0.84, radius_x=0.22, radius_y=0.16)


def _draw_bag(canvas: _FigureCanvas, appearance: Appearance, _pose: Pose) -> None:
    canvas.draw_polygon(appearance.top_colour, (-0.5, 0), (0.5, 0), (0.42, 0.85), (-0.42, 0.85))
    canvas.draw_polygon(appearance.bottom_colour, (-0.2, 0.85), (0.2, 0.85), (0.15, 1), (-0.15, 1))
