"""Histogram of maximal optical flow projection, or HMOFP (the HMOFP paper's section 2)."""

import numpy as np

from stillwatch.vision.kernel import Float32Array, kernel


def compute_bisectors(bin_count: int) -> Float32Array:
    """Return unit vectors (2, bin_count) that rotate from +x towards +y. The first is +x, for mirror symmetry."""
    angles = np.arange(bin_count) * 2 * np.pi / bin_count
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


@kernel
def compute_cell_maxima(flow: Float32Array, cell_px: int, bisectors: Float32Array) -> Float32Array:
    """Return each cell's maximum projection of `flow` on each of `bisectors`, as float32 (rows, columns, bins).

    A vector's bin is the bisector with its largest projection, so no angle is computed. Cells are enlarged from
    `cell_px` to cover the whole image, whereas the paper ignores the remainder.
    """
    height, width = flow.shape[1:]
    row_count = height // cell_px
    column_count = width // cell_px
    bin_count = bisectors.shape[1]
    cells = np.zeros((row_count, column_count, bin_count), np.float32)
    cell_columns = np.arange(width) * column_count // width
    max_projections = np.empty(width, np.float32)
    best_bins = np.empty(width, np.int32)
    for y in range(height):
        u = flow[0, y]
        v = flow[1, y]
        cell_row = cells[y * row_count // height]
        for x in range(width):
            max_projections[x] = 0
            best_bins[x] = 0
        for index in range(bin_count):
            bisector_x = bisectors[0, index]
            bisector_y = bisectors[1, index]
            bin_index = np.int32(index)
            for x in range(width):
                projection = u[x] * bisector_x + v[x] * bisector_y
                best_bins[x] = bin_index if projection > max_projections[x] else best_bins[x]
                max_projections[x] = max(projection, max_projections[x])
        for x in range(width):
            if max_projections[x] > 0:
                cell_row[cell_columns[x], best_bins[x]] = max(
                    cell_row[cell_columns[x], best_bins[x]], max_projections[x]
                )
    return cells


@kernel
def compute_hmofp(flow: Float32Array, patch_px: int, bisectors: Float32Array) -> Float32Array:
    """Return the HMOFP of `flow` as float32 (rows, columns, bins). Patches overlap by half, so each is 2 x 2 cells."""
    cells = compute_cell_maxima(flow, patch_px // 2, bisectors)
    row_count, column_count, bin_count = cells.shape
    patches = np.empty((row_count - 1, column_count - 1, bin_count), np.float32)
    for row in range(row_count - 1):
        top_left = cells[row].ravel()
        bottom_left = cells[row + 1].ravel()
        output_row = patches[row].ravel()
        top_right = top_left[bin_count:]
        bottom_right = bottom_left[bin_count:]
        for i in range(output_row.size):
            output_row[i] = max(top_left[i], bottom_left[i], top_right[i], bottom_right[i])
    return patches
