import numpy as np
import pytest

from stillwatch.vision.crowd.light_compensation import LightCompensator
from stillwatch.vision.frame import Frame
from stillwatch.vision.view.check import View


def compute_contrast_gains(*light_frames):
    """Return each pixel's contrast gain after `light_frames`, which are (time_s, light) pairs."""
    compensator = LightCompensator()
    for time_s, light in light_frames:
        compensator.update(light, View(Frame(time_s, light, (light, light)), 1.0, 0.1))
    return compensator.compensate_contrast(np.ones(light.shape, np.float32))


def test_contrast_is_reduced_only_where_brightness_recently_increased():
    uniform_light = np.full((120, 160), 92, np.uint8)
    left_bright_light = np.hstack([uniform_light[:, :64] + 80, uniform_light[:, 64:] - 30])
    gains = compute_contrast_gains((0, uniform_light), (0.1, left_bright_light))
    assert gains[60, 10] == pytest.approx(0.58, abs=0.02)
    assert gains[60, 150] == 1
    assert compute_contrast_gains((0, uniform_light), (0.1, left_bright_light), (60, left_bright_light)).min() == 1
