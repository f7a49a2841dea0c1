"""Reader of boxes in MOTChallenge text files."""

import re
from pathlib import Path

import numpy as np

from stillwatch.errors import StillwatchError
from stillwatch.vision.kernel import Array
from stillwatch_trainer.evaluation.labels import read_lines

MAX_BYTES = 200_000_000
ROW_FORMAT = "frame, id, left, top, width, height"


def read_boxes(path: Path) -> Array:
    """Return rows of frame, id, left, top, width and height, sorted by frame. Boxes flagged as ignored are omitted."""
    rows: list[list[float]] = []
    for line_number, line in enumerate(read_lines(path, MAX_BYTES), 1):
        line = line.replace('"', "").strip()
        if not line.strip(",;|\t ") or (not re.match(r"[\d.+-]", line) and (not rows or line.startswith("#"))):
            continue
        separator = next((character for character in ";\t|," if character in line), None)
        try:
            values = [float(cell.replace(",", ".")) for cell in line.rstrip(",;|\t ").split(separator)[:7]]
        except ValueError:
            values = []
        if len(values) < 6 or not np.isfinite(values).all() or values[0] < 1 or values[0] % 1 or min(values[4:6]) <= 0:
            raise StillwatchError(
                f"{path}, line {line_number} is not a box. Write {ROW_FORMAT}, with frames counted from 1."
            )
        if values[6:] != [0]:
            rows.append(values[:6])
    if not rows:
        raise StillwatchError(f"{path} contains no box. Write a line for each: {ROW_FORMAT}.")
    return np.array(sorted(rows))


def get_frame_boxes(boxes: Array, frame_number: int) -> Array:
    """Return the rows for `frame_number` from `boxes`, which must be sorted by frame."""
    return boxes[np.searchsorted(boxes[:, 0], frame_number) : np.searchsorted(boxes[:, 0], frame_number, "right")]
