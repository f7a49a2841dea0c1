import av
import cv2
import numpy as np
import pytest

from stillwatch.errors import StillwatchError
from stillwatch.model.loader import load_model
from stillwatch.video.files import open_clip
from stillwatch.video.writer import open_video_writer
from tests.helpers.clips import transcode
from tests.helpers.footage import run_pipeline

ENCODINGS = {
    "a.mkv": {},
    "b-frames.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"b": "2M"}},
    "a.mov": {},
    "a.ts": {},
    "raw.h264": {},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "log-level=none", "preset": "ultrafast"}},
    "grey.mkv": {"codec": "ffv1", "pixel_format": "gray"},
    "ten-bit.mkv": {"pixel_format": "yuv420p10le"},
    "odd.mkv": {"pixel_format": "yuv444p", "transform": lambda bgr: cv2.resize(bgr, (427, 321))},
    "large.mp4": {"transform": lambda bgr: cv2.resize(bgr, (1280, 960)), "options": {"preset": "ultrafast"}},
    "rotated.mp4": {"transform": lambda bgr: np.rot90(bgr, -1), "rotation": 90},
    "variable-rate.mkv": {"frame_filter": lambda index: index % 7 not in (2, 5)},
    "with: colon & späce.mp4": {},
}


def assert_escape_is_detected(square_directory, clip):
    start_events = run_pipeline(load_model(square_directory / "model"), clip).start_events
    [event] = [event for event in start_events if event.kind == "anomaly"]
    assert 2 <= event.raised_s <= 2.8


@pytest.mark.parametrize("filename", ENCODINGS)
def test_every_encoding_gives_same_event(square_directory, tmp_path, filename, caplog):
    path = transcode(square_directory / "escape.mp4", tmp_path / filename, **ENCODINGS[filename])
    assert_escape_is_detected(square_directory, open_clip(path))
    assert not caplog.records


def test_rotation_metadata_is_applied(square_directory, tmp_path):
    clip = transcode(square_directory / "escape.mp4", tmp_path / "a.mp4", **ENCODINGS["rotated.mp4"])
    actual_luma, expected_luma = (
        next(iter(open_clip(path))).frame.luma for path in (clip, square_directory / "escape.mp4")
    )
    assert cv2.absdiff(actual_luma, expected_luma).mean() < 4


def test_image_directory_is_read_in_numeric_order_and_requires_fps(square_directory, tmp_path):
    for decoded in open_clip(square_directory / "escape.mp4"):
        cv2.imwrite(str(tmp_path / f"cam2_{decoded.number}.JPG"), decoded.image.to_ndarray(format="bgr24"))
    (tmp_path / "notes.txt").touch()
    assert_escape_is_detected(square_directory, open_clip(tmp_path, 10))
    with pytest.raises(StillwatchError, match="--fps"):
        open_clip(tmp_path)


@pytest.mark.parametrize("filename", ["a.mp4", "a.mkv"])
def test_recording_gap_does_not_lower_frame_rate(tmp_path, filename):
    with open_video_writer(tmp_path / filename, 10) as write_frame:
        for index in range(160):
            write_frame(np.full((64, 64, 3), index, np.uint8), index / 10 + 1200 * (index >= 100))
    clip = open_clip(tmp_path / filename)
    assert clip.rate_fps == pytest.approx(10)
    assert list(clip)[-1].time_s == pytest.approx(1215.9)


def test_early_file_timestamps_do_not_cause_drift(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("mjpeg", 10, width=64, height=64, pix_fmt="yuvj420p")
        for index in range(400):
            [packet] = stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), "bgr24"))
            packet.pts = index + 10 - 5 * (index % 10 == 9)
            packet.dts = index
            container.mux(packet)
    assert [decoded.time_s for decoded in open_clip(tmp_path / "a.mkv")] == pytest.approx(np.arange(400) / 10, abs=0.05)


def test_file_with_latin_1_title_is_read(tmp_path):
    path = tmp_path / "a.avi"
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "entree"
        stream = container.add_stream("mjpeg", 10, width=64, height=64, pix_fmt="yuvj420p")
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), "bgr24")))
    path.write_bytes(path.read_bytes().replace(b"entree", "entrée".encode("latin-1")))
    assert len(list(open_clip(path))) == 3


def test_fps_overrides_file_rate(square_directory):
    assert [decoded.time_s for decoded in open_clip(square_directory / "escape.mp4", 5)][:3] == [0, 0.2, 0.4]


@pytest.mark.parametrize("filename", ["a.mkv", "a.ts", "a.avi"])
def test_truncated_file_is_read_partially_with_warning(square_directory, tmp_path, filename, caplog):
    path = transcode(square_directory / "escape.mp4", tmp_path / filename, options={"g": "10"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 20 < len(list(open_clip(path))) < 45
    assert "cut off" in caplog.text


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b"hello\n" * 500, "not a video"),
        (bytes(range(256)) * 50, "not a video"),
    ],
    ids=["missing", "empty", "text", "binary"],
)
@pytest.mark.parametrize("filename", ["a.mp4", "a.txt", "a.h264"])
def test_non_video_file_is_rejected(tmp_path, content, expected_error, filename):
    if content is not None:
        (tmp_path / filename).write_bytes(content)
    with pytest.raises(StillwatchError, match=expected_error):
        list(open_clip(tmp_path / filename))
