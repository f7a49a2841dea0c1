"""Foreground extraction works from the first frame where the fitted background has unknown pixels."""

import numpy as np
import pytest

from stillwatch.vision.background.model import Background


@pytest.mark.parametrize("gain", [1.0, 0.6])
def test_unknown_pixels_are_filled_from_the_first_frame(gain):
    luma = np.random.default_rng(0).integers(100, 180, (120, 160), np.uint8)
    chroma = np.full_like(luma, 128)
    fitted_state = np.array([luma, chroma, chroma, np.full_like(luma, 2)])
    fitted_state[:, :, :70] = 0
    background = Background(fitted_state, 40)
    live_luma = ((luma - 12.0) * gain + 12).round().astype(np.uint8)
    assert background.compute_foreground_from_planes((live_luma, chroma, chroma), 1 / gain).is_blank

    live_luma[40:80, 20:36] = 250
    foreground = background.compute_foreground_from_planes((live_luma, chroma, chroma), 1 / gain)
    assert foreground.mask[40:80, 20:36].min() == 255
    assert foreground.area_px == pytest.approx(40 * 16, rel=0.05)
