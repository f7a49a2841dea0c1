"""Camera servers on loopback: RTSP through mediamtx, Motion JPEG over HTTP, and a fake `rpicam-vid`."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, cycle
from pathlib import Path

import av
import cv2
import pytest

from stillwatch_trainer.loopback import HOST, find_free_port
from tests.helpers.brokers import is_listening, wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]
MEDIAMTX = shutil.which("mediamtx", path=f"{os.environ['PATH']}:{REPOSITORY_ROOT / '.tools/bin'}")
needs_mediamtx = pytest.mark.skipif(not MEDIAMTX, reason="mediamtx is not installed; run make tools")
PASSWORD = "p@ss#w+rd"
STREAMING_OPTIONS = {"g": "10", "preset": "veryfast", "tune": "zerolatency", "crf": "20"}


def transcode_for_streaming(source, target):
    """Encode `source` to `target` as a camera does, with one key frame per second and no frame reordering."""
    from tests.helpers.clips import transcode

    return transcode(source, target, options=STREAMING_OPTIONS)


class RtspServer:
    """A mediamtx process on free ports.

    With `certificate`, the server also accepts RTSPS on `tls_port`. The key has the same path with the suffix `.key`.
    """

    def __init__(self, directory, certificate=None):
        self.port = find_free_port()
        self.rtmp_port = find_free_port()
        self.tls_port = find_free_port()
        self._directory = directory
        self._certificate = certificate
        self._publishers = {}

    def __enter__(self):
        rtp_port = find_free_port() // 2 * 2
        config = {
            "logLevel": "error",
            "rtspAddress": f"{HOST}:{self.port}",
            "rtspTransports": ["tcp", "udp"],
            "rtpAddress": f"{HOST}:{rtp_port}",
            "rtcpAddress": f"{HOST}:{rtp_port + 1}",
            "readTimeout": "60s",
            "hls": False,
            "webrtc": False,
            "srt": False,
            "rtmpAddress": f"{HOST}:{self.rtmp_port}",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        if self._certificate:
            config["rtspEncryption"] = "optional"
            config["rtspTransports"] = ["tcp"]
            config["rtspsAddress"] = f"{HOST}:{self.tls_port}"
            config["rtspServerCert"] = str(self._certificate)
            config["rtspServerKey"] = str(self._certificate.with_suffix(".key"))
        (self._directory / "mediamtx.yml").write_text(json.dumps(config))
        self.process = subprocess.Popen([MEDIAMTX, "mediamtx.yml"], cwd=self._directory)
        wait_until(lambda: is_listening(self.port), timeout_s=10)
        return self

    def __exit__(self, *_):
        for process in (*self._publishers.values(), self.process):
            process.kill()
            process.wait()

    def get_url(self, name="yard", password=PASSWORD):
        return f"rtsp://admin:{password}@{HOST}:{self.port}/{name}"

    def publish_clip(self, clip, name="yard"):
        """Start and return a process that publishes `clip` in a loop as stream `name`, logging each send time."""
        command = [sys.executable, "-m", "tests.helpers.cameras", clip, f"rtsp://{HOST}:{self.port}/{name}"]
        with (self._directory / f"{name}.sent").open("w") as send_log:
            self._publishers[name] = subprocess.Popen(command, stdout=send_log, cwd=REPOSITORY_ROOT)
        wait_until(lambda: self.read_send_times(name), timeout_s=30)
        return self._publishers[name]

    def read_send_times(self, name="yard"):
        """Return the Unix time at which each frame of stream `name` was sent."""
        return [float(line) for line in (self._directory / f"{name}.sent").read_text().split()]


def _publish_forever(clip, url):
    """Send the packets of `clip` to `url` in real time in an endless loop, and print each packet's send time."""
    with av.open(clip) as source, av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as target:
        input_stream = source.streams.video[0]
        output_stream = target.add_stream_from_template(input_stream)
        rate_fps = input_stream.average_rate
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux(input_stream) if packet.size]
        deadline_s = time.monotonic()
        for index, (payload, is_keyframe) in enumerate(cycle(packets)):
            deadline_s = max(deadline_s + 1 / rate_fps, time.monotonic() - 0.5)
            time.sleep(max(deadline_s - time.monotonic(), 0))
            packet = av.Packet(payload)
            packet.stream = output_stream
            packet.time_base = 1 / rate_fps
            packet.pts = index
            packet.dts = index
            packet.is_keyframe = is_keyframe
            send_time_s = time.time()
            target.mux(packet)
            print(send_time_s, flush=True)


def generate_jpegs(clip):
    """Yield the frames of `clip` as JPEG bytes at 10 fps, in an endless loop."""
    with av.open(str(clip)) as source:
        jpegs = [
            cv2.imencode(".jpg", frame.to_ndarray(format="bgr24"))[1].tobytes() for frame in source.decode(video=0)
        ]
    start_s = time.monotonic()
    for index in count():
        time.sleep(max(start_s + index / 10 - time.monotonic(), 0))
        yield jpegs[index % len(jpegs)]


STANDARD_PART_TEMPLATE = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %(length)d\r\n\r\n%(jpeg)b\r\n"


@contextmanager
def serve_mjpeg(clip, part_template=STANDARD_PART_TEMPLATE, tls_context=None, challenges=()):
    """Yield the URL of a Motion JPEG server that loops `clip`.

    With `challenges`, every request receives a 401 response with these WWW-Authenticate values.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if challenges:
                self.send_response(401)
                for challenge in challenges:
                    self.send_header("WWW-Authenticate", challenge)
                self.end_headers()
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for jpeg in generate_jpegs(clip):
                    self.wfile.write(part_template % {b"length": len(jpeg), b"jpeg": jpeg})

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"{'https' if tls_context else 'http'}://{HOST}:{server.server_port}/video"
        server.shutdown()


PI_MODES = """Available cameras
-----------------
0 : imx219 [3280x2464 10-bit RGGB] (/base/soc/i2c0mux/i2c@1/imx219@10)
    Modes: 'SRGGB10_CSI2P' : 640x480 [206.65 fps - (1000, 752)/1280x960 crop]
                             1640x1232 [41.85 fps - (0, 0)/3280x2464 crop]
                             1920x1080 [47.57 fps - (680, 692)/1920x1080 crop]
                             3280x2464 [21.19 fps - (0, 0)/3280x2464 crop]
"""


def install_fake_rpicam(directory, clip):
    """Write a fake `rpicam-vid` that streams `clip` to `directory`, and return a PATH value that includes it.

    Like the real program, it allows one process at a time. It writes its command line to `directory / "arguments"`.
    """
    script_path = directory / "rpicam-vid"
    script_path.write_text(f"""#!{sys.executable}
import fcntl, sys
if "--list-cameras" in sys.argv:
    sys.exit(print({PI_MODES!r}))
open({str(directory / "arguments")!r}, "w").write(" ".join(sys.argv))
if "--camera 1" in " ".join(sys.argv):
    sys.exit("ERROR: *** selected camera is not available ***")
try:
    fcntl.flock(lock_file := open(__file__), fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    sys.exit("ERROR: *** failed to acquire camera /base/soc/i2c0mux/i2c@1/imx219@10 ***")
sys.path.insert(0, {str(REPOSITORY_ROOT)!r})
from tests.helpers.cameras import generate_jpegs
for jpeg in generate_jpegs({str(clip)!r}):
    sys.stdout.buffer.write(jpeg)
    sys.stdout.buffer.flush()
""")
    script_path.chmod(0o755)
    return f"{directory}:{os.environ['PATH']}"


if __name__ == "__main__":
    _publish_forever(*sys.argv[1:])
