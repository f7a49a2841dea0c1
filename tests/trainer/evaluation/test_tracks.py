"""Parsing of MOTChallenge files, and tracking metrics."""

import numpy as np
import pytest

from stillwatch.errors import StillwatchError
from stillwatch_trainer.evaluation.boxes import read_boxes
from stillwatch_trainer.evaluation.tracks import TrackingMetrics

CANONICAL_ROWS = "1,1,10.5,20,30,80,1,-1,-1,-1\n2,1,12,20,30,80,1,-1,-1,-1\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMy boxes\r\nframe,id,left,top,width,height\r\n" + CANONICAL_ROWS.replace("\n", "\r\n\r\n"),
        CANONICAL_ROWS.replace(",", ";").replace(".", ","),
        CANONICAL_ROWS.replace(",", " "),
        CANONICAL_ROWS + "2,2,0,0,5,5,0,-1,-1,-1\n",
    ],
)
def test_box_file_dialects_parse_to_same_rows(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_boxes(tmp_path / "a.txt").tolist() == [[1, 1, 10.5, 20, 30, 80], [2, 1, 12, 20, 30, 80]]


def test_invalid_row_error_includes_line_number(tmp_path):
    (tmp_path / "a.txt").write_text(CANONICAL_ROWS + "3,1,12,20\n")
    with pytest.raises(StillwatchError, match="line 3"):
        read_boxes(tmp_path / "a.txt")


def test_one_id_switch_at_midpoint_yields_analytic_metrics():
    true_boxes = np.array([(number, 1, number, 0, 30, 80) for number in range(1, 101)], float)
    tracked_boxes = true_boxes.copy()
    tracked_boxes[50:, 1] = 2
    metrics = TrackingMetrics()
    metrics.add_clip(true_boxes, tracked_boxes, 10)
    assert (metrics.mota, metrics.idf1, metrics.hota, metrics.success_rate) == pytest.approx((0.99, 0.5, 0.5**0.5, 1))
