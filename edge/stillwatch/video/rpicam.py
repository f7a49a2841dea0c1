"""Raspberry Pi camera input through `rpicam-vid`."""

import re
import subprocess
import threading
from collections import deque

from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.vision.geometry import Size

LIST_TIMEOUT_S = 10.0
"""Timeout for listing the sensor's modes, which probes each of them."""
SENSOR_MODE_PATTERN = re.compile(r"(\d+)x(\d+) \[[^]]*\)/(\d+)x(\d+) crop]")
"""Pattern of a listed mode. Its groups are the output width and height, and the sensor crop's width and height."""


class PiCamera:
    """A running `rpicam-vid` process. `video_pipe` carries Motion JPEG, since a Pi 5 has no H.264 encoder."""

    def __init__(self, camera: Camera, rate_fps: int) -> None:
        camera_index = camera.source.get_secret_value().partition(":")[2] or "0"
        command = ["rpicam-vid", "--timeout", "0", "--nopreview", "--flush", "--codec", "mjpeg", "--output", "-"]
        command += ["--width", str(camera.size[0]), "--height", str(camera.size[1]), "--framerate", str(rate_fps)]
        command += ["--camera", camera_index, "--rotation", "180" if camera.upside_down else "0"]
        # Autofocus would hunt whenever a person passes. The default position is the hyperfocal distance.
        command += ["--autofocus-mode", "manual", "--lens-position", "default"]
        try:
            if mode := camera.sensor_mode or _select_sensor_mode(camera_index, camera.size):
                command += ["--mode", "{}:{}".format(*mode)]
            self._process = subprocess.Popen(command, bufsize=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        except FileNotFoundError:
            raise StillwatchError("rpicam-vid is not installed. Install the package rpicam-apps.") from None
        except subprocess.TimeoutExpired:
            raise StillwatchError("rpicam-vid cannot list the cameras. Check the ribbon cable, and reboot.") from None
        self.video_pipe = self._process.stdout
        self._stderr_lines: deque[bytes] = deque(maxlen=20)
        self._stderr_thread = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_thread.start()

    def get_last_error(self) -> str | None:
        """Return the last error on the process's stderr, or None. Call this after its video has ended."""
        self._stderr_thread.join(1)
        lines = [line.decode(errors="replace") for line in self._stderr_lines.copy()]
        errors = [line.partition("ERROR")[2] for line in lines if "ERROR" in line] or lines
        if not errors:
            return None
        message = errors[-1].strip(": *.\n")
        return f"rpicam-vid says: {message[:200]}"

    def close(self) -> None:
        """Kill the process, and wait for it to exit."""
        self._process.kill()
        self._process.wait()

    def _read_stderr(self) -> None:
        for line in self._process.stderr or ():
            self._stderr_lines.append(line)


def _select_sensor_mode(camera_index: str, size: Size) -> Size | None:
    """Return the smallest full-sensor mode as wide as `size`, or else the largest, or None if no mode is listed.

    By default, `rpicam-vid` crops the sensor for a small image size.
    """
    command = ["rpicam-vid", "--list-cameras"]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=LIST_TIMEOUT_S).stdout
    sections = re.split(r"(?m)^(?=\d+ : )", listing)
    camera_section = "".join(section for section in sections if section.startswith(f"{camera_index} : "))
    modes = [tuple(map(int, mode)) for mode in SENSOR_MODE_PATTERN.findall(camera_section)]
    max_crop_area = max((crop_width * crop_height for _, _, crop_width, crop_height in modes), default=0)
    # A binned mode may omit a few rows at the edge.
    full_sensor_modes = sorted(
        (width, height)
        for width, height, crop_width, crop_height in modes
        if crop_width * crop_height > 0.95 * max_crop_area
    )
    if not full_sensor_modes:
        return None
    return next((mode for mode in full_sensor_modes if mode[0] >= size[0]), full_sensor_modes[-1])
