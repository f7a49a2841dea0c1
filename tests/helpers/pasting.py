"""Compositing of synthetic objects into real clips, at positions where a tracked person stops and then leaves."""

import math
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import cv2
import numpy as np

from stillwatch.vision.geometry import compute_overlap_ratio, expand_box, to_slices
from stillwatch.vision.sampler import FrameSampler
from tests.helpers.clips import replace_pixels
from tests.helpers.disturbances import add_noise

SIZES = {
    "parcel": (0.2, 0.15),
    "rucksack": (0.2, 0.28),
    "holdall": (0.38, 0.2),
    "suitcase": (0.28, 0.4),
    "trunk": (0.33, 0.55),
}
"""Object (width, height) in body heights. The trunk is hip-high."""
COLOURS = {
    "black": (28, 26, 25),
    "cardboard": (95, 140, 180),
    "red": (40, 35, 150),
    "navy": (95, 50, 30),
    "white": (215, 220, 220),
    "faint": None,
}
"""Object colours in BGR. A faint object has the mean colour of its background, offset by 30 grey levels."""
MIN_PERSON_HEIGHT_PX = 40
"""Minimum height of the owner. At a smaller scale, a parcel covers only a few pixels."""
LEAD_IN_S = 5.0
"""Time from the start of a trial to the person's stop."""
UNATTENDED_S = 9.0
"""Time for which the object is unattended before the trial ends."""
REPEAT_S = 10.0
"""Time for which the clip's last frame is repeated, so that late trials can complete."""


class StopPosition(NamedTuple):
    """Position and height of a stationary person, in source pixels. Nobody stays nearby after `unattended_from_s`."""

    time_s: float
    x: float
    foot_y: float
    height: float
    unattended_from_s: float


def sample_and_extend_frames(decoded_frames, duration_s=REPEAT_S):
    """Yield the frames sampled at 10 fps, then repeat the last frame with new noise for `duration_s`."""
    sampler = FrameSampler(10)
    rng = np.random.default_rng(0)
    for last_frame in decoded_frames:
        if sampler.accept_frame(last_frame.time_s):
            yield last_frame
    bgr = last_frame.image.to_ndarray(format="bgr24")
    for index in range(1, round(10 * duration_s) + 1):
        noisy_image = add_noise(bgr, rng, 2)
        yield replace_pixels(last_frame, noisy_image, last_frame.number + index, last_frame.time_s + index / 10)


def get_person_boxes(step):
    """Return the xyxy box of each person in `step` by track id, in source pixels."""
    return {track_id: (x, y, x + width, y + height) for _, track_id, x, y, width, height in step.get_track_rows()}


def _compute_ground_distance(box, x, foot_y, height):
    """Return the distance from `box` to (`x`, `foot_y`) in units of `height`, doubling y for foreshortening."""
    return math.hypot((box[0] + box[2]) / 2 - x, 2 * (box[3] - foot_y)) / height


def _find_stationary_boxes(boxes_by_time):
    """Return the entries of `boxes_by_time` that are within 0.3 body heights of their position 1 s earlier."""
    times_s = list(boxes_by_time)
    return {
        time_s: {
            track_id: box
            for track_id, box in boxes_by_time[time_s].items()
            if (earlier_box := boxes_by_time[times_s[np.searchsorted(times_s, time_s - 1)]].get(track_id))
            and time_s > 1
            and _compute_ground_distance(earlier_box, (box[0] + box[2]) / 2, box[3], box[3] - box[1]) < 0.3
        }
        for time_s in times_s
    }


def find_stop_positions(boxes_by_time, size):
    """Return the distinct positions at which a person stops and then leaves, in time order.

    `boxes_by_time` maps each frame time to the person boxes by track id. `size` is the frame's (width, height).
    """
    stationary_boxes = _find_stationary_boxes(boxes_by_time)
    positions = []
    for time_s in reversed(stationary_boxes):
        for track_id, (left, top, right, foot_y) in stationary_boxes[time_s].items():
            x = (left + right) / 2
            height = foot_y - top
            is_in_frame = 0.3 * height < x < size[0] - 0.3 * height and top > 2 and foot_y < size[1] - 0.06 * height
            is_duplicate = any(
                abs(time_s - position.time_s) < 4 and abs(x - position.x) < height for position in positions
            )
            if not is_in_frame or is_duplicate or height < MIN_PERSON_HEIGHT_PX or right - left > 0.6 * height:
                continue
            unattended_from_s = time_s
            later_s = time_s
            for later_s in (frame_time_s for frame_time_s in boxes_by_time if frame_time_s > time_s):
                owner_box = boxes_by_time[later_s].get(track_id)
                has_bystander = any(
                    _compute_ground_distance(box, x, foot_y, height) < 1 for box in stationary_boxes[later_s].values()
                )
                if has_bystander or (owner_box and _compute_ground_distance(owner_box, x, foot_y, height) < 1.6):
                    unattended_from_s = later_s
                if unattended_from_s > time_s + 8 or later_s > unattended_from_s + UNATTENDED_S:
                    break
            position = StopPosition(
                time_s=time_s, x=x, foot_y=foot_y, height=height, unattended_from_s=unattended_from_s
            )
            if later_s > unattended_from_s + UNATTENDED_S and _has_departed(boxes_by_time, track_id, position, size):
                positions.append(position)
    return positions[::-1]


