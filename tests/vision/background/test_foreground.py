import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from stillwatch.vision.background.model import Background
from stillwatch.vision.background.tuning import ROW_STEP
from stillwatch.vision.detection.hog import FEATURE_COUNT
from stillwatch.vision.detection.hog_svm import HogSvm
from stillwatch.vision.detection.perspective import Perspective


@given(st.integers(48, 150), st.integers(48, 150), st.integers(0, 999))
@example(width=49, height=48, seed=785)  # The object is in a corner.
def test_object_at_least_row_step_tall_is_fully_segmented_and_localised_at_any_image_size(width, height, seed):
    rng = np.random.default_rng(seed)
    initial_state = np.full((4, height, width), 100, np.uint8)
    initial_state[1:3] = 128
    initial_state[3] = 0
    luma = initial_state[0].copy()
    left, top = rng.integers(0, (width, height - ROW_STEP + 1))
    luma[top : top + rng.integers(ROW_STEP, 30), left : left + rng.integers(1, 9)] = 200
    planes = (luma, initial_state[1], initial_state[2])
    foreground = Background(initial_state, 40).compute_foreground_from_planes(planes, 1.0)
    assert np.array_equal(foreground.mask > 0, luma == 200)

    perspective = Perspective(at_origin=24, per_x=0, per_y=0, least=20, typical=24, aspect=0.4)
    weights = rng.normal(0, 0.1, FEATURE_COUNT).astype(np.float32)
    for measurement in HogSvm(perspective, (width, height), weights, 1.0).detect_people(foreground):
        box = measurement.box
        assert abs((box[0] + box[2]) / 2 - left) < 20
        assert top - 12 < box[3] < top + 60
