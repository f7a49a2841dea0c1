import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.vision.crowd.hmofp import compute_bisectors, compute_hmofp


def compute_reference_hmofp(flow, patch_px, bin_count):
    """Return the HMOFP of `flow` as (rows, columns, bins), computed from angles in plain NumPy."""
    angles = np.arctan2(flow[1], flow[0])
    magnitudes = np.hypot(*flow)
    nearest_bins = np.round(angles / (2 * np.pi / bin_count))
    projections = magnitudes * np.cos(angles - nearest_bins * 2 * np.pi / bin_count)
    binned_projections = np.stack(
        [projections * (nearest_bins % bin_count == bin_index) for bin_index in range(bin_count)], axis=2
    )
    windows = np.lib.stride_tricks.sliding_window_view(binned_projections, (patch_px, patch_px), (0, 1))
    return windows[:: patch_px // 2, :: patch_px // 2].max(axis=(3, 4))


@given(st.integers(2, 6), st.integers(2, 6), st.sampled_from([4, 8, 16]), st.integers(4, 18), st.integers(0, 99))
def test_bins_hold_maximum_projection_on_their_bisectors(row_count, column_count, patch_px, bin_count, seed):
    flow = np.random.default_rng(seed).normal(size=(2, row_count * patch_px // 2, column_count * patch_px // 2))
    flow = flow.astype(np.float32)
    expected_hmofp = compute_reference_hmofp(flow, patch_px, bin_count)
    np.testing.assert_allclose(compute_hmofp(flow, patch_px, compute_bisectors(bin_count)), expected_hmofp, atol=1e-4)


@pytest.mark.parametrize(("width", "height", "patch_px", "expected_size"), [(320, 240, 64, 972), (768, 576, 128, 1584)])
def test_descriptor_size_matches_paper(width, height, patch_px, expected_size):
    flow = np.zeros((2, height, width), np.float32)
    assert compute_hmofp(flow, patch_px, compute_bisectors(18)).size == expected_size


def test_bottom_rows_are_included_in_descriptor():
    flow = np.zeros((2, 240, 320), np.float32)
    flow[0, -1, -1] = 3
    assert compute_hmofp(flow, 64, compute_bisectors(18))[-1, -1, 0] == 3
