"""Copy-paste augmentation: training images made by pasting people from the footage onto the camera's background.

One recorded walker yields crowds with varied clothing, at every position, in colour and in infrared, beside
distractors. Every label is exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from stillwatch.vision.background.foreground import Foreground
from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.background.model import Background
from stillwatch.vision.detection.perspective import Perspective
from stillwatch.vision.geometry import CUTOUT_EXTENT, compute_figure_box, to_slices
from stillwatch.vision.kernel import Array, UInt8Array
from stillwatch_trainer.people.training_images import TrainingImage
from stillwatch_trainer.people.walkers import clean_mask

MIN_VISIBLE_FRACTION = 0.6
"""Minimum visible fraction of a positive example. A more occluded person is neither positive nor negative."""
MAX_CROWD_AREA_FRACTION = 0.2
"""Fraction of the image's area that the windows of pasted people may cover."""
_NO_PERSON = -1
"""Value in an instance map of the pixels that show no pasted person."""


@dataclass(frozen=True)
class Cutout:
    """A segmented person, and the gain of the source frame."""

    pixels: Array
    """Y, Cb, Cr and opacity, as float32 (height, width, 4). The person is centred, and fills the height."""
    gain: float


def extract_cutout(foreground: Foreground, figure: Array) -> Cutout | None:
    """Return the person at `figure` (x, foot_y, height), or None if the mask is truncated, too sparse or too dense."""
    x, foot_y, height = figure
    rows, columns = to_slices(compute_figure_box(x, foot_y, height, CUTOUT_EXTENT))
    mask = clean_mask(np.ascontiguousarray(foreground.mask[rows, columns]), round(height / 8))
    is_truncated = mask.shape[0] < height - 1.5 or mask.shape[1] < 2 * CUTOUT_EXTENT[0] * height - 1.5
    if is_truncated or not 0.18 < mask.mean() < 0.6:
        return None
    opacity = np.minimum(cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0.6) * 1.3, 1)
    return Cutout(np.dstack([*(plane[rows, columns] for plane in foreground.planes), opacity]), foreground.gain)


