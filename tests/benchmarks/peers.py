"""Third-party pipelines (peers) for comparison, run on the same frames that stillwatch analyses."""

import json
import os
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from stillwatch.model.sessions import open_session
from stillwatch.video.files import open_clip
from stillwatch.vision.sampler import MAX_RATE_FPS, FrameSampler
from stillwatch_trainer.detector.dense import STRIDES

PEER_PYTHON_PATH = Path(__file__).parents[2] / ".venv-peers/bin/python"
YOLOX_PATH = os.environ.get("STILLWATCH_YOLOX")
NEURAL_PEER_FPS = 5


@dataclass
class NeuralPeerResult:
    """Output of the neural peer.

    By frame number, `times_s` has every frame's time and `class_scores` each analysed frame's maximum score per class.
    `rows` has the tracks as MOTChallenge rows.
    """

    times_s: dict = field(default_factory=dict)
    class_scores: dict = field(default_factory=dict)
    rows: np.ndarray | None = None
    size: tuple = (0, 0)
    cpu_s: float = 0.0


def run_peer_job(job, **arguments):
    """Run `job`, "track" or "score", with `arguments` in `peer_process.py`, and return its decoded JSON result."""
    command = [PEER_PYTHON_PATH, Path(__file__).with_name("peer_process.py")]
    result = subprocess.run(command, input=json.dumps({"job": job, **arguments}), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def track_with_peer(path, detector_name, max_frame_count=None):
    """Run ByteTrack with `detector_name`, "mog2" or "hog", on at most `max_frame_count` sampled frames of `path`.

    Return the CPU seconds per frame excluding decoding, and the tracks as MOTChallenge rows.
    """
    clip = open_clip(path)
    sampler = FrameSampler(MAX_RATE_FPS)
    frame_numbers = [frame.number for frame in clip if sampler.accept_frame(frame.time_s)][:max_frame_count]
    response = run_peer_job(
        "track",
        clip_path=str(path),
        frame_numbers=frame_numbers,
        rate_fps=min(clip.rate_fps, MAX_RATE_FPS),
        detector_name=detector_name,
    )
    return response["cpu_s"] / len(frame_numbers), np.reshape(response["rows"], (-1, 6))


def track_with_yolox(path, frames):
    """Run YOLOX-nano with ByteTrack at `NEURAL_PEER_FPS` on `frames`, the original or transformed frames of `path`."""
    session = open_session(Path(YOLOX_PATH))
    sampler = FrameSampler(NEURAL_PEER_FPS)
    side_px = session.get_inputs()[0].shape[-1]
    cells = np.array(
        [(x, y, stride) for stride in STRIDES for y in range(side_px // stride) for x in range(side_px // stride)]
    )
    result = NeuralPeerResult()
    detections_by_frame = {}
    for decoded_frame in frames:
        result.times_s[decoded_frame.number] = decoded_frame.time_s
        if not sampler.accept_frame(decoded_frame.time_s):
            continue
        start_s = time.thread_time()
        result.size = decoded_frame.frame.size
        scale = side_px / max(result.size)
        resized_image = cv2.resize(
            decoded_frame.image.to_ndarray(format="bgr24"), [int(side * scale) for side in result.size]
        )
        padded_image = np.full((side_px, side_px, 3), 114, np.uint8)
        padded_image[: resized_image.shape[0], : resized_image.shape[1]] = resized_image
        rows = session.run(None, {session.get_inputs()[0].name: np.float32(padded_image.transpose(2, 0, 1)[None])})[0][
            0
        ]
        scores = rows[:, 4:5] * rows[:, 5:]
        result.class_scores[decoded_frame.number] = scores.max(axis=0)
        person_indices = np.flatnonzero(scores[:, 0] > 0.1)
        sizes = np.exp(rows[person_indices, 2:4]) * cells[person_indices, 2:] / scale
        corners = (rows[person_indices, :2] + cells[person_indices, :2]) * cells[person_indices, 2:] / scale - sizes / 2
        nms_indices = list(cv2.dnn.NMSBoxes(np.hstack([corners, sizes]), scores[person_indices, 0], 0.1, 0.45))
        detections_by_frame[decoded_frame.number] = np.column_stack(
            [corners, corners + sizes, scores[person_indices, 0]]
        )[nms_indices].tolist()
        result.cpu_s += time.thread_time() - start_s
    response = run_peer_job(
        "track",
        clip_path=str(path),
        frame_numbers=list(detections_by_frame),
        rate_fps=NEURAL_PEER_FPS,
        detections_by_frame=detections_by_frame,
    )
    result.cpu_s += response["cpu_s"]
    result.rows = np.reshape(response["rows"], (-1, 6))
    return result
