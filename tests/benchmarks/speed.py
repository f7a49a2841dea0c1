"""Entry point of `make bench`, which prints single-threaded CPU times, with the peers measured in the same run."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from pyoptflow import HornSchunck

from stillwatch.video.files import open_clip
from stillwatch_trainer.synthetic.crowds import create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.benchmarks import appliance, everyday, history, soak, web_app
from tests.benchmarks.common import SCENES, get_model_cache, print_table, run_sections
from tests.benchmarks.disturbances import load_sampled_frames
from tests.benchmarks.peers import track_with_peer
from tests.benchmarks.people import LAYOUT
from tests.benchmarks.timing import ROUND_COUNT, profile_pipeline
from tests.helpers.cameras import transcode_for_streaming
from tests.helpers.clips import fit_scene
from tests.helpers.footage import list_clips


def _measure_ms_per_pair(compute_flow, images):
    """Return the CPU milliseconds of `compute_flow` per pair of consecutive `images`, in the fastest round."""
    round_times_ms = []
    for _ in range(ROUND_COUNT):
        start_s = time.thread_time()
        for pair in pairwise(images):
            compute_flow(*pair)
        round_times_ms.append(1000 * (time.thread_time() - start_s) / (len(images) - 1))
    return min(round_times_ms)


def report_flow_times():
    path = list_clips("umn-lawn", "test")[1]
    images = [np.ascontiguousarray(decoded_frame.frame.luma) for decoded_frame in load_sampled_frames(path)]
    profile = profile_pipeline(get_model_cache()("umn-lawn"), open_clip(path), should_time_stages=True)
    dis_flow = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    stillwatch_ms = 1000 * profile["anomalies"] / profile["frame_count"]
    times_ms = {
        "our flow, HMOFP and scoring": stillwatch_ms,
        "OpenCV DIS, ultrafast": _measure_ms_per_pair(lambda *pair: dis_flow.calc(*pair, None), images),
        "pyoptflow, 20 iterations": _measure_ms_per_pair(
            lambda *pair: HornSchunck(*pair, alpha=15, Niter=20), images[:6]
        ),
    }
    rows = [
        (name, frame_ms, frame_ms * profile["frame_count"] / profile["video_s"], frame_ms / stillwatch_ms)
        for name, frame_ms in times_ms.items()
    ]
    print_table("umn-lawn, 320x240", ("", "ms per frame", "ms per second of video", "ratio to ours"), rows)


def report_stage_times():
    [path] = list_clips("pets-s2l1", "test")
    profile = profile_pipeline(get_model_cache()("pets-s2l1"), open_clip(path), should_time_stages=True, **LAYOUT)
    labels = {"people": "detection and tracking", "behaviour": "behaviours and rules", "view": "view check"}
    times_s = {
        labels.get(key, key): profile[key] / profile["frame_count"]
        for key in (*labels, "anomalies", "analysis", "decoding")
    }
    times_s |= {
        "MOG2 + ByteTrack": track_with_peer(path, "mog2")[0],
        "stock HOG + ByteTrack": track_with_peer(path, "hog", max_frame_count=40)[0],
    }
    rows = [(label, 1000 * frame_s, frame_s / times_s[labels["people"]]) for label, frame_s in times_s.items()]
    print_table("pets-s2l1", ("", "ms per frame", "ratio to detection and tracking"), rows)


def report_scene_times():
    rows = []
    for scene in SCENES:
        path = list_clips(scene, "test")[-1]
        model = get_model_cache()(scene)
        profile = profile_pipeline(model, open_clip(path), **LAYOUT)
        width, height = model.manifest.picture
        decoding_ms = 1000 * profile["decoding"] / profile["video_s"]
        analysis_ms = 1000 * profile["analysis"] / profile["video_s"]
        peer_ms = 1000 * track_with_peer(path, "mog2")[0] * profile["frame_count"] / profile["video_s"]
        cameras_per_core = int(1000 / (decoding_ms + analysis_ms))
        rows.append(
            (scene, f"{width}x{height}", decoding_ms, analysis_ms, peer_ms, peer_ms / analysis_ms, cameras_per_core)
        )
    header = "scene", "size", "decoding", "analysis", "MOG2 + ByteTrack", "ratio to ours", "cameras per core"
    print_table("CPU milliseconds per second of video", header, rows)


def report_scaling():
    cases = [(person_count, (640, 480), 10) for person_count in (0, 5, 25, 50)]
    cases += [(5, size, 10) for size in ((320, 240), (1440, 1080), (2880, 2160))]
    cases += [(5, (640, 480), rate_fps) for rate_fps in (5, 60)]
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model = fit_scene(Scene(40, create_milling_crowd(6, 40, seed=1), (640, 480)), directory)
        for person_count, size, rate_fps in cases:
            duration_s = 8 if person_count else 60
            scene = Scene(duration_s, create_milling_crowd(person_count, duration_s, seed=2), size, rate_fps)
            path = transcode_for_streaming(scene.save(directory / "rendered.mp4"), directory / "clip.mp4")
            profile = profile_pipeline(model, open_clip(path))
            times_ms = (1000 * profile[key] / profile["video_s"] for key in ("decoding", "analysis"))
            analysis_ratio = profile["analysis"] / profile["decoding"]
            rows.append((f"{size[0]}x{size[1]}", rate_fps, person_count, *times_ms, analysis_ratio))
    header = "size", "fps", "people", "decoding", "analysis", "ratio to decoding"
    print_table("Synthetic square, in ms per second of video", header, rows)


SECTIONS = {
    "flow": report_flow_times,
    "people": report_stage_times,
    "scenes": report_scene_times,
    "scaling": report_scaling,
    "commands": appliance.report_command_times,
    "fitting": appliance.report_fit_times,
    "live": appliance.report_daemon_load,
    "sixteen": soak.report_soak_test,
    "day": appliance.report_memory_growth,
    "history": history.report_history,
    "web": web_app.report_web_load,
    "cameras": everyday.report_cameras,
}

if __name__ == "__main__":
    run_sections(SECTIONS)
