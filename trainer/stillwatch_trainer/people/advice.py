"""Advice to the installer on how well a camera's view suits tracking."""

from collections.abc import Sequence

import numpy as np

from stillwatch.vision.geometry import Region
from stillwatch.vision.tracking.people import PeopleModel
from stillwatch_trainer.behaviour.segments import TrackedClip
from stillwatch_trainer.people.examples import compute_occlusion_fractions

ROW_NAMES = ("top", "middle", "bottom")
COLUMN_NAMES = ("left", "centre", "right")
MIN_TYPICAL_HEIGHT_PX = 26
"""Minimum recommended height of a typical person, in working pixels."""
MAX_TYPICAL_HEIGHT_FRACTION = 0.7
"""Maximum recommended height of a typical person, as a fraction of the image's height."""
MIN_HEIGHT_GRADIENT = 0.06
"""Increase in a person's height per pixel of y below which the camera is considered overhead."""
MAX_OCCLUDED_FRACTION = 0.3
"""Fraction of track boxes that may be over one third occluded before the view is considered crowded."""


def build_advice(tracked_clips: Sequence[TrackedClip], model: PeopleModel, ignored_region: Region) -> list[str]:
    """Return a message for each problem with the view that `tracked_clips` and `model` reveal."""
    width, height = model.size
    perspective = model.perspective
    figures_by_frame = [
        np.reshape([person[1:4] for person in people], (-1, 3)) for clip in tracked_clips for _, people in clip.frames
    ]
    figures = np.concatenate(figures_by_frame)
    cells = np.clip(figures[:, :2] * 3 // model.size, 0, 2).astype(int)
    figure_counts = np.bincount(cells[:, 1] * 3 + cells[:, 0], minlength=9).reshape(3, 3)
    unvisited_cell_names = []
    for row, column in np.argwhere(figure_counts < 5):
        x = (column + 0.5) / 3
        y = (row + 0.75) / 3
        can_fit_person = perspective.least <= perspective.predict_height(x * width, y * height) <= 1.3 * y * height
        if can_fit_person and not ignored_region.contains_point(x, y):
            unvisited_cell_names.append(f"{ROW_NAMES[row]} {COLUMN_NAMES[column]}")

    advice = []
    if unvisited_cell_names:
        advice.append(
            f"Nobody walked in these parts of the view: {', '.join(unvisited_cell_names)}. "
            "If people can, add a walk there."
        )
    if perspective.typical < MIN_TYPICAL_HEIGHT_PX:
        advice.append(
            "People are very small in this view, and many will be missed. Zoom in, or move the camera closer."
        )
    if perspective.typical > MAX_TYPICAL_HEIGHT_FRACTION * height:
        advice.append("People nearly fill this view, so speeds and distances are rough. Move the camera back.")
    if perspective.per_y < MIN_HEIGHT_GRADIENT:
        advice.append(
            "The camera seems to look steeply down, where people do not look upright. Tilt it to under 45 degrees."
        )
    if len(figures):
        occlusion_fractions = np.concatenate(
            [compute_occlusion_fractions(frame_figures) for frame_figures in figures_by_frame]
        )
        if np.mean(occlusion_fractions > 1 / 3) > MAX_OCCLUDED_FRACTION:
            advice.append(
                "People often hide each other, so tracks will swap. Mount the camera higher, and fit with --detector."
            )
    return advice
