"""The converted DETR on a real photograph, and against transformers' implementation if that is installed."""

import cv2
import numpy as np
import onnx
import pytest
from matplotlib import cbook

from stillwatch.model.detector import INPUT_NAME, load_detector
from stillwatch.model.sessions import open_session
from stillwatch_trainer.detector import checkpoint, detr
from stillwatch_trainer.detector.convert import convert_detector
from tests.helpers.detectors import get_detector_directory

pytestmark = pytest.mark.slow
SIZES = [(256, 256), (219, 256), (333, 270), (512, 600)]
GROUP_IDS = [[1], [3, 4, 6, 8], list(range(16, 26)), [27, 31, 33]]


def load_portrait(size):
    photograph = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    return cv2.resize(photograph, size, interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def snapshot_directory():
    get_detector_directory("detr")
    return checkpoint.download_checkpoint(checkpoint.DETR_REPOSITORY)


@pytest.fixture(scope="module")
def transformers_detr(request):
    pytest.importorskip("torch")
    pytest.importorskip("timm")
    network = pytest.importorskip("transformers").DetrForObjectDetection
    return network.from_pretrained(request.getfixturevalue("snapshot_directory")).eval()


def compute_reference_rows(network, bgr):
    """Return the detection rows that transformers' `network` computes for `bgr`, with all decoder layers."""
    import torch

    pixels = (bgr[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        outputs = network(pixel_values=torch.tensor(pixels.transpose(2, 0, 1)[None], dtype=torch.float32))
    centers, sizes = np.hsplit(outputs.pred_boxes[0].numpy(), 2)
    probabilities = outputs.logits[0].softmax(-1).numpy()
    group_probabilities = [probabilities[:, ids].sum(axis=1) for ids in GROUP_IDS]
    return np.column_stack([centers - sizes / 2, centers + sizes / 2, *group_probabilities]).clip(0, 1)


def get_top_person_row(rows):
    return rows[rows[:, 4].argmax()]


def test_detr_detects_person_in_portrait_and_nothing_in_uniform_image():
    detector = load_detector(get_detector_directory("detr"))
    person = get_top_person_row(detector(load_portrait((219, 256))))
    assert person[4] > detector.manifest.threshold
    assert person[:4] == pytest.approx([0, 0.03, 1, 1], abs=0.1)
    assert detector(np.full((256, 256, 3), 90, np.uint8))[:, 4:].max() < detector.manifest.threshold


def test_detr_records_revision_and_licence_and_uses_opset_17():
    manifest = load_detector(get_detector_directory("detr")).manifest
    model = onnx.load(get_detector_directory("detr") / "detector.onnx")
    assert (manifest.revision, manifest.licence) == (checkpoint.DETR_REVISION, "apache-2.0")
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)


def test_float_graph_with_all_layers_matches_transformers_output(transformers_detr, snapshot_directory, monkeypatch):
    monkeypatch.setattr(detr, "DECODER_LAYER_COUNTS_BY_SHA256", {})
    detr_checkpoint = checkpoint.read_checkpoint(snapshot_directory, checkpoint.DETR_REPOSITORY)
    model = detr.assemble_detector(
        detr_checkpoint, detr.build_backbone(detr_checkpoint), detr.build_transformer(detr_checkpoint)
    )
    session = open_session(model.SerializeToString())
    for image in map(load_portrait, SIZES):
        assert session.run(None, {INPUT_NAME: image})[0] == pytest.approx(
            compute_reference_rows(transformers_detr, image), abs=1e-3
        )


def test_quantised_graph_matches_transformers_detections(transformers_detr):
    detector = load_detector(get_detector_directory("detr"))
    for image in map(load_portrait, SIZES):
        rows = detector(image)
        expected_rows = compute_reference_rows(transformers_detr, image)
        assert get_top_person_row(rows) == pytest.approx(get_top_person_row(expected_rows), abs=0.05)
        assert (rows[:, 4:] > 0.9).sum(axis=0).tolist() == (expected_rows[:, 4:] > 0.9).sum(axis=0).tolist()


def test_checkpoint_saved_by_transformers_converts_to_identical_graph(transformers_detr, tmp_path):
    transformers_detr.save_pretrained(tmp_path / "saved")
    convert_detector(str(tmp_path / "saved"), tmp_path / "out")
    assert (
        load_detector(tmp_path / "out").manifest.checksums
        == load_detector(get_detector_directory("detr")).manifest.checksums
    )
