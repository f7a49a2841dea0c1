"""Benchmark of the web app's cost in the daemon: idle, and with ten open live views."""

import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.appliance import create_square_directory, read_memory_mb
from tests.benchmarks.common import print_table
from tests.helpers.brokers import TestBroker, wait_until
from tests.helpers.cameras import RtspServer
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.web_app import fetch_json, send_request, write_web_settings

VIEWER_COUNT = 10
IMAGE_INTERVAL_S = 0.2
"""Polling interval of the Live page with one camera. It requests the states at every fifth image."""
LOOP_DURATION_S = 20
"""Duration of the busy clip. Each measurement lasts a whole number of loops."""


def _read_cpu_s(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _measure_cpu_percents(processes, duration_s):
    initial_times_s = [_read_cpu_s(process.pid) for process in processes]
    time.sleep(duration_s)
    return [
        100 * (_read_cpu_s(process.pid) - initial_s) / duration_s
        for process, initial_s in zip(processes, initial_times_s, strict=True)
    ]


def _view_live_page(url, stop_event):
    """Make the Live page's requests until `stop_event` is set, and return the number of distinct images received."""
    image_hashes = set()
    request_count = 0
    while not stop_event.is_set():
        started_at = time.monotonic()
        image_hashes.add(hash(send_request(f"{url}api/live-image?camera=yard").body))
        if request_count % 5 == 0:
            fetch_json(f"{url}api/cameras")
        request_count += 1
        stop_event.wait(started_at + IMAGE_INTERVAL_S - time.monotonic())
    return len(image_hashes)


def report_web_load():
    """Run two daemons side by side on one stream, with and without `web`, so that both have the same load."""
    with create_square_directory() as directory, ExitStack() as stack:
        broker = stack.enter_context(TestBroker(directory))
        rtsp_server = stack.enter_context(RtspServer(directory))
        messages = stack.enter_context(broker.listen("stillwatch/+/yard/state"))
        rtsp_server.publish_clip(directory / "busy.mp4")
        site_paths = []
        for name in ("plain", "web"):
            (directory / name).mkdir()
            camera = {"source": rtsp_server.get_url(), "model": directory / "model"}
            site_path = write_site(directory / name, broker.url, yard=camera)
            site_path.write_text(site_path.read_text().replace("device: porch", f"device: {name}"))
            site_paths.append(site_path)
        url = write_web_settings(site_paths[1])
        processes = [stack.enter_context(run_daemon(site_path)) for site_path in site_paths]
        wait_until(lambda: len({topic for topic, payload in messages if '"watching": "full"' in payload}) == 2, 600)
        time.sleep(LOOP_DURATION_S)

        def measure_row(viewer_count, duration_s):
            [initial_state] = fetch_json(f"{url}api/cameras")["cameras"]
            stop_event = threading.Event()
            with ThreadPoolExecutor(VIEWER_COUNT) as executor:
                futures = [executor.submit(_view_live_page, url, stop_event) for _ in range(viewer_count)]
                plain_percent, web_percent = _measure_cpu_percents(processes, duration_s)
                stop_event.set()
            image_fps = statistics.mean(future.result() for future in futures) / duration_s if futures else "-"
            [state] = fetch_json(f"{url}api/cameras")["cameras"]
            return (
                viewer_count,
                plain_percent,
                web_percent,
                100 * (web_percent / plain_percent - 1),
                state["dropped"] - initial_state["dropped"],
                image_fps,
                read_memory_mb(processes[1].pid) - read_memory_mb(processes[0].pid),
            )

        rows = [measure_row(0, 6 * LOOP_DURATION_S), measure_row(VIEWER_COUNT, 3 * LOOP_DURATION_S)]
    header = "live views", "CPU % without web", "CPU % with", "% more", "dropped", "images/s per view", "MB more"
    print_table("The web app, one busy camera at 640x480 and 10 fps", header, rows)
