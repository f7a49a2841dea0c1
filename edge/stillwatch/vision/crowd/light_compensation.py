"""Contrast compensation for local brightening.

Horn-Schunck flow increases with contrast, so headlights or sunlight would otherwise inflate the measured speed.
"""

import math

import cv2
import numpy as np

from stillwatch.vision.background.lighting import BLACK_LEVEL
from stillwatch.vision.crowd import tuning
from stillwatch.vision.kernel import Array, Float32Array
from stillwatch.vision.view.check import View


class LightCompensator:
    """Comparison of each image cell's brightness with its moving average, at the standard exposure."""

    def __init__(self) -> None:
        self._brightness = self._mean_brightness = np.zeros(tuning.LIGHT_GRID_SIZE[::-1])
        self._time_s = -math.inf

    def update(self, light: Array, view: View) -> None:
        """Update the cell brightness and its moving average from `light`, the low-frequency layer of `view`."""
        cells = cv2.resize(light[::4, ::4], tuning.LIGHT_GRID_SIZE, interpolation=cv2.INTER_AREA)
        self._brightness = (np.maximum(cells, 2 * BLACK_LEVEL) - BLACK_LEVEL) * view.gain
        rate = -math.expm1((self._time_s - view.frame.time_s) / tuning.LIGHT_TIME_CONSTANT_S)
        self._time_s = view.frame.time_s
        self._mean_brightness = self._mean_brightness + (self._brightness - self._mean_brightness) * rate

    def compensate_contrast(self, detail: Float32Array) -> Float32Array:
        """Return the high-frequency layer `detail`, scaled to its contrast without the added light."""
        gains = np.minimum(tuning.BRIGHTNESS_TOLERANCE * self._mean_brightness / self._brightness, 1, dtype=np.float32)
        return detail if gains.min() == 1 else np.asarray(detail * cv2.resize(gains, detail.shape[::-1]), np.float32)
