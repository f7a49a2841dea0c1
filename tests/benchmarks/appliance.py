"""Benchmarks of the daemon over RTSP, and of the command-line programs as subprocesses."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import cycle, islice, product
from pathlib import Path

import av
import numpy as np

from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.files import open_clip
from stillwatch.vision.settings import WatchSettings
from stillwatch_trainer.loopback import Subscriber
from stillwatch_trainer.synthetic.crowds import create_escaping_crowd, create_milling_crowd
from stillwatch_trainer.synthetic.scene import Scene
from tests.benchmarks.common import get_model_cache, print_table
from tests.helpers import everyday
from tests.helpers.brokers import TestBroker, wait_until
from tests.helpers.cameras import RtspServer, transcode_for_streaming
from tests.helpers.clips import fit_scene
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.detectors import get_default_detector
from tests.helpers.footage import list_clips

IMAGE_SIZE = (640, 480)


def _read_proc_field(pid, filename, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/{filename}").read_text())[1])


def read_memory_mb(pid, key="VmRSS"):
    return _read_proc_field(pid, "status", key) * 1024 / 1e6


@contextmanager
def create_square_directory():
    """Yield a temporary directory with `model`, `busy.mp4` and `empty.mp4` of a synthetic square."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        fit_scene(Scene(30, create_milling_crowd(6, 30, seed=1), IMAGE_SIZE), directory)
        scenes = {
            "busy": Scene(20, create_escaping_crowd(6, 14, seed=2), IMAGE_SIZE),
            "empty": Scene(4, size=IMAGE_SIZE),
        }
        for name, scene in scenes.items():
            transcode_for_streaming(scene.save(directory / "rendered.mp4"), directory / f"{name}.mp4")
        yield directory


def _measure_daemon(directory, camera_count, clip_name, duration_s):
    """Run the daemon on `camera_count` streams of `clip_name` for `duration_s`, and return one table row."""
    delays_s = []
    states = {}

    def handle_message(topic, payload):
        if topic.endswith("state") and payload:
            states[topic] = json.loads(payload)
        elif topic.endswith("events") and (event := json.loads(payload))["phase"] == "start" and event["start_time"]:
            start_time = datetime.fromisoformat(event["start_time"].replace("Z", "+00:00")).timestamp()
            delays_s.append(time.time() - start_time - event["raised_s"] + event["start_s"])

    with TestBroker(directory) as broker, RtspServer(directory) as rtsp, Subscriber(broker.port, handle_message):
        rtsp.publish_clip(directory / f"{clip_name}.mp4")
        cameras = {f"c{index}": {"source": rtsp.get_url(), "model": "model"} for index in range(camera_count)}
        with run_daemon(write_site(directory, broker.url, **cameras)) as process:
            wait_until(lambda: sum(state["watching"] == "full" for state in states.values()) == camera_count)
            time.sleep(20)
            delays_s.clear()
            initial_memory_mb = read_memory_mb(process.pid)
            initial_written_bytes = _read_proc_field(process.pid, "io", "write_bytes")
            time.sleep(duration_s)
            written_bytes = _read_proc_field(process.pid, "io", "write_bytes") - initial_written_bytes
            p99_delay_ms = 1000 * float(np.percentile(delays_s, 99)) if delays_s else "-"
            dropped_count = sum(state["dropped"] for state in states.values())
            return (
                camera_count,
                clip_name,
                duration_s / 60,
                dropped_count,
                initial_memory_mb,
                read_memory_mb(process.pid),
                len(delays_s),
                p99_delay_ms,
                written_bytes // 1000,
            )


def report_daemon_load():
    with create_square_directory() as directory:
        rows = [
            _measure_daemon(directory, camera_count=1, clip_name="empty", duration_s=35),
            _measure_daemon(directory, camera_count=1, clip_name="busy", duration_s=20),
            _measure_daemon(directory, camera_count=8, clip_name="busy", duration_s=60),
        ]
    header = "cameras", "scene", "minutes", "dropped", "initial MB", "final MB", "events", "p99 delay ms", "kB written"
    print_table("The daemon, 640x480 at 10 fps over RTSP", header, rows)


