import cv2
import numpy as np

from stillwatch.vision.background.model import Background

RNG = np.random.default_rng(0)
SCENE = np.array(
    [cv2.resize(RNG.normal(mean, sigma, (8, 12)), (96, 64)) for mean, sigma in ((120, 25), (115, 12), (140, 12))]
)
OCCUPIED_BOX = (40, 10, 56, 50)


def simulate_one_hour(transform_planes):
    """Feed 3600 noisy frames of `transform_planes(SCENE, time_s)`. Return the last foreground and the mean planes."""
    background = Background(np.array([*SCENE, np.ones(SCENE.shape[1:])]).round().astype(np.uint8), 40)
    for time_s in range(3600):
        planes = transform_planes(SCENE.copy(), time_s) + RNG.normal(0, 0.7, SCENE.shape)
        foreground = background.compute_foreground_from_planes(tuple(planes.round().astype(np.uint8)), 1.0)
        background.update(foreground, time_s, [OCCUPIED_BOX])
    return foreground, background._state[:3]


def test_tint_and_gain_are_merged_into_the_background_even_in_an_occupied_box():
    def change_illumination(planes):
        return (planes - [[[12]], [[128]], [[128]]]) * 0.8 + [[[12]], [[131]], [[124]]]

    def change_illumination_and_draw_person(planes, time_s):
        planes = change_illumination(planes)
        if time_s < 3590:
            planes[0, 12:48, 43:53] = 25
        return planes

    foreground, mean_planes = simulate_one_hour(change_illumination_and_draw_person)
    assert not foreground.mask.any()
    assert np.abs(mean_planes - change_illumination(SCENE)).mean(axis=(1, 2)).max() < 2


def test_infrared_frames_preserve_the_background_chroma():
    def remove_chroma(planes, _):
        planes[1:] = 128
        return planes

    _, mean_planes = simulate_one_hour(remove_chroma)
    assert np.abs(mean_planes[1:] - SCENE[1:]).mean() < 1