class CopyPasteAugmenter:
    """Seeded generator of training images of `size`, in which `cutouts` are scaled by `perspective`."""

    def __init__(self, cutouts: Sequence[Cutout], perspective: Perspective, size: tuple[int, int]) -> None:
        self._cutouts = cutouts
        self._perspective = perspective
        self._size = size
        self._rng = np.random.default_rng(0)
        lattice = perspective.build_lattice(size)
        # The lattice is densest where people are smallest. These weights remove that bias from the examples.
        weights = lattice[:, 2] * np.exp(-2 * np.log(lattice[:, 2] / perspective.typical) ** 2)
        self._candidate_figures = self._rng.choice(lattice, 5000, p=weights / weights.sum())

    def generate_image(self, background: UInt8Array, gain: float) -> TrainingImage:
        """Return a random crowd pasted onto `background`, which has the layout of `estimate_background`."""
        canvas = np.dstack(list(background[:3])).astype(np.float32)
        instance_map = np.full(canvas.shape[:2], _NO_PERSON, np.int32)
        if self._rng.random() < 0.6:
            self._paste_distractor(canvas, instance_map, gain)
        figures = sorted(self._sample_crowd(), key=lambda figure: figure[1])
        areas_px = [
            self._paste_pixels(canvas, instance_map, self._sample_person_pixels(gain), tuple(figure), instance_id=index)
            for index, figure in enumerate(figures)
        ]
        visible_areas_px = np.bincount(instance_map.ravel() + 1, minlength=len(figures) + 1)[1:]
        is_visible = visible_areas_px >= MIN_VISIBLE_FRACTION * np.array(areas_px)
        background, gain = self._randomise_lighting(canvas, background, gain)
        luma, cb, cr = np.clip(canvas, 0, 255).round().astype(np.uint8).transpose(2, 0, 1).copy()
        background_model = Background(background, self._perspective.typical)
        foreground = background_model.compute_foreground_from_planes((luma, cb, cr), gain)
        return TrainingImage(foreground, np.array(figures)[is_visible], np.array(figures)[~is_visible])

    def _sample_figure(self) -> Array:
        return np.array(self._candidate_figures[self._rng.integers(len(self._candidate_figures))], float)

    def _sample_crowd(self) -> list[Array]:
        """Return up to 10 figures (x, foot_y, height), some of which are adjacent to the previous one."""
        rng = self._rng
        figures: list[Array] = []
        remaining_area_px = MAX_CROWD_AREA_FRACTION * self._size[0] * self._size[1]
        while len(figures) < 10 and remaining_area_px > 0:
            figure = self._sample_figure()
            if figures and rng.random() < 0.4:
                figure = figures[-1] + figures[-1][2] * rng.normal(0, (0.3, 0.25, 0))
            figure[2] = self._perspective.predict_search_height(*figure[:2]) * rng.uniform(0.88, 1.1)
            remaining_area_px -= 0.75 * figure[2] ** 2
            figures.append(figure)
        return figures

    def _sample_person_pixels(self, gain: float) -> Array:
        """Return the pixels of a random cutout at `gain`, randomly mirrored and with randomly recoloured clothes."""
        rng = self._rng
        cutout = self._cutouts[int(rng.integers(len(self._cutouts)))]
        pixels = cutout.pixels[:, :: 1 if rng.random() < 0.5 else -1].copy()
        pixels[..., 0] = (pixels[..., 0] - BLACK_LEVEL) * cutout.gain / gain + BLACK_LEVEL
        for top_fraction, bottom_fraction in ((0.15, 0.53), (0.53, 0.96)):
            garment = pixels[round(top_fraction * len(pixels)) : round(bottom_fraction * len(pixels))]
            if rng.random() < 0.4 and garment[..., 3].sum() > 0:
                mean_colour = np.average(garment[..., :3].reshape(-1, 3), axis=0, weights=garment[..., 3].ravel())
                new_colour = BLACK_LEVEL + 200 * rng.random() ** 2 / gain, *rng.normal(128, 9 / gain, 2)
                garment[..., :3] = new_colour + (garment[..., :3] - mean_colour) * rng.uniform(0.4, 1)
        return pixels

    def _paste_distractor(self, canvas: Array, instance_map: Array, gain: float) -> None:
        """Paste a distractor: a shape the size of an animal, a vehicle or a shrub, or a patch of light."""
        rng = self._rng
        x, foot_y, height = self._sample_figure()
        type_selector = rng.random()
        if type_selector < 0.3:
            pixels = np.rot90(self._sample_person_pixels(gain))
            scale = rng.uniform(0.3, 1)
        elif type_selector < 0.45:
            pixels = self._sample_person_pixels(gain)
            scale = rng.uniform(0.3, 0.55)
        else:
            pixels = self._draw_shapes(gain, should_draw_rectangles=type_selector < 0.8)
            scale = rng.uniform(0.6, 1.8)
        self._paste_pixels(canvas, instance_map, pixels, (x, foot_y, height * scale), instance_id=_NO_PERSON)

    def _draw_shapes(self, gain: float, *, should_draw_rectangles: bool) -> Array:
        """Return random rectangles or circles, in the layout of `Cutout.pixels`."""
        rng = self._rng
        height = 40
        width = round(40 * rng.uniform(0.7, 3))
        pixels = np.zeros((height, width, 4), np.float32)
        for index in range(rng.integers(2, 30)):
            colour = BLACK_LEVEL + 220 * rng.random() / gain, *rng.normal(128, 8, 2), 1.0
            top_left, bottom_right = np.sort(rng.uniform(0, (width, height), (2, 2)), axis=0).astype(int).tolist()
            if index == 0 and should_draw_rectangles:
                cv2.rectangle(pixels, (0, top_left[1] // 2), (width, height), colour, cv2.FILLED)
            elif should_draw_rectangles:
                cv2.rectangle(pixels, top_left, bottom_right, colour, cv2.FILLED)
            else:
                cv2.circle(pixels, bottom_right if index % 2 else top_left, int(rng.integers(1, 6)), colour, cv2.FILLED)
        return pixels

    def _paste_pixels(
        self, canvas: Array, instance_map: Array, pixels: Array, figure: Sequence[float], *, instance_id: int
    ) -> int:
        """Blend `pixels` into `canvas` at `figure`, and return their opaque area, including any outside the canvas."""
        x, foot_y, height = figure
        width = pixels.shape[1] * height / len(pixels) * self._rng.uniform(0.85, 1.2)
        size = max(round(width), 2), max(round(height), 2)
        interpolation = cv2.INTER_AREA if height < len(pixels) else cv2.INTER_LINEAR
        pixels = cv2.resize(np.ascontiguousarray(pixels, np.float32), size, interpolation=interpolation)
        if self._rng.random() < 0.3:
            self._draw_shadow(canvas, x, foot_y, height)
        left = round(x - size[0] / 2)
        top = round(foot_y - size[1])
        slices = to_slices((left, top, left + size[0], top + size[1]))
        target = canvas[slices]
        source = pixels[max(-top, 0) :, max(-left, 0) :][: target.shape[0], : target.shape[1]]
        target += (source[..., :3] - target) * source[..., 3:]
        instance_map[slices][source[..., 3] > 0.5] = instance_id
        return int((pixels[..., 3] > 0.5).sum())

    def _draw_shadow(self, canvas: Array, x: float, foot_y: float, height: float) -> None:
        """Draw a shadow or a reflection from (`x`, `foot_y`) in a random direction."""
        mask = np.zeros(canvas.shape[:2], np.uint8)
        start_point = round(x), round(foot_y - 0.03 * height)
        end_point = np.array([x, foot_y]) + height * self._rng.normal(0, (0.45, 0.25))
        thickness = max(round(height / 7), 1)
        cv2.line(mask, start_point, end_point.round().astype(int).tolist(), color=1, thickness=thickness)
        canvas[mask > 0, 0] = (canvas[mask > 0, 0] - BLACK_LEVEL) * self._rng.uniform(0.45, 0.85) + BLACK_LEVEL

    def _randomise_lighting(self, canvas: Array, background: UInt8Array, gain: float) -> tuple[UInt8Array, float]:
        """Randomly desaturate, dim and add noise to `canvas` in place. Return the matching background and gain."""
        rng = self._rng
        background = background.copy()
        if rng.random() < 0.2:
            canvas[..., 1:] = 128
            background[1:3] = 128
        brightness = rng.uniform(0.4, 1) if rng.random() < 0.2 else 1.0
        canvas -= (BLACK_LEVEL, 128, 128)
        canvas *= brightness
        canvas += (BLACK_LEVEL, 128, 128)
        canvas[..., 0] += rng.standard_normal(canvas.shape[:2], np.float32) * rng.uniform(0.5, 3)
        return background, gain / brightness