def report_memory_growth():
    """Print the growth of resident memory over 24 hours of video, with 20 s of activity every five minutes."""
    with create_square_directory() as directory:
        busy_images = [decoded_frame.image for decoded_frame in open_clip(directory / "busy.mp4")]
        empty_images = [decoded_frame.image for decoded_frame in open_clip(directory / "empty.mp4")]
        runner = Runner(load_model(directory / "model"), WatchSettings())
    images = islice(cycle(busy_images + empty_images * 70), 864_000)
    frames = (DecodedFrame(number, number / 10, image) for number, image in enumerate(images, 1))
    hourly_memory_mb = []
    for step in runner.iter_steps(frames, "a day"):
        if step.decoded.number % 36_000 == 0:
            hourly_memory_mb.append(read_memory_mb("self"))
    growth_mb = max(hourly_memory_mb) - hourly_memory_mb[0]
    print_table("24 hours of video at full speed", ("MB gained after the first hour",), [(growth_mb,)])


# On Linux a child inherits its parent's peak RSS, so a small intermediate process starts the command.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_s = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.monotonic() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def _measure_command(*arguments):
    """Return the wall-clock seconds and the peak RSS in MB of `python -m` with `arguments`."""
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, sys.executable, "-m", *map(str, arguments)]
    return tuple(map(float, subprocess.check_output(command).split()))


def _write_looped_clip(source_path, output_path, frame_count):
    """Repeat the packets of `source_path` in `output_path` until it has `frame_count` frames, and return its path."""
    with av.open(str(source_path)) as reader, av.open(str(output_path), "w") as writer:
        input_stream = reader.streams.video[0]
        output_stream = writer.add_stream_from_template(input_stream)
        payloads = [(bytes(packet), packet.is_keyframe) for packet in reader.demux(input_stream) if packet.size]
        for index, (payload, is_keyframe) in enumerate(islice(cycle(payloads), frame_count)):
            packet = av.Packet(payload)
            packet.stream = output_stream
            packet.time_base = 1 / input_stream.average_rate
            packet.is_keyframe = is_keyframe
            packet.pts = packet.dts = index
            writer.mux(packet)
    return output_path


def report_command_times():
    pets_model_directory = get_model_cache().get_directory("pets-s2l1")
    pets_command = "stillwatch", "replay", list_clips("pets-s2l1", "test")[0], "--model", pets_model_directory
    with create_square_directory() as directory:
        short_clip = _write_looped_clip(directory / "busy.mp4", directory / "short.mp4", frame_count=2)
        commands = {
            "stillwatch --help": ("stillwatch", "--help"),
            "replay of two frames, start to exit": ("stillwatch", "replay", short_clip, "--model", directory / "model"),
            "replay of pets-s2l1, 56 s": pets_command,
            "the same with --video": (*pets_command, "--video", directory / "annotated.mp4"),
            "the demo": ("stillwatch_trainer.demo", "--out", directory / "demo"),
        }
        rows = [(name, _measure_command(*arguments)[0]) for name, arguments in commands.items()]
        print_table("Commands", ("", "s"), rows)


def report_fit_times():
    rows = []
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        rendered_path = Scene(60, create_milling_crowd(6, 60, seed=1), IMAGE_SIZE).save(directory / "rendered.mp4")
        synthetic_path = transcode_for_streaming(rendered_path, directory / "synthetic.mp4")
        plaza_path = transcode_for_streaming(everyday.ROOT / "plaza-carts/clip.mp4", directory / "plaza.mp4")
        cases = [
            ("six synthetic walkers", synthetic_path, ()),
            ("plaza-carts, with --detector", plaza_path, ("--detector", get_default_detector())),
        ]
        for (description, source_path, options), duration_min in product(cases, (1, 60)):
            clip = _write_looped_clip(source_path, directory / "long.mp4", frame_count=600 * duration_min)
            elapsed_s, peak_mb = _measure_command(
                "stillwatch_trainer", "fit", clip, "--out", directory / "model", *options
            )
            rows.append((description, duration_min, round(elapsed_s), round(peak_mb)))
    print_table("Fitting at 640x480 and 10 fps", ("footage", "minutes", "s", "peak MB"), rows)
