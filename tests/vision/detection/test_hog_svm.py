import cv2
import numpy as np

from stillwatch.model.manifest import PEOPLE_SVM_FILENAME
from stillwatch.model.sessions import load_onnx_function
from stillwatch.vision.detection.hog import (
    BIN_COUNT,
    FEATURE_COUNT,
    INTEGRAL_CHANNEL_COUNT,
    allocate_scratch,
    compute_hog_features,
    compute_integral_histograms,
)
from stillwatch.vision.detection.hog_svm import extract_linear_weights
from stillwatch.vision.detection.search import _compute_foreground_bounds, _score_window

RANDOM = np.random.default_rng(0)
LUMA, FOREGROUND = RANDOM.integers(0, 256, (2, 90, 120), np.uint8)


def test_fused_kernel_scores_match_onnx_model(square_directory):
    svm = load_onnx_function((square_directory / "model" / PEOPLE_SVM_FILENAME).read_bytes())
    weights, bias = extract_linear_weights(svm)
    figures = RANDOM.uniform((0, 30, 20), (120, 100, 70), (30, 3)).astype(np.float32)
    region = compute_integral_histograms(LUMA, FOREGROUND, 1.0, 0, 0, 120, 90), 0, 0, LUMA.shape
    features = np.empty(FEATURE_COUNT, np.float32)
    kernel_scores = [
        _score_window(region, *figure.tolist(), weights, allocate_scratch(), features) + bias for figure in figures
    ]
    assert np.allclose(kernel_scores, svm(compute_hog_features(LUMA, FOREGROUND, 1.0, figures))[:, -1], atol=1e-3)


def test_integral_histograms_sum_gradients_and_foreground():
    sums = compute_integral_histograms(LUMA, np.full_like(LUMA, 255), 1.0, 10, 20, 50, 70)
    region_slices = np.s_[20:70, 10:50]
    dy, dx = np.gradient(LUMA.astype(float))
    assert sums.shape == (51, 41, INTEGRAL_CHANNEL_COUNT)
    assert np.isclose(sums[-1, -1, :BIN_COUNT].sum(), 2 * np.hypot(dy, dx)[region_slices].sum(), rtol=1e-3)
    assert np.allclose(sums[-1, -1, BIN_COUNT:], 50 * 40, rtol=1e-4)


def test_scores_from_foreground_bounds_match_scores_from_full_image():
    foreground = np.zeros_like(LUMA)
    weights = RANDOM.normal(0, 0.1, FEATURE_COUNT).astype(np.float32)
    foreground[30:70, 50:64] = 255
    integral = cv2.integral(foreground[1::2])
    figures = RANDOM.uniform((40, 60, 30), (75, 95, 60), (30, 3)).astype(np.float32)
    bounds = _compute_foreground_bounds(integral, np.array([0, 0, 15, 12], np.int32))
    assert bounds == (49, 28, 65, 72)
    region = compute_integral_histograms(LUMA, foreground, 1.0, *bounds), *bounds[:2], LUMA.shape
    features = np.empty_like(weights)
    region_scores = [
        _score_window(region, *figure.tolist(), weights, allocate_scratch(), features) for figure in figures
    ]
    assert np.allclose(region_scores, compute_hog_features(LUMA, foreground, 1.0, figures) @ weights, atol=1e-2)