def _has_departed(boxes_by_time, track_id, position, size):
    """Return True if `track_id` moves away from `position` or leaves the frame, and False if it is only lost."""
    track_boxes = [
        boxes[track_id] for time_s, boxes in boxes_by_time.items() if time_s >= position.time_s and track_id in boxes
    ]
    return any(
        _compute_ground_distance(box, position.x, position.foot_y, position.height) > 1
        or compute_overlap_ratio(box, (0, 0, *size)) < 0.8
        for box in track_boxes[1:]
    )


@dataclass
class PastedObject:
    """Synthetic object that appears near the person's foot point 0.5 s before `position.time_s`."""

    position: StopPosition
    size: str
    colour: str
    is_half_hidden: bool
    seed: int

    @classmethod
    def from_index(cls, position, index):
        """Return object number `index` of a sequence that cycles sizes and colours. Every third is half hidden."""
        return cls(
            position=position,
            size=list(SIZES)[index % 5],
            colour=list(COLOURS)[(index + index // 6) % 6],
            is_half_hidden=index % 3 == 2,
            seed=index,
        )

    @property
    def visibility(self):
        return "half hidden" if self.is_half_hidden else "in the open"

    @property
    def box(self):
        """Bounding box as xyxy in source pixels."""
        rng = np.random.default_rng(self.seed)
        person_height = self.position.height
        width, height = np.multiply(SIZES[self.size], person_height)
        x = self.position.x + person_height * rng.uniform(-0.28, 0.28)
        bottom = self.position.foot_y + person_height * rng.uniform(-0.04, 0.04)
        return tuple(max(round(edge), 0) for edge in (x - width / 2, bottom - height, x + width / 2, bottom))

    def generate_frames(self, decoded_frames, boxes_by_time):
        """Yield the trial's frames with the object composited. People who are closer to the camera occlude it."""
        start_s = self.position.time_s - LEAD_IN_S
        end_s = self.position.unattended_from_s + UNATTENDED_S
        frames = [
            frame for frame in takewhile(lambda frame: frame.time_s <= end_s, decoded_frames) if frame.time_s >= start_s
        ]
        object_box = self.box
        rng = np.random.default_rng(self.seed)
        region = to_slices(object_box)
        images = [frame.image.to_ndarray(format="bgr24") for frame in frames]
        overlapping_boxes = [
            [
                box
                for box in boxes_by_time[frame.time_s].values()
                if compute_overlap_ratio(object_box, expand_box(box, 3))
            ]
            for frame in frames
        ]
        empty_patches = [bgr[region] for bgr, boxes in zip(images, overlapping_boxes, strict=True) if not boxes]
        background = np.median(empty_patches or [images[-1][region]], axis=0)
        pixels, opacity = self._render_object(background, images[-1], rng)
        for frame, bgr, boxes in zip(frames, images, overlapping_boxes, strict=True):
            if frame.time_s >= self.position.time_s - 0.5:
                alpha = opacity.copy()
                if any(box[3] > object_box[3] for box in boxes):
                    person_mask = (np.abs(bgr[region] - background).max(axis=2) > 25).astype(np.uint8)
                    alpha[cv2.morphologyEx(person_mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0] = 0
                noisy_pixels = pixels + rng.normal(0, 1.5, (*alpha.shape, 1))
                bgr = bgr.copy()
                bgr[region] = (bgr[region] + (noisy_pixels - bgr[region]) * alpha[..., None]).clip(0, 255)
            yield replace_pixels(frame, bgr, frame.number, frame.time_s - frames[0].time_s)

    def _render_object(self, background, image, rng):
        """Return the object's BGR pixels and opacity, at the size of `background` and the brightness of `image`.

        The object is a rounded, shaded shape with creases and a strap.
        """
        height, width = background.shape[:2]
        mean_colour = background.mean(axis=(0, 1))
        brightness = min(np.percentile(image, 90) / 190, 1)
        if COLOURS[self.colour]:
            colour = np.multiply(COLOURS[self.colour], brightness)
        else:
            colour = mean_colour + (30 if mean_colour.mean() < 110 else -30)
        is_monochrome = np.ptp(image[::8, ::8], axis=2).mean() < 3
        if is_monochrome:
            colour = np.full(3, colour.mean())
        y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        creases = cv2.resize(rng.normal(0, 0.06, (5, 5)), (width, height), interpolation=cv2.INTER_CUBIC)
        shading = 1 - 0.1 * y + 0.05 * x + creases - 0.2 * (np.abs(x - rng.uniform(-0.5, 0.5)) < 0.1)
        exponent = 3 if self.size in ("rucksack", "holdall") else 10
        mask = np.abs(x) ** exponent + np.abs(y) ** exponent < 1.1
        if self.is_half_hidden:
            mask &= (x, -x, y)[rng.integers(3)] <= 0
        return shading[..., None] * colour, cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0.6)

    def is_detected_by(self, event, size):
        """Return True if the box of `event` overlaps this object in a frame of `size` (width, height)."""
        left, top, width, height = np.multiply(event.box, (*size, *size))
        return compute_overlap_ratio((left, top, left + width, top + height), expand_box(self.box, 3)) > 0.3
