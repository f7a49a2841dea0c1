"""Tests of `Feed` with realistic sources. V4L2 and the Pi camera are faked, since the tests have no such hardware."""

import errno
import os
import threading
from itertools import islice
from types import SimpleNamespace
from urllib.parse import quote

import av
import cv2
import pytest

from stillwatch.commands.record import record_camera
from stillwatch.config.site import Camera
from stillwatch.video.feed import Feed, SourceDownError
from stillwatch.video.files import open_clip
from stillwatch.video.live_decoder import Decoder
from stillwatch.video.remux import PacketCopier
from stillwatch.video.tap import Tap
from stillwatch_trainer.loopback import HOST
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.cameras import PASSWORD, install_fake_rpicam, needs_mediamtx, serve_mjpeg, transcode_for_streaming
from tests.helpers.clips import transcode
from tests.helpers.faulty_camera import serve_faulty_camera


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clip")
    return transcode_for_streaming(Scene(2, size=(160, 120)).save(directory / "drawn.mp4"), directory / "clip.mp4")


def read_frames(source, frame_count, tap_path=None, **settings):
    with Feed(Camera(source=source, **settings), threading.Event(), tap_path=tap_path) as feed:
        decoder = Decoder(feed)
        return list(
            islice(
                (decoded for received_packet in feed for decoded in decoder.decode_packet(received_packet)), frame_count
            )
        )


def matches_clip(clip, decoded):
    """Return True if `decoded` matches the first frame of `clip`, allowing for JPEG's full luma range."""
    expected_luma = next(iter(open_clip(clip))).frame.luma
    return cv2.matchTemplate(decoded.frame.luma, expected_luma, cv2.TM_CCOEFF_NORMED) > 0.95


@pytest.mark.parametrize(
    "part_template",
    [
        b"Content-Type: image/jpeg\r\nContent-Length: %(length)d\r\n\r\n%(jpeg)b\r\n--frame\r\n",
        b"--other\nContent-type: image/jpg\n\n%(jpeg)b\n",
        pytest.param(b"--frame\r\nContent-Length: 0\r\n\r\n%(jpeg)b", marks=pytest.mark.slow),
        b"%(jpeg)b",
    ],
    ids=["boundary after", "another boundary", "wrong length", "bare"],
)
def test_motion_jpeg_is_read_with_any_multipart_framing(clip, part_template):
    with serve_mjpeg(clip, part_template) as url:
        assert [matches_clip(clip, decoded) for decoded in read_frames(url, 4)] == [True] * 4


@needs_mediamtx
def test_rtmp_is_read(clip, rtsp_server):
    rtsp_server.publish_clip(clip)
    url = f"rtmp://{HOST}:{rtsp_server.rtmp_port}/yard?user=admin&pass={quote(PASSWORD, safe='')}"
    assert [matches_clip(clip, decoded) for decoded in read_frames(url, 4)] == [True] * 4


@pytest.mark.slow
def test_response_delay_of_eight_seconds_does_not_time_out(clip):
    with serve_faulty_camera(clip, response_delay_s=8) as url:
        assert matches_clip(clip, read_frames(url, 1)[0])


@pytest.mark.slow
def test_early_camera_timestamps_do_not_cause_drift(clip):
    with serve_faulty_camera(clip, get_timestamp_s=lambda index: index / 10 - 0.5 * (index % 10 == 9)) as url:
        first_frame, *_, last_frame = read_frames(url, 100)
    assert last_frame.time_s - first_frame.time_s == pytest.approx(9.9, rel=0.01)


@pytest.fixture
def webcam(clip, tmp_path, monkeypatch):
    """Fake webcam that supports only YUYV, emits an empty third packet, and disconnects after 20 frames.

    As with FFmpeg's V4L2 reader, its packets point into buffers that are invalid once the container is closed.
    """
    raw_path = transcode(clip, tmp_path / "raw.nut", "rawvideo", "yuyv422")
    real_open = av.open
    closed_event = threading.Event()

    class FakeWebcam:
        def __enter__(self):
            self._container = real_open(str(raw_path))
            self._buffers = []
            self.streams = self._container.streams
            self.format = SimpleNamespace(name="v4l2")
            self.duration = None
            return self

        def demux(self, stream):
            for index, packet in enumerate(islice(self._container.demux(stream), 20)):
                self._buffers.append(packet)
                if index == 2:
                    yield av.Packet()
                yield packet
            raise av.error.OSError(errno.ENODEV, os.strerror(errno.ENODEV))

        def __exit__(self, *_):
            for packet in self._buffers:
                packet.update(bytes(packet.size))
            closed_event.set()

    def open_device(name, mode="r", format=None, options=None, **kwargs):
        if format != "v4l2":
            return real_open(name, mode, format, options, **kwargs)
        if "input_format" in options:
            raise av.ArgumentError(errno.EINVAL, os.strerror(errno.EINVAL))
        return FakeWebcam()

    monkeypatch.setattr(av, "open", open_device)
    return SimpleNamespace(source="/dev/video0", closed_event=closed_event)


def test_webcam_packets_stay_valid_after_disconnect_and_empty_packet_is_skipped(webcam):
    packets = []
    with (
        pytest.raises(SourceDownError, match="No such device"),
        Feed(Camera(source=webcam.source), threading.Event()) as feed,
    ):
        for received_packet in feed:
            packets.append(received_packet.packet)
    assert webcam.closed_event.wait(10)
    assert [any(bytes(packet)) for packet in packets] == [True] * 20


def test_raw_only_webcam_is_recorded(webcam, clip, tmp_path, monkeypatch):
    monkeypatch.setattr("stillwatch.commands.record.install_stop_handlers", lambda **_: webcam.closed_event)
    record_camera("usb", Camera(source=webcam.source), tmp_path / "a.mp4", 1, False)
    assert [matches_clip(clip, decoded) for decoded in open_clip(tmp_path / "a.mp4")] == [True] * 20


def test_tap_forwards_raw_frames_intact(webcam, clip, tmp_path):
    pipe_path = tmp_path / "tap"
    os.mkfifo(pipe_path)
    reader_descriptor = os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK)
    tap = Tap(pipe_path)
    copier = PacketCopier()
    with Feed(Camera(source=webcam.source), threading.Event()) as feed:
        for received_packet in islice(feed, 20):
            tap.add_packet(copier.copy_packet(received_packet), feed.stream)
    assert [matches_clip(clip, decoded) for decoded in read_frames(webcam.source, 10, pipe_path)] == [True] * 10
    os.close(reader_descriptor)


def test_pi_camera_uses_full_sensor_fixed_focus_and_configured_rotation(clip, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install_fake_rpicam(tmp_path, clip))
    assert matches_clip(clip, read_frames("rpicam", 1, upside_down=True)[0])
    arguments = (tmp_path / "arguments").read_text()
    assert all(option in arguments for option in ("--mode 1640:1232", "--autofocus-mode manual", "--rotation 180"))


def test_pi_camera_error_includes_rpicam_output(clip, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install_fake_rpicam(tmp_path, clip))
    with pytest.raises(SourceDownError, match=r"rpicam-vid says: selected camera is not available$"):
        read_frames("rpicam:1", 1)
