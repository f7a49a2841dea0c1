import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.vision.sampler import FrameSampler


@given(st.floats(1, 120), st.integers(0, 99))
def test_fast_input_is_limited_to_the_rate_and_slow_input_is_fully_accepted(input_fps, seed):
    frame_count = int(20 * input_fps)
    jitter = np.random.default_rng(seed).uniform(-0.1, 0.1, frame_count)
    times_s = (np.arange(frame_count) + jitter) / input_fps
    accepted_count = sum(map(FrameSampler(10).accept_frame, times_s))
    assert abs(accepted_count - min(frame_count, 200)) <= 6
