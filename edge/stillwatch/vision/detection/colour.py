"""Hue-saturation histograms of a person's clothing (the behaviour paper's equations 2 and 3).

The upper and lower body have one histogram each. Achromatic pixels are binned by brightness instead, since infrared
images have no chroma.
"""

import numpy as np

from stillwatch.vision.detection import tuning
from stillwatch.vision.frame import VIDEO_BLACK
from stillwatch.vision.kernel import Float32Array, UInt8Array, kernel

HISTOGRAM_BIN_COUNT = tuning.HUE_BIN_COUNT * tuning.SATURATION_BIN_COUNT + tuning.GREY_BIN_COUNT
"""Number of bins in the histogram of one half of the body."""
_FIRST_GREY_BIN = tuning.HUE_BIN_COUNT * tuning.SATURATION_BIN_COUNT


@kernel
def compute_colour_histograms(
    luma: UInt8Array,
    blue: UInt8Array,
    red: UInt8Array,
    mask: UInt8Array,
    min_weight: int,
    gain: float,
    figure: Float32Array,
    colours: Float32Array,
) -> None:
    """Fill `colours`, float32 (2 * HISTOGRAM_BIN_COUNT,), with the square roots of the normalised histograms.

    The dot product of two such vectors is their Bhattacharyya coefficient. `figure` is sampled on a grid, and each
    sample is weighted by its value in `mask` or by `min_weight`, whichever is larger.
    """
    x, foot_y, height = figure[0], figure[1], figure[2]
    colours[:] = 1e-4
    for row in range(tuning.SAMPLE_ROW_COUNT):
        sample_y = int(foot_y - height * (0.86 - 0.76 * row / (tuning.SAMPLE_ROW_COUNT - 1)))
        histogram = colours[2 * row // tuning.SAMPLE_ROW_COUNT * HISTOGRAM_BIN_COUNT :]
        for column in range(tuning.SAMPLE_COLUMN_COUNT):
            sample_x = int(x + height * 0.22 * (column / (tuning.SAMPLE_COLUMN_COUNT - 1) - 0.5))
            if (
                0 <= sample_y < luma.shape[0]
                and 0 <= sample_x < luma.shape[1]
                and (mask[sample_y, sample_x] or min_weight)
            ):
                weight, cb, cr = (
                    max(mask[sample_y, sample_x], min_weight) / 255,
                    blue[sample_y, sample_x] - 128.0,
                    red[sample_y, sample_x] - 128.0,
                )
                _add_sample(histogram, weight, (luma[sample_y, sample_x] - VIDEO_BLACK) * gain, cb * gain, cr * gain)
    total = colours.sum()
    for index in range(colours.size):
        colours[index] = np.sqrt(colours[index] / total)


@kernel
def _add_sample(histogram: Float32Array, weight: float, level: float, cb: float, cr: float) -> None:
    """Add one pixel to `histogram`, interpolating between adjacent bins for robustness to small lighting changes."""
    chroma = np.sqrt(cb * cb + cr * cr)
    hue_weight = min(max((chroma - tuning.MIN_HUE_CHROMA) / (tuning.FULL_HUE_CHROMA - tuning.MIN_HUE_CHROMA), 0.0), 1.0)
    if hue_weight > 0:
        hue = (np.arctan2(cr, cb) / (2 * np.pi) + 1) * tuning.HUE_BIN_COUNT
        first_bin, fraction = tuning.HUE_BIN_COUNT * int(chroma > tuning.SATURATED_CHROMA), hue - int(hue)
        histogram[first_bin + int(hue) % tuning.HUE_BIN_COUNT] += weight * hue_weight * (1 - fraction)
        histogram[first_bin + (int(hue) + 1) % tuning.HUE_BIN_COUNT] += weight * hue_weight * fraction
    grey = min(np.sqrt(max(level, 0.0) / 220), 0.999) * (tuning.GREY_BIN_COUNT - 1)
    histogram[_FIRST_GREY_BIN + int(grey)] += weight * (1 - hue_weight) * (1 - grey + int(grey))
    histogram[_FIRST_GREY_BIN + int(grey) + 1] += weight * (1 - hue_weight) * (grey - int(grey))


@kernel
def compute_colour_distance(colours: Float32Array, other_colours: Float32Array) -> float:
    """Return the Bhattacharyya distance between `colours` and `other_colours`, from 0 (identical) to 1."""
    coefficient = 0.0
    for index in range(colours.size):
        coefficient += colours[index] * other_colours[index]
    return float(np.sqrt(max(1 - coefficient, 0.0)))
