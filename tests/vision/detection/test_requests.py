import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.vision.detection.requests import DetectionRequest, DetectionResponse, parse_detections
from stillwatch.vision.frame import Frame
from tests.helpers.everyday import OracleDetector


@given(st.integers(0, 3), st.integers(60, 120), st.integers(50, 90))
def test_box_in_rotated_input_maps_to_image_coordinates(quarter_turns, left, top):
    luma = np.full((240, 320), 100, np.uint8)
    luma[top : top + 40, left : left + 20] = 235
    chroma = np.full((120, 160), 128, np.uint8)
    frame = Frame(0.0, luma, (chroma, chroma))
    request = DetectionRequest(
        frame,
        crop=(20, 20, 100, 80),
        size=(160, 120),
        input_size=(128, 96),
        operating_point=OracleDetector.manifest,
        quarter_turns=quarter_turns,
    )
    image = request.render_input()
    rows, columns = np.nonzero(image[..., 0] > 180)
    box = np.divide([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], image.shape[1::-1] * 2)
    [detection] = parse_detections(DetectionResponse(request, np.float32([[*box, 0.9, 0, 0, 0]] * 2)))
    assert detection.box == pytest.approx(np.array([left, top, left + 20, top + 40]) / 2, abs=1)
