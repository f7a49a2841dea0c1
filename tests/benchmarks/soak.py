"""Soak test of 16 live cameras with a detector and no model: 4 with real visitors, and 12 with an empty square."""

import json
import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from stillwatch.video.files import open_clip
from stillwatch_trainer.evaluation.evaluate import get_sidecar_path
from stillwatch_trainer.evaluation.labels import read_labels
from stillwatch_trainer.loopback import Subscriber
from stillwatch_trainer.synthetic.scene import Scene
from tests.benchmarks.appliance import IMAGE_SIZE, read_memory_mb
from tests.benchmarks.common import print_table
from tests.helpers.brokers import TestBroker, wait_until
from tests.helpers.cameras import STREAMING_OPTIONS, RtspServer, transcode_for_streaming
from tests.helpers.commands import add_detector, run_daemon, write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.disturbances import add_noise
from tests.helpers.everyday import ROOT

VISITOR_CLIPS = "fall-chair/clip", "office-reader/clip", "terrace/clip", "home-field/bicycle2"
LEAD_IN_FRAME_COUNT = 150
"""Number of repetitions of a clip's first frame at the start of each loop, during which the previous visit ends."""
MAX_CLIP_FRAME_COUNT = 600
"""Maximum number of a clip's frames in each loop: one minute at 10 fps."""
DURATION_S = 60 * float(os.environ.get("STILLWATCH_SOAK_MINUTES", 20))


def _write_loop(source_path, output_path):
    """Write one camera's loop. Return its frame count, and the index of the frame in which the visitor appears."""
    random = np.random.default_rng(0)
    clip_images = [
        frame.image.to_ndarray(format="bgr24") for frame in islice(open_clip(source_path), MAX_CLIP_FRAME_COUNT)
    ]
    images = [add_noise(clip_images[0], random, 2) for _ in range(LEAD_IN_FRAME_COUNT)] + clip_images
    with av.open(str(output_path), "w") as writer:
        stream = writer.add_stream("libx264", 10, STREAMING_OPTIONS, width=IMAGE_SIZE[0], height=IMAGE_SIZE[1])
        for bgr in images:
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(bgr, IMAGE_SIZE), format="bgr24")))
        writer.mux(stream.encode())
    spans = read_labels(get_sidecar_path(source_path, ".events.csv"))
    visit = next(span for span in spans if (span.kind, span.verdict) == ("person_seen", "yes"))
    return len(images), LEAD_IN_FRAME_COUNT + round(10 * visit.start_s)


def _iter_delays_s(send_times, loop_frame_count, visitor_index, receive_times, start_time):
    """Yield the visit's delay in each complete loop after `start_time`, or infinity if no event was received."""
    for first_index in range(0, len(send_times) - loop_frame_count, loop_frame_count):
        if send_times[first_index] > start_time:
            clip_start_time = send_times[first_index + LEAD_IN_FRAME_COUNT]
            clip_end_time = send_times[first_index + loop_frame_count]
            event_times = (event_time for event_time in receive_times if clip_start_time < event_time < clip_end_time)
            yield min(event_times, default=np.inf) - send_times[first_index + visitor_index]


def _read_cpu_s(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def report_soak_test():
    states = {}
    receive_times = {f"busy{index}": [] for index in range(len(VISITOR_CLIPS))}

    def handle_message(topic, payload):
        *_, camera, subtopic = topic.split("/")
        if subtopic == "state" and payload:
            states[camera] = json.loads(payload)
        elif subtopic == "events":
            event = json.loads(payload)
            if event["phase"] == "start" and event["kind"] == "person_seen":
                receive_times.setdefault(camera, []).append(time.time())

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        loops = {
            camera: _write_loop(ROOT / f"{clip}.mp4", directory / f"{camera}.mp4")
            for camera, clip in zip(receive_times, VISITOR_CLIPS, strict=True)
        }
        transcode_for_streaming(Scene(10, size=IMAGE_SIZE).save(directory / "rendered.mp4"), directory / "empty.mp4")
        with TestBroker(directory) as broker, RtspServer(directory) as rtsp, Subscriber(broker.port, handle_message):
            for stream_name in (*loops, "empty"):
                rtsp.publish_clip(directory / f"{stream_name}.mp4", stream_name)
            cameras = {camera: {"source": rtsp.get_url(camera)} for camera in loops}
            cameras |= {f"empty{index}": {"source": rtsp.get_url("empty")} for index in range(12)}
            site_path = add_detector(write_site(directory, broker.url, **cameras), get_default_detector())
            with run_daemon(site_path) as process:
                wait_until(lambda: sum(state["watching"] == "full" for state in states.values()) == len(cameras), 120)
                start_time = time.time()
                initial_cpu_s = _read_cpu_s(process.pid)
                time.sleep(DURATION_S)
                cpu_load = (_read_cpu_s(process.pid) - initial_cpu_s) / DURATION_S
                peak_mb = read_memory_mb(process.pid, "VmHWM")
                dropped_count = sum(state["dropped"] for state in states.values())
                camera_delays_s = [
                    list(
                        _iter_delays_s(rtsp.read_send_times(camera), *loops[camera], receive_times[camera], start_time)
                    )
                    for camera in loops
                ]
    header = "minutes", "frames dropped", "peak MB", "cores used", "visits of the empty square"
    false_positive_count = sum(len(times) for camera, times in receive_times.items() if camera not in loops)
    row = DURATION_S / 60, dropped_count, round(peak_mb), cpu_load, false_positive_count
    print_table("Sixteen cameras, 640x480 at 10 fps over RTSP", header, [row])
    delays_by_clip = dict(zip(VISITOR_CLIPS, camera_delays_s, strict=True)) | {"all": np.concatenate(camera_delays_s)}
    rows = [
        (clip, len(delays_s), sum(np.isinf(delays_s)), *np.percentile(delays_s, (50, 99), method="higher").tolist())
        for clip, delays_s in delays_by_clip.items()
    ]
    print_table(
        "Latency from a person's appearance to the subscriber", ("clip", "visits", "missed", "median s", "p99 s"), rows
    )
