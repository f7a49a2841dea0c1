"""HOG features: oriented gradients and foreground fractions in the 5 x 10 cells of a window around a figure.

The paper normalises each cell in up to nine blocks, which gives 1,944 features. Normalising it once, by its
neighbourhood, needs a quarter of the computation and overfits less on a walk test. Gradients are weighted by the
adjacent foreground, so that an SVM fitted against one background generalises to another.
"""

import numpy as np

from stillwatch.vision.detection import tuning
from stillwatch.vision.geometry import unpack_figure
from stillwatch.vision.kernel import Float32Array, UInt8Array, kernel

COLUMN_COUNT = 5
ROW_COUNT = 10
BIN_COUNT = 8
CELLS_PER_HEIGHT = 8
"""Number of cell rows that the figure spans. The window has one more row above it and one below."""
CHANNEL_COUNT = BIN_COUNT + 2
"""Number of values per cell: the orientation bins, the foreground sum, and the area inside the image."""
INTEGRAL_CHANNEL_COUNT = CHANNEL_COUNT - 1
"""Number of channels in the integral histograms. The area is computed from coordinates instead."""
FEATURE_COUNT = ROW_COUNT * COLUMN_COUNT * CHANNEL_COUNT
IntegralRegion = tuple[Float32Array, int, int, tuple[int, ...]]
"""Integral histograms of a region, its left and top, and the image shape. Pixels outside it count as background."""


@kernel
def compute_integral_histograms(
    luma: UInt8Array, mask: UInt8Array, gain: float, left: int, top: int, right: int, bottom: int
) -> Float32Array:
    """Return the integral histograms of an image region, as float32 (height + 1, width + 1, INTEGRAL_CHANNEL_COUNT)."""
    height, width = bottom - top, right - left
    sums = np.empty((height + 1, width + 1, INTEGRAL_CHANNEL_COUNT), np.float32)
    sums[0] = 0
    column_sums, gradients = np.zeros(width * INTEGRAL_CHANNEL_COUNT, np.float32), np.empty((2, width), np.float32)
    for row in range(height):
        _compute_row_gradients(luma, mask, gain, top + row, left, gradients[0], gradients[1])
        _bin_gradients(gradients[0], gradients[1], mask[top + row, left:right], column_sums)
        _compute_prefix_sums(column_sums, sums[row + 1].ravel())
    return sums


@kernel
def _compute_row_gradients(
    luma: UInt8Array,
    mask: UInt8Array,
    gain: float,
    y: int,
    left: int,
    magnitudes: Float32Array,
    bin_positions: Float32Array,
) -> None:
    """Fill `magnitudes` and `bin_positions` with the gradients of row `y`, starting at column `left`.

    The first and last columns of the image use one-sided differences.
    """
    y_above, y_below, last_x = max(y - 1, 0), min(y + 1, luma.shape[0] - 1), luma.shape[1] - 1
    right = left + len(magnitudes)
    for start, stop in ((left, min(1, right)), (max(left, 1), min(right, last_x)), (max(left, last_x), right)):
        x_before, x_after = max(start - 1, 0), min(start + 1, last_x)
        levels = luma[y, x_before:], luma[y, x_after:], luma[y_above, start:], luma[y_below, start:]
        weights = mask[y, x_before:], mask[y, x_after:], mask[y_above, start:], mask[y_below, start:]
        segment_magnitudes, segment_positions, f32 = (
            magnitudes[start - left :],
            bin_positions[start - left :],
            np.float32,
        )
        for i in range(stop - start):
            weight = max(max(f32(weights[0][i]), f32(weights[1][i])), max(f32(weights[2][i]), f32(weights[3][i])))
            dx, dy = f32(levels[1][i]) - f32(levels[0][i]), f32(levels[3][i]) - f32(levels[2][i])
            segment_magnitudes[i] = np.sqrt(dx * dx + dy * dy) * f32(gain / 255) * weight
            # The pseudo-angle is nearly linear in the angle, from 0 to 2 over 180 degrees once unfolded below.
            pseudo_angle = abs(dy) / (abs(dx) + abs(dy) + f32(1e-6))
            segment_positions[i] = (pseudo_angle if dx * dy >= 0 else f32(2) - pseudo_angle) * f32(BIN_COUNT / 2)


