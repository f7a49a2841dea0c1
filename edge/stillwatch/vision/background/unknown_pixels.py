"""Initialisation, from the first live frame, of background pixels that privacy masks hid during the fit."""

import numpy as np

from stillwatch.vision.background.foreground import Planes
from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.kernel import Float32Array

DEFAULT_DEVIATION = 2.0
"""Initial luma deviation of a pixel with only one observation, in grey levels."""


def fill_unknown_pixels(state: Float32Array, planes: Planes) -> None:
    """Fill the unknown pixels of `state` (4, height, width) from `planes`, scaled to the background's illumination.

    An unknown pixel is 0 in all planes, which is not a valid YCbCr colour.
    """
    unknown_mask = ~state.any(axis=0)
    if not unknown_mask.any():
        return
    frame_levels = np.maximum(planes[0][~unknown_mask] - BLACK_LEVEL, 1)
    background_levels = np.maximum(state[0][~unknown_mask] - BLACK_LEVEL, 1)
    ratios = frame_levels / background_levels
    gain = float(np.median(ratios)) if ratios.size else 1.0
    for index, neutral_level in enumerate((BLACK_LEVEL, 128.0, 128.0)):
        state[index][unknown_mask] = (planes[index][unknown_mask] - neutral_level) / gain + neutral_level
    state[3][unknown_mask] = DEFAULT_DEVIATION
