import threading

import numpy as np

from stillwatch.daemon import detector_worker as worker_module
from stillwatch.daemon.detector_worker import DetectorWorker
from stillwatch.model.detector import Detector
from stillwatch.vision import probe
from stillwatch.vision.detection.requests import DetectionRequest
from tests.helpers.brokers import wait_until
from tests.helpers.everyday import OracleDetector


def create_blocked_worker(monkeypatch):
    """Return a worker, the event that unblocks its detector, and the `width` of each request in the order served."""
    release_event = threading.Event()
    served_widths = []

    def run_inference(bgr):
        served_widths.append(bgr.shape[1] // 32)
        assert release_event.wait(30)
        return np.zeros((1, 8), np.float32)

    monkeypatch.setattr(worker_module, "load_detector", lambda _: Detector(OracleDetector.manifest, run_inference))
    return DetectorWorker(None), release_event, served_widths


def create_request(width, urgency=1):
    """Return a request whose input is `32 * width` pixels wide."""
    frame = probe.render_frames()[0]
    crop_box = (0.0, 0.0, 8.0 * width, 64.0)
    input_size = (32 * width, 256)
    return DetectionRequest(frame, crop_box, frame.size, input_size, OracleDetector.manifest, urgency=urgency)


def test_urgent_request_is_served_first_and_busy_camera_does_not_starve_others(monkeypatch):
    worker, release_event, served_widths = create_blocked_worker(monkeypatch)
    busy_channel, idle_channel, urgent_channel = (worker.open_channel() for _ in range(3))
    busy_channel.exchange([create_request(2)])
    wait_until(lambda: served_widths)
    busy_channel.exchange([create_request(3), create_request(4)])
    idle_channel.exchange([create_request(5)])
    urgent_channel.exchange([create_request(6, urgency=2)])
    release_event.set()
    wait_until(lambda: len(busy_channel.responses) == 3)
    assert served_widths == [2, 6, 5, 3, 4]
    assert len(idle_channel.exchange([])) == 1
    worker.close()


def test_worker_warns_when_latency_exceeds_limit(monkeypatch):
    worker, release_event, _ = create_blocked_worker(monkeypatch)
    worker.open_channel().exchange([create_request(2)])
    assert worker.warning is None
    monkeypatch.setattr(worker_module, "MAX_LATENCY_S", 0.01)
    wait_until(lambda: "falling behind" in (worker.warning or ""))
    release_event.set()
    worker.close()
