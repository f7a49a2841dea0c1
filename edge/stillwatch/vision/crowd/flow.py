"""Coarse-to-fine Horn-Schunck optical flow (the HMOFP paper's equations 1 to 4)."""

import cv2
import numpy as np

from stillwatch.vision.kernel import Array, Float32Array, kernel

MIN_LEVEL_SIDE_PX = 12
"""Minimum side of a pyramid level. A smaller level would be mostly border."""
Pyramid = tuple[Array, ...]
"""Float32 image followed by its successive half-size versions."""
Flow = tuple[Float32Array, Float32Array]
"""Displacement along x and y (the paper's u and v), in pixels."""


def build_pyramid(image: Float32Array, max_level_count: int) -> Pyramid:
    """Return the Gaussian pyramid of `image`, with at most `max_level_count` levels."""
    levels: list[Array] = [image]
    while len(levels) < max_level_count and min(levels[-1].shape) >= 2 * MIN_LEVEL_SIDE_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    return tuple(levels)


@kernel
def compute_horn_schunck_flow(
    previous_pyramid: Pyramid, pyramid: Pyramid, smoothness: float, iteration_count: int, top: int, bottom: int
) -> Float32Array:
    """Return each pixel's displacement from `previous_pyramid` to `pyramid`, as float32 (2, height, width): x, y.

    The flow is indexed by the pixels of `pyramid`. `smoothness` is the paper's alpha, in grey levels. The paper solves
    one scale, which saturates near one pixel per frame; here each level refines the flow of the coarser level, on an
    image warped by that flow. The finest and most expensive level is refined only from row `top` to `bottom`.
    """
    flow = np.zeros((2, pyramid[-1].shape[0], pyramid[-1].shape[1]), np.float32)
    for level in range(len(pyramid) - 1, -1, -1):
        previous_image = previous_pyramid[level]
        image = pyramid[level]
        if level < len(pyramid) - 1:
            flow = _upsample_flow(flow, image.shape[0], image.shape[1])
        rows = slice(0, len(image)) if level else slice(top, bottom)
        refine_flow(previous_image[rows], image[rows], (flow[0][rows], flow[1][rows]), smoothness, iteration_count)
    return flow


@kernel
def refine_flow(
    previous_image: Float32Array, image: Float32Array, flow: Flow, smoothness: float, iteration_count: int
) -> None:
    """Refine `flow` in place with `iteration_count` iterations of equation 4, linearised about its initial value.

    Arrays are padded by one pixel and traversed flat, so that each iteration is one vectorised loop.
    """
    height, width = image.shape
    stride = width + 2
    warped_image = _warp_image(previous_image, flow)
    mean_image = np.empty((height + 2, stride), np.float32)
    difference = np.zeros((height + 2, stride), np.float32)
    fields = np.zeros((4, height + 2, stride), np.float32)  # Two buffers, each of u and v.
    for y in range(height):
        warped_row = warped_image[y]
        image_row = image[y]
        mean_row = mean_image[y + 1, 1:]
        difference_row = difference[y + 1, 1:]
        for x in range(width):
            mean_row[x] = np.float32(0.5) * (image_row[x] + warped_row[x])
            difference_row[x] = image_row[x] - warped_row[x]
        for axis in range(2):
            _copy_row(flow[axis][y], fields[axis, y + 1, 1:])
    _replicate_border(mean_image)

    start = stride + 1
    element_count = height * stride - 2
    flat_fields = fields.reshape(4, -1)
    terms = np.empty((4, element_count), np.float32)
    _compute_linear_terms(
        mean_image.ravel(),
        difference.ravel()[start:],
        flat_fields[0, start:],
        flat_fields[1, start:],
        stride,
        smoothness,
        terms,
    )
    source_index = 0
    for _ in range(iteration_count):
        _replicate_border(fields[source_index])
        _replicate_border(fields[source_index + 1])
        _run_jacobi_iteration(
            flat_fields[source_index],
            flat_fields[source_index + 1],
            stride,
            terms,
            flat_fields[2 - source_index, start:],
            flat_fields[3 - source_index, start:],
        )
        source_index = 2 - source_index

    for axis in range(2):
        for y in range(height):
            _copy_row(fields[source_index + axis, y + 1, 1:-1], flow[axis][y])


@kernel
def _compute_linear_terms(
    image: Float32Array,
    difference: Float32Array,
    u: Float32Array,
    v: Float32Array,
    stride: int,
    smoothness: float,
    terms: Float32Array,
) -> None:
    """Fill `terms` with Ix, Iy, It (minus the part explained by `u` and `v`) and equation 4's inverse denominator."""
    top_neighbours = image[1:]
    left_neighbours = image[stride:]
    right_neighbours = image[stride + 2 :]
    bottom_neighbours = image[2 * stride + 1 :]
    gradient_x = terms[0]
    gradient_y = terms[1]
    gradient_t = terms[2]
    inverse_denominator = terms[3]
    alpha_squared = np.float32(smoothness * smoothness)
    for i in range(gradient_x.size):
        gradient_x[i] = np.float32(0.5) * (right_neighbours[i] - left_neighbours[i])
        gradient_y[i] = np.float32(0.5) * (bottom_neighbours[i] - top_neighbours[i])
    for i in range(gradient_x.size):
        gradient_t[i] = difference[i] - gradient_x[i] * u[i] - gradient_y[i] * v[i]
        inverse_denominator[i] = np.float32(1) / (
            alpha_squared + gradient_x[i] * gradient_x[i] + gradient_y[i] * gradient_y[i]
        )


