import random
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillwatch.video.timeline import Timeline


@given(st.lists(st.none() | st.floats(-1e6, 1e6), min_size=2))
def test_time_starts_at_zero_and_is_monotonic(timestamps_s):
    times_s = list(map(Timeline(0.1).assign_time, timestamps_s))
    assert times_s[0] == 0
    assert all(previous_s <= next_s for previous_s, next_s in pairwise(times_s))


JITTER_FUNCTIONS = {
    "every tenth early": lambda rng, index: index - 5 * (index % 10 == 9),
    "duplicated": lambda rng, index: index // 2 * 2,
    "quantised to seconds": lambda rng, index: index // 10 * 10,
    "backward outliers": lambda rng, index: index - rng.uniform(0, 30) * (rng.random() < 0.1),
    "gaussian noise": lambda rng, index: index + rng.gauss(0, 1),
    "randomly missing": lambda rng, index: None if rng.random() < 0.3 else index,
    "clock set back 2 s": lambda rng, index: index - 20 * (index // 300),
    "clock set back 1 h": lambda rng, index: index - 36_000 * (index // 300),
}
"""Functions from a frame index to a faulty timestamp, in units of 0.1 s."""


@pytest.mark.parametrize("jitter_name", JITTER_FUNCTIONS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), declared_fps=st.sampled_from([10, 25]))
def test_drift_is_under_one_percent(jitter_name, seed, declared_fps):
    rng = random.Random(seed)
    timeline = Timeline(1 / declared_fps)
    timestamps = (JITTER_FUNCTIONS[jitter_name](rng, index) for index in range(1001))
    times_s = [timeline.assign_time(None if timestamp is None else timestamp / 10) for timestamp in timestamps]
    assert times_s[-1] == pytest.approx(100, rel=0.01)


@given(st.lists(st.sampled_from([0.04, 0.1, 0.1, 0.2, 600]), min_size=1))
def test_valid_timestamps_are_preserved_across_gaps(steps_s):
    timestamps_s = list(accumulate(steps_s, initial=0))
    assert list(map(Timeline(0.1).assign_time, timestamps_s)) == pytest.approx(timestamps_s)
