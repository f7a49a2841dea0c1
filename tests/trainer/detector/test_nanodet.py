"""NanoDet's conversion, and its download from a mock hub on loopback."""

import hashlib
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.errors import StillwatchError
from stillwatch.model.detector import load_detector
from stillwatch.model.sessions import open_session
from stillwatch_trainer.detector import convert, dense
from stillwatch_trainer.detector.checkpoint import DETR_REPOSITORY, DETR_REVISION
from tests.helpers.detectors import NANODET_PATH, get_detector_directory, save_nanodet_graph
from tests.trainer.detector.test_convert import save_tiny_checkpoint


@pytest.fixture(scope="module")
def graph_path(tmp_path_factory):
    return save_nanodet_graph(tmp_path_factory.mktemp("nanodet") / "tiny.onnx")


@pytest.fixture(scope="module")
def detector(graph_path):
    convert.convert_detector(str(graph_path), graph_path.with_suffix(""))
    return load_detector(graph_path.with_suffix(""))


@given(st.integers(64, 300), st.integers(64, 300), st.integers(1, 6), st.integers(1, 6))
def test_any_input_size_yields_one_decoded_row_per_cell(detector, width, height, column, row):
    image = np.zeros((height, width, 3), np.uint8)
    image[8 * row : 8 * row + 8, 8 * column : 8 * column + 8, 0] = 255
    rows = detector(image)
    assert len(rows) == sum(dense.count_cells((width + -width % 32, height + -height % 32)))
    top_row = rows[rows[:, 4].argmax()]
    assert top_row[:4] * (width, height, width, height) == pytest.approx(
        8 * np.add([column, row] * 2, [-0.5, -0.5, 1.5, 1.5]), abs=0.01
    )
    assert top_row[4:] == pytest.approx([1 / (1 + np.exp((103.53 - 255) / 57.375)), 0, 0, 0], abs=1e-4)


@pytest.mark.skipif(not NANODET_PATH, reason="STILLWATCH_NANODET is not set")
def test_converted_nanodet_matches_original_scores():
    image = np.random.default_rng(0).integers(0, 255, (416, 416, 3), np.uint8)
    pixels = np.float32((image.transpose(2, 0, 1) - dense.NANODET_MEAN) / dense.NANODET_DEVIATION)[None]
    scores = np.concatenate(open_session(NANODET_PATH).run(None, {"input.1": pixels})[:3], axis=1)[0]
    assert load_detector(get_detector_directory("nanodet"))(image)[:, 4] == pytest.approx(scores[:, 0], abs=1e-4)


@pytest.fixture
def hub(tmp_path, graph_path, monkeypatch):
    """Yield a mock hub that serves `files` by path, responds with `status` otherwise, and records `authorizations`."""

    class HubHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.authorizations.append(self.headers["Authorization"])
            content = server.files.get(self.path, b"")
            self.send_response(200 if content else server.status)
            self.send_header("X-Repo-Commit", DETR_REVISION)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {}
        server.status = 403
        server.authorizations = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", "hf_expired")
        monkeypatch.setattr(convert, "NANODET_SHA256", hashlib.sha256(graph_path.read_bytes()).hexdigest())
        yield server
        server.shutdown()


NANODET_URL_PATH = f"/{convert.NANODET_REPOSITORY}/resolve/main/{convert.NANODET_FILENAME}"


@pytest.mark.parametrize("source", [None, "nanodet", "NanoDet"])
def test_default_detector_is_downloaded_without_token(hub, graph_path, tmp_path, source):
    hub.files[NANODET_URL_PATH] = graph_path.read_bytes()
    convert.convert_detector(source, tmp_path / "out")
    manifest = load_detector(tmp_path / "out").manifest
    assert (manifest.source, manifest.licence) == (convert.NANODET_REPOSITORY, "apache-2.0")
    assert set(hub.authorizations) == {None}


def test_download_with_checksum_mismatch_is_rejected(hub, graph_path, tmp_path):
    hub.files[NANODET_URL_PATH] = save_nanodet_graph(tmp_path / "other.onnx", 96).read_bytes()
    with pytest.raises(StillwatchError, match="does not have the SHA-256"):
        convert.convert_detector(None, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_rejected_default_download_falls_back_to_detr_with_warning(hub, tmp_path, caplog):
    for path in save_tiny_checkpoint(tmp_path / "detr").iterdir():
        hub.files[f"/{DETR_REPOSITORY}/resolve/{DETR_REVISION}/{path.name}"] = path.read_bytes()
    with caplog.at_level(logging.WARNING):
        convert.convert_detector(None, tmp_path / "out")
    assert load_detector(tmp_path / "out").manifest.source == DETR_REPOSITORY
    assert "HTTP 403" in caplog.text
    assert "several times the CPU" in caplog.text


@pytest.mark.parametrize(("source", "status"), [("nanodet", 403), ("detr", 403), (None, 400)])
def test_download_error_includes_http_status(hub, tmp_path, source, status):
    hub.status = status
    with pytest.raises(StillwatchError, match=f"responded with HTTP {status}"):
        convert.convert_detector(source, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_unreachable_hub_raises_error_without_detr_fallback(hub, tmp_path):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(StillwatchError, match=r"object_detection_nanodet .*Connection refused"):
        convert.convert_detector(None, tmp_path / "out")
