"""Exposure normalisation, so that a change of camera gain is not detected as motion."""

import numpy as np

from stillwatch.vision.kernel import Float32Array, UInt8Array, kernel
from stillwatch.vision.view import tuning


class ExposureNormaliser:
    """Estimator of the gain that matches each frame to a slowly adapting reference.

    The gain is the median ratio over a grid of samples, so a dark object that fills a third of the view has no effect.
    """

    def __init__(self) -> None:
        self._reference: Float32Array | None = None

    def estimate_gain(self, luma: UInt8Array, elapsed_s: float) -> float:
        """Return the factor that normalises `luma` to `STANDARD_LUMA`. `elapsed_s` is the time since the last call."""
        step = max(luma.shape[1] // tuning.SAMPLES_PER_ROW, 1)
        samples = luma[step // 2 :: step, step // 2 :: step].astype(np.float32).ravel()
        if self._reference is None:
            self._reference = samples.copy()
        return _match_exposure(samples, self._reference, min(elapsed_s / tuning.EXPOSURE_TIME_CONSTANT_S, 1.0))


@kernel
def _match_exposure(samples: Float32Array, reference: Float32Array, rate: float) -> float:
    """Return the gain that normalises `samples`, and blend them into `reference` in place at `rate`."""
    ratios, valid_count = np.empty(samples.size, np.float32), 0
    for i in range(samples.size):
        # Letterbox bars and saturated pixels do not scale with the gain.
        if min(samples[i], reference[i]) > 20 and samples[i] < 235:
            ratios[valid_count] = reference[i] / samples[i]
            valid_count += 1
    has_enough_samples = valid_count >= samples.size // 10
    ratio, mean_luma = float(np.median(ratios[:valid_count])) if has_enough_samples else 1.0, 0.0
    for i in range(samples.size):
        mean_luma += (reference[i] if has_enough_samples else samples[i]) / samples.size
        reference[i] += (rate if has_enough_samples else 1) * (samples[i] * ratio - reference[i])
    return min(ratio * tuning.STANDARD_LUMA / max(mean_luma, 1.0), tuning.MAX_GAIN)