@kernel
def _bin_gradients(
    magnitudes: Float32Array, bin_positions: Float32Array, mask: UInt8Array, column_sums: Float32Array
) -> None:
    """Add one row to `column_sums`, interpolating each gradient between its two nearest orientation bins."""
    f32, u64 = np.float32, np.uint64
    for column in range(len(magnitudes)):
        if magnitudes[column] or mask[column]:
            lower_bin, offset = np.uint32(bin_positions[column]), u64(column * INTEGRAL_CHANNEL_COUNT)
            fraction = bin_positions[column] - f32(lower_bin)
            column_sums[offset + u64(lower_bin) % u64(BIN_COUNT)] += magnitudes[column] * (f32(1) - fraction)
            column_sums[offset + (u64(lower_bin) + u64(1)) % u64(BIN_COUNT)] += magnitudes[column] * fraction
            column_sums[offset + u64(BIN_COUNT)] += f32(mask[column]) * f32(1 / 255)


@kernel
def _compute_prefix_sums(column_sums: Float32Array, row: Float32Array) -> None:
    """Fill `row` with the prefix sums of `column_sums`, for each channel.

    The channels are unrolled into scalars, since an array of accumulators is three times slower.
    """
    u64 = np.uint64
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = sum6 = sum7 = mask_sum = np.float32(0)
    row[:INTEGRAL_CHANNEL_COUNT] = 0
    for column in range(column_sums.size // INTEGRAL_CHANNEL_COUNT):
        src, dst = u64(column * INTEGRAL_CHANNEL_COUNT), u64((column + 1) * INTEGRAL_CHANNEL_COUNT)
        sum0, sum1, sum2 = sum0 + column_sums[src], sum1 + column_sums[src + u64(1)], sum2 + column_sums[src + u64(2)]
        sum3, sum4, sum5 = (
            sum3 + column_sums[src + u64(3)],
            sum4 + column_sums[src + u64(4)],
            sum5 + column_sums[src + u64(5)],
        )
        sum6, sum7, mask_sum = (
            sum6 + column_sums[src + u64(6)],
            sum7 + column_sums[src + u64(7)],
            mask_sum + column_sums[src + u64(8)],
        )
        row[dst], row[dst + u64(1)], row[dst + u64(2)], row[dst + u64(3)], row[dst + u64(4)] = (
            sum0,
            sum1,
            sum2,
            sum3,
            sum4,
        )
        row[dst + u64(5)], row[dst + u64(6)], row[dst + u64(7)], row[dst + u64(8)] = sum5, sum6, sum7, mask_sum


@kernel
def compute_window_features(
    region: IntegralRegion, x: float, foot_y: float, height: float, scratch: Float32Array, features: Float32Array
) -> None:
    """Fill `features`, float32 (FEATURE_COUNT,), for the figure `(x, foot_y, height)` from the sums of `region`."""
    f32, u64 = np.float32, np.uint64
    sums, left, top, shape = region
    cell_px, flat_sums = height / CELLS_PER_HEIGHT, sums.ravel()
    stride = (COLUMN_COUNT + 1) * CHANNEL_COUNT
    corners, energy, scale = scratch[0], scratch[1], scratch[2]
    for column in range(COLUMN_COUNT + 1):
        corner_x = int(min(max(x + (column - COLUMN_COUNT / 2) * cell_px + 0.5, 0), shape[1]))
        inner_x = min(max(corner_x - left, 0), sums.shape[1] - 1)
        for row in range(ROW_COUNT + 1):
            corner_y = int(min(max(foot_y + (row - ROW_COUNT + 1) * cell_px + 0.5, 0), shape[0]))
            inner_y = min(max(corner_y - top, 0), sums.shape[0] - 1)
            source, target = (
                u64((inner_y * sums.shape[1] + inner_x) * INTEGRAL_CHANNEL_COUNT),
                u64(row * stride + column * CHANNEL_COUNT),
            )
            for channel in range(INTEGRAL_CHANNEL_COUNT):
                corners[target + u64(channel)] = flat_sums[source + u64(channel)]
            corners[target + u64(INTEGRAL_CHANNEL_COUNT)] = corner_x * corner_y
    for row in range(ROW_COUNT):
        for i in range(COLUMN_COUNT * CHANNEL_COUNT):
            offset = u64(row * stride + i)
            total = (
                corners[offset + u64(stride + CHANNEL_COUNT)]
                - corners[offset + u64(stride)]
                - corners[offset + u64(CHANNEL_COUNT)]
                + corners[offset]
            )
            features[u64(row * COLUMN_COUNT * CHANNEL_COUNT + i)] = max(total, f32(0))
    # The grid of cell energies is zero-padded, so that every cell has eight neighbours.
    energy_stride = COLUMN_COUNT + 2
    for row in range(ROW_COUNT):
        for column in range(COLUMN_COUNT):
            offset = u64((row * COLUMN_COUNT + column) * CHANNEL_COUNT)
            total = f32(0)
            for index in range(BIN_COUNT):
                total += features[offset + u64(index)]
            energy[u64((row + 1) * energy_stride + column + 1)] = total
    for row in range(ROW_COUNT):
        for column in range(COLUMN_COUNT):
            block_energy, cell_index = f32(0), u64(row * COLUMN_COUNT + column)
            for row_offset in range(3):
                offset = u64((row + row_offset) * energy_stride + column)
                block_energy += energy[offset] + energy[offset + u64(1)] + energy[offset + u64(2)]
            offset = cell_index * u64(CHANNEL_COUNT)
            area = features[offset + u64(BIN_COUNT + 1)]
            inverse_area = f32(1) / max(area, f32(1))
            norm = (
                f32(cell_px * cell_px)
                * inverse_area
                / (block_energy * f32(1 / 9) + f32(tuning.GRADIENT_EPSILON * cell_px * cell_px))
            )
            for index in range(BIN_COUNT):
                scale[offset + u64(index)] = norm * f32(0.5)
            # These two channels are squared here, since the final loop takes the square root of every feature.
            scale[offset + u64(BIN_COUNT)] = features[offset + u64(BIN_COUNT)] * inverse_area * inverse_area
            features[offset + u64(BIN_COUNT + 1)], scale[offset + u64(BIN_COUNT + 1)] = f32(area < 0.5), f32(1)
    for i in range(FEATURE_COUNT):
        features[i] = np.sqrt(features[i] * scale[i])


@kernel
def allocate_scratch() -> Float32Array:
    """Return the `scratch` buffer for `compute_window_features`."""
    return np.zeros((3, (ROW_COUNT + 1) * (COLUMN_COUNT + 1) * CHANNEL_COUNT), np.float32)


@kernel
def compute_window_bounds(x: float, foot_y: float, height: float, padding_heights: float) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of a figure's window, padded by `padding_heights` * `height` + 1 px."""
    cell_px, padding_px = height / CELLS_PER_HEIGHT, padding_heights * height + 1
    half_width = COLUMN_COUNT / 2 * cell_px + padding_px
    return (
        int(x - half_width),
        int(foot_y - (ROW_COUNT - 1) * cell_px - padding_px),
        int(x + half_width) + 1,
        int(foot_y + cell_px + padding_px) + 1,
    )


@kernel
def compute_hog_features(luma: UInt8Array, mask: UInt8Array, gain: float, figures: Float32Array) -> Float32Array:
    """Return the features of `figures`, float32 (n, 3), as float32 (n, FEATURE_COUNT), integrating the whole image."""
    features, scratch = np.empty((len(figures), FEATURE_COUNT), np.float32), allocate_scratch()
    origin = int(np.int64(0))  # Numba would compile another specialisation of the callees for a literal 0.
    region = (
        compute_integral_histograms(luma, mask, gain, origin, origin, luma.shape[1], luma.shape[0]),
        origin,
        origin,
        luma.shape,
    )
    for index in range(len(figures)):
        x, foot_y, height = unpack_figure(figures[index])
        compute_window_features(region, x, foot_y, height, scratch, features[index])
    return features
