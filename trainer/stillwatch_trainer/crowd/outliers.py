"""Detection of outliers, such as a single runner, in footage that is assumed to be normal."""

from collections.abc import Sequence

import numpy as np

MAX_EPISODE_COUNT = 2
"""Maximum number of outlier episodes (runs of consecutive chunks). Motion that occurs three times is normal."""
MAX_EPISODE_CHUNK_COUNT = 5
"""Maximum number of chunks per outlier episode. Motion that lasts over ten seconds is normal for the scene."""
MIN_OUTLIER_RATIO = 2.5
"""Minimum ratio of an outlier episode's peak excess to the highest among the retained chunks."""
MAX_OUTLIER_FRACTION = 0.3
"""Maximum fraction of the chunks that can be outliers."""
MIN_INLIER_COUNT = 7
"""Minimum number of retained chunks against which outliers are compared."""


def find_outliers(
    peak_excesses: Sequence[float], labelled_normal_flags: Sequence[bool], min_threshold: float
) -> set[int]:
    """Return the indices of the chunks to exclude, given each chunk's peak speed excess in `peak_excesses`.

    The chunks adjacent to an outlier are excluded too. A chunk that is labelled normal is never excluded.
    """
    ranked_indices = np.argsort(peak_excesses)[::-1].tolist()
    chunk_count = len(ranked_indices)
    max_outlier_count = min(MAX_EPISODE_COUNT * MAX_EPISODE_CHUNK_COUNT, int(MAX_OUTLIER_FRACTION * chunk_count))
    outlier_indices: set[int] = set()
    for candidate_count in range(1, max_outlier_count + 1):
        candidate_indices = sorted(ranked_indices[:candidate_count])
        if any(labelled_normal_flags[index] for index in candidate_indices):
            break
        episodes = np.split(candidate_indices, np.flatnonzero(np.diff(candidate_indices) > 1) + 1)
        if len(episodes) > MAX_EPISODE_COUNT or max(map(len, episodes)) > MAX_EPISODE_CHUNK_COUNT:
            continue
        dilated_indices = {index + offset for index in candidate_indices for offset in (-1, 0, 1)}
        excluded_indices = {
            index for index in dilated_indices if 0 <= index < chunk_count and not labelled_normal_flags[index]
        }
        inlier_excesses = [excess for index, excess in enumerate(peak_excesses) if index not in excluded_indices]
        if len(inlier_excesses) < max(chunk_count / 2, MIN_INLIER_COUNT):
            continue
        min_episode_peak = min(max(peak_excesses[index] for index in episode) for episode in episodes)
        if min_episode_peak > MIN_OUTLIER_RATIO * max(min_threshold, *inlier_excesses):
            outlier_indices = excluded_indices
    return outlier_indices
