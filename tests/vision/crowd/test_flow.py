import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from stillwatch.vision.crowd.flow import build_pyramid, compute_horn_schunck_flow, refine_flow
from stillwatch.vision.crowd.motion import MotionSettings


def generate_texture(shape, seed):
    noise = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    image = sum(cv2.GaussianBlur(noise, (0, 0), sigma) * sigma for sigma in (1.5, 4, 8))
    return image * (40 / image.std())


def get_neighbours(field):
    """Return the top, bottom, left and right neighbours of each element of `field`, with a replicated border."""
    padded_field = np.pad(field, 1, mode="edge")
    return padded_field[:-2, 1:-1], padded_field[2:, 1:-1], padded_field[1:-1, :-2], padded_field[1:-1, 2:]


def compute_reference_flow(previous_image, image, alpha, iteration_count):
    """Return single-scale Horn-Schunck flow (2, height, width), computed in plain NumPy."""
    top, bottom, left, right = get_neighbours((previous_image + image) / 2)
    gradient_x = (right - left) / 2
    gradient_y = (bottom - top) / 2
    gradient_t = image - previous_image
    u = v = np.zeros_like(previous_image)
    for _ in range(iteration_count):
        mean_u = sum(get_neighbours(u)) / 4
        mean_v = sum(get_neighbours(v)) / 4
        error = (gradient_x * mean_u + gradient_y * mean_v + gradient_t) / (alpha**2 + gradient_x**2 + gradient_y**2)
        u = mean_u - gradient_x * error
        v = mean_v - gradient_y * error
    return np.array([u, v])


@given(st.integers(8, 40), st.integers(8, 40), st.floats(2, 30), st.integers(1, 20), st.integers(0, 99))
def test_single_scale_flow_matches_equation_4(height, width, alpha, iteration_count, seed):
    previous_image = generate_texture((height, width), seed)
    image = previous_image + generate_texture((height, width), seed + 1) / 10
    flow = np.zeros((2, height, width), np.float32)
    refine_flow(previous_image, image, tuple(flow), alpha, iteration_count)
    np.testing.assert_allclose(flow, compute_reference_flow(previous_image, image, alpha, iteration_count), atol=0.01)


@pytest.mark.parametrize("shift_px", [0.3, 1, 2.5, 5, 8])
@pytest.mark.parametrize("angle", [0, 1, 2.5, 4.7])
def test_translation_is_recovered_with_default_settings(shift_px, angle):
    settings = MotionSettings(size=(160, 120))
    shift = shift_px * np.array([np.cos(angle), np.sin(angle)])
    source_image = generate_texture((160, 200), 1)
    shifted_image = ndimage.shift(source_image, shift[::-1], order=5)
    pyramids = [build_pyramid(image[20:-20, 20:-20].copy(), settings.levels) for image in (source_image, shifted_image)]
    flow = compute_horn_schunck_flow(*pyramids, settings.smoothness, settings.iterations, 0, 120)
    errors = flow[:, 12:-12, 12:-12] - shift[:, None, None]
    assert np.linalg.norm(errors.mean(axis=(1, 2))) < 0.03 + 0.02 * shift_px
    assert np.median(np.linalg.norm(errors, axis=0)) < 0.12 + 0.03 * shift_px
