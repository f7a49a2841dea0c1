import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.vision.detection.perspective_estimator import PerspectiveEstimator

SIZE = 320, 240


def make_boxes(slope, seed):
    """Return 150 person boxes whose height grows by `slope` per pixel of y. Every fifth box has half its height."""
    random = np.random.default_rng(seed)
    x = random.uniform(30, 290, 150)
    foot_y = random.uniform(110, 230, 150)
    heights = (40 + slope * (foot_y - 110)) * random.normal(1, 0.05, 150)
    heights[::5] /= 2
    return np.column_stack([x - 0.2 * heights, foot_y - heights, x + 0.2 * heights, foot_y]).tolist()


@given(st.floats(0.1, 0.7), st.integers(0, 99))
def test_plane_is_recovered_despite_partial_boxes(slope, seed):
    estimator = PerspectiveEstimator()
    assert estimator.add_boxes(make_boxes(slope, seed), SIZE)
    perspective = estimator.fit_perspective(SIZE)
    for foot_y in (120, 220):
        assert perspective.predict_height(160, foot_y) == pytest.approx(40 + slope * (foot_y - 110), rel=0.1)


def test_restored_samples_give_scaled_plane_at_another_size():
    estimator = PerspectiveEstimator()
    estimator.add_boxes(make_boxes(0.3, 0), SIZE)
    restored_perspective = PerspectiveEstimator(estimator.samples).fit_perspective((640, 480))
    assert restored_perspective.predict_height(320, 400) == pytest.approx(
        2 * estimator.fit_perspective(SIZE).predict_height(160, 200)
    )


def test_stationary_person_gives_too_few_samples_for_plane():
    estimator = PerspectiveEstimator()
    estimator.add_boxes([(100, 50, 120, 110)] * 50, SIZE)
    assert estimator.fit_perspective(SIZE) is None