@kernel
def _run_jacobi_iteration(
    u: Float32Array, v: Float32Array, stride: int, terms: Float32Array, next_u: Float32Array, next_v: Float32Array
) -> None:
    """Apply equation 4 once to the padded, flat `u` and `v`, writing to `next_u` and `next_v`."""
    u_top = u[1:]
    u_left = u[stride:]
    u_right = u[stride + 2 :]
    u_bottom = u[2 * stride + 1 :]
    v_top = v[1:]
    v_left = v[stride:]
    v_right = v[stride + 2 :]
    v_bottom = v[2 * stride + 1 :]
    gradient_x = terms[0]
    gradient_y = terms[1]
    gradient_t = terms[2]
    inverse_denominator = terms[3]
    for i in range(gradient_x.size):
        mean_u = np.float32(0.25) * (u_top[i] + u_left[i] + u_right[i] + u_bottom[i])
        mean_v = np.float32(0.25) * (v_top[i] + v_left[i] + v_right[i] + v_bottom[i])
        error = (gradient_x[i] * mean_u + gradient_y[i] * mean_v + gradient_t[i]) * inverse_denominator[i]
        next_u[i] = mean_u - gradient_x[i] * error
        next_v[i] = mean_v - gradient_y[i] * error


@kernel
def _warp_image(image: Float32Array, flow: Flow) -> Float32Array:
    """Return `image` sampled at each pixel's position minus `flow`, bilinearly and clamped to the border."""
    height, width = image.shape
    pixels = image.ravel()
    warped_image = np.empty_like(image)
    corner_indices = np.empty(width, np.uint32)
    fraction_x = np.empty(width, np.float32)
    fraction_y = np.empty(width, np.float32)
    max_x = np.float32(width - 1.001)
    max_y = np.float32(height - 1.001)
    x_stride = np.uint32(1)
    y_stride = np.uint32(width)
    for y in range(height):
        u = flow[0][y]
        v = flow[1][y]
        output_row = warped_image[y]
        for x in range(width):
            source_x = min(max(np.float32(x) - u[x], np.float32(0)), max_x)
            source_y = min(max(np.float32(y) - v[x], np.float32(0)), max_y)
            left = np.floor(source_x)
            top = np.floor(source_y)
            corner_indices[x] = np.int32(top * np.float32(width) + left)
            fraction_x[x] = source_x - left
            fraction_y[x] = source_y - top
        for x in range(width):
            index = corner_indices[x]
            top_value = pixels[index] + fraction_x[x] * (pixels[index + x_stride] - pixels[index])
            bottom_value = pixels[index + y_stride] + fraction_x[x] * (
                pixels[index + y_stride + x_stride] - pixels[index + y_stride]
            )
            output_row[x] = top_value + fraction_y[x] * (bottom_value - top_value)
    return warped_image


@kernel
def _upsample_flow(flow: Float32Array, height: int, width: int) -> Float32Array:
    """Return `flow` scaled to the next finer level, (2, height, width). Even pixels align, as in `cv2.pyrDown`."""
    row_count, column_count = flow.shape[1:]
    upsampled_flow = np.empty((2, height, width), np.float32)
    row_sum = np.empty(column_count + 1, np.float32)
    for axis in range(2):
        for y in range(height):
            upper_row = flow[axis, y // 2]
            lower_row = flow[axis, min((y + 1) // 2, row_count - 1)]
            output_row = upsampled_flow[axis, y]
            for x in range(column_count):
                row_sum[x] = upper_row[x] + lower_row[x]
            row_sum[column_count] = row_sum[column_count - 1]
            for x in range(width // 2):
                output_row[2 * x] = row_sum[x]
                output_row[2 * x + 1] = np.float32(0.5) * (row_sum[x] + row_sum[x + 1])
            if width % 2:
                output_row[width - 1] = row_sum[column_count - 1]
    return upsampled_flow


@kernel
def _replicate_border(padded_image: Float32Array) -> None:
    for y in range(1, padded_image.shape[0] - 1):
        padded_image[y, 0] = padded_image[y, 1]
        padded_image[y, -1] = padded_image[y, -2]
    _copy_row(padded_image[1], padded_image[0])
    _copy_row(padded_image[-2], padded_image[-1])


@kernel
def _copy_row(source: Float32Array, target: Float32Array) -> None:
    # Numba's slice assignment checks overlap and broadcasting, and is several times slower.
    for i in range(source.size):
        target[i] = source[i]
