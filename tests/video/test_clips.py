"""Clips, from a video file's packets through the reporter to the history, with scripted events."""

import resource
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest

from stillwatch.video import clip_directory, clips
from stillwatch.video.clip_directory import ClipDirectory
from stillwatch.video.clip_writer import ClipTarget, ClipWriter
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import ReceivedPacket
from stillwatch.video.files import open_clip
from stillwatch.video.frame_record import VERIFICATION_S, compute_lookback_s
from stillwatch.video.remux import PacketCopier
from stillwatch.video.transcoder import SourceFormat
from stillwatch.vision.events import Event
from stillwatch.vision.result import FrameResult
from tests.helpers.brokers import wait_until
from tests.helpers.browser import launch_chromium, needs_chromium
from tests.helpers.reporting import create_site, decode_video, report_video

SOURCE_FORMATS = {
    "h264": ("libx264", "yuv420p", {"preset": "veryfast", "g": "10", "bf": "2", "sc_threshold": "0"}),
    "h264-10-bit": ("libx264", "yuv420p10le", {"preset": "ultrafast", "g": "10"}),
    "h265": ("libx265", "yuv420p", {"preset": "ultrafast", "x265-params": "keyint=10:log-level=none:pools=none"}),
    "mjpeg": ("mjpeg", "yuvj420p", {}),
    "raw": ("rawvideo", "yuyv422", {}),
}
CORNER_MASK = [[[0, 0], [0.2, 0], [0.2, 0.2], [0, 0.2]]]
ZONES = {"gate": {"points": [[0, 0], [1, 0], [1, 1]]}}


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))


def save_source(directory, duration_s, format_name="h264", has_noise=False):
    """Save a 128x96 video at 5 fps, on mid grey, with a white square at its top left and its frame index in bits."""
    codec, pixel_format, options = SOURCE_FORMATS[format_name]
    path = directory / ("source.nut" if format_name == "raw" else "source.mp4")
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 5, options, width=128, height=96, pix_fmt=pixel_format)
        for index in range(duration_s * 5):
            image = np.full((96, 128, 3), 128, np.uint8)
            if has_noise:
                image = rng.integers(0, 256, image.shape, np.uint8)
            image[:24, :24] = 255
            image[32:64, 64:] = np.repeat(255 * (index >> np.arange(8) & 1), 8)[:, None]
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_source_time_s(image):
    """Return the time in the source of the unrotated `image`, from its bits."""
    return sum(int(image[48, 68 + 8 * bit].mean() > 128) << bit for bit in range(8)) / 5


def script_events(*events, get_result_fields=lambda _: {}):
    """Return an `analyse_frames` function that raises each of `events` at its `raised_s` and ends it at its `end_s`."""

    def analyse_frames(frames):
        for decoded in frames:
            time_s = round(decoded.time_s, 3)
            starts = [Event(**vars(event) | {"end_s": None}) for event in events if event.raised_s == time_s]
            ends = [event for event in events if event.end_s == time_s]
            yield decoded, FrameResult(time_s, starts + ends, view="clear")._replace(**get_result_fields(time_s))

    return analyse_frames


def get_clip_intervals_s(report):
    """Return the stream times of the first and last frame of each alert's clip in the history."""
    entries = [report.history.get_entry(alert["id"]) for alert in report.alerts]
    return [(entry.clip_start_s, entry.clip_start_s + decode_video(entry.clip_path)[-1][0]) for entry in entries]


def test_clip_covers_the_event_from_its_start_to_its_end_and_is_stored_once(tmp_path):
    site = create_site({"web": {"url": "http://porch.lan:8099"}}, clips=True, zones=ZONES)
    event = Event("loitering", 12, 72, 102, zones=("gate",), label="person")
    report = report_video(save_source(tmp_path, 120), site, script_events(event))
    assert get_clip_intervals_s(report) == [pytest.approx((6, 112), abs=0.7)]
    [alert] = report.alerts
    assert alert["summary"] == "Person loitering in gate"
    assert alert["url"] == f"http://porch.lan:8099/#/event/{alert['id']}"
    assert report.history.get_entry(alert["id"]).clip_path.samefile(tmp_path / "clips/yard" / alert["clip"])


def test_alerts_share_a_clip_only_if_it_holds_their_start_and_a_clip_ends_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "MAX_DURATION_S", 30)
    events = Event("person_runs", 30, 30, 31), Event("anomaly", 33, 34, 35), Event("object_left", 8, 38, 1000)
    report = report_video(save_source(tmp_path, 80), create_site(), script_events(*events))
    assert get_clip_intervals_s(report) == [
        pytest.approx(interval_s, abs=0.7) for interval_s in ((24, 45), (24, 45), (2, 68))
    ]
    assert len(list(tmp_path.rglob("media/*.mp4"))) == 2
    assert {(alert["clip"], alert["url"]) for alert in report.alerts} == {(None, None)}


@pytest.mark.parametrize(
    ("camera_fields", "expected_delay_s"),
    [
        ({}, 30),
        ({"kinds": {"object_left": {"alert": False}}}, 5),
        ({"zones": ZONES, "sensitivity": 0.5}, 120),
        ({"zones": {"gate": ZONES["gate"] | {"kinds": {"loitering": {"after_s": 200}}}}}, 200),
    ],
)
def test_lookback_covers_the_longest_delay_of_an_alerting_kind(camera_fields, expected_delay_s):
    assert compute_lookback_s(create_site(**camera_fields).cameras["yard"]) == expected_delay_s + VERIFICATION_S


@pytest.mark.parametrize(("history", "events"), [({}, []), (False, [Event("person_runs", 2, 2, 3)])])
def test_no_media_is_written_without_an_event_or_without_clips_and_history(tmp_path, history, events):
    source_path = save_source(tmp_path, 6)
    report = report_video(source_path, create_site({"history": history}), script_events(*events))
    assert len(report.alerts) == len(events)
    assert [path for path in tmp_path.rglob("*") if path.suffix in (".mp4", ".jpg")] == [source_path]


@pytest.mark.parametrize(
    ("format_name", "rotate"), [("h264", 90), ("h264-10-bit", 0), ("h265", 270), ("mjpeg", 180), ("raw", 0)]
)
def test_clip_is_upright_8_bit_h264_with_the_sources_times_and_grey_level(tmp_path, format_name, rotate):
    source_path = save_source(tmp_path, 14, format_name)
    report = report_video(source_path, create_site(rotate=rotate), script_events(Event("person_runs", 9, 10, 11)))
    entry = report.history.get_entry(report.alerts[0]["id"])
    with av.open(str(entry.clip_path)) as container:
        context = container.streams.video[0].codec_context
        assert (context.name, context.pix_fmt) == ("h264", "yuv420p") and "mp4" in container.format.name
    assert 1.5 <= entry.clip_start_s <= 4.01
    luma = np.rot90(next(iter(open_clip(entry.clip_path))).frame.luma, rotate // 90)
    assert luma.shape == (96, 128) and luma[:20, :20].min() > 220
    for time_s, image in decode_video(entry.clip_path):
        image = image if format_name == "h264" else np.rot90(image, rotate // 90)
        assert read_source_time_s(image) == pytest.approx(entry.clip_start_s + time_s, abs=0.01)
        assert np.median(image) == pytest.approx(128, abs=4)


@pytest.mark.parametrize(("format_name", "rotate"), [("h264", 0), ("h265", 90), ("mjpeg", 0)])
def test_masks_are_encoded_at_the_views_shift_and_video_is_black_while_the_view_is_not_located(
    tmp_path, format_name, rotate
):
    def get_result_fields(time_s):
        return {"shift": (0.1, 0) if time_s >= 4 else (0, 0), "view": "moved" if 7 <= time_s <= 9 else "clear"}

    analyse_frames = script_events(Event("person_runs", 5, 5, 6), get_result_fields=get_result_fields)
    site = create_site(clips=True, privacy=CORNER_MASK, rotate=rotate)
    report_video(save_source(tmp_path, 12, format_name), site, analyse_frames)
    [path] = tmp_path.glob("clips/yard/*.mp4")
    images = [image for _, image in decode_video(path)]
    shown_times_s = []
    for image in filter(lambda image: image.max() > 16, images):
        time_s = read_source_time_s(np.rot90(image, rotate // 90))
        shown_times_s.append(time_s)
        height, width = image.shape[:2]
        assert image[: height // 5, : int(width * (0.3 if time_s >= 4 else 0.2))].max() < 24
    assert len(images) >= 55 and {0.2, 6.6, 9.4, 11} <= set(shown_times_s)
    assert not any(7 <= time_s <= 9 for time_s in shown_times_s)


def write_clip(source_path, target, should_close=True):
    """Write all packets of `source_path` to `target`. Return the writer, and the warnings that it set."""
    warnings = []
    with av.open(str(source_path)) as container:
        stream = container.streams.video[0]
        packets = [packet for packet in container.demux() if packet.size]
        image = next(image for packet in packets for image in packet.decode())
        writer = ClipWriter(target, SourceFormat.from_stream(stream, DecodedFrame(1, 0, image)), [], warnings.append)
        copier = PacketCopier()
        for packet in packets:
            writer.add_packet(copier.copy_packet(ReceivedPacket(packet, 0.0)))
    if should_close:
        writer.close()
        writer.finished.result(120)
    return writer, warnings


@pytest.mark.parametrize("format_name", ["h264", "mjpeg"])
def test_clip_is_playable_while_it_is_written_as_after_a_kill(tmp_path, format_name):
    target = ClipTarget(tmp_path / "clip.mp4", 1e6)
    writer, _ = write_clip(save_source(tmp_path, 6, format_name), target, should_close=False)
    writer.started.result(120)
    assert decode_video(shutil.copy(target.path, tmp_path / "first.mp4"))
    wait_until(lambda: len(decode_video(target.path)) >= 25)
    writer.close()


@pytest.mark.parametrize(("free_bytes", "expected_clip_count"), [(0, 0), (900, 0), (60_000, 1)])
def test_full_disk_leaves_playable_clip_or_no_file(tmp_path, free_bytes, expected_clip_count):
    source_path = save_source(tmp_path, 6, has_noise=True)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, original_limits[1]))
    try:
        _, warnings = write_clip(source_path, ClipTarget(tmp_path / "clips/a.mp4", 1e6))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert "free some space" in warnings[-1]
    assert [len(list(open_clip(path))) >= 3 for path in tmp_path.glob("clips/*")] == [True] * expected_clip_count


def test_oldest_clips_of_both_formats_are_evicted_to_stay_within_quota_and_user_files_are_kept(tmp_path):
    source_path = save_source(tmp_path, 12, has_noise=True)
    path = tmp_path / "clips"
    path.mkdir()
    for name in ("000007-anomaly.mkv", "000003 burglar-keep.mkv", "burglar.mp4"):
        (path / name).write_bytes(bytes(700_000))
    directory = ClipDirectory(path, 1e6)
    for _ in range(8):
        _, warnings = write_clip(
            source_path, ClipTarget(directory.create_path("anomaly", "id"), directory.max_clip_bytes, directory)
        )
        assert warnings == [None]
        assert sum(clip_path.stat().st_size for clip_path in path.glob("*-anomaly*")) <= 1_000_000
    sequence_numbers = sorted(int(clip_path.name[:6]) for clip_path in path.glob("*-anomaly*"))
    assert 8 < sequence_numbers[0] <= 13 and sequence_numbers == list(range(sequence_numbers[0], 16))
    assert len(list(path.glob("*burglar*"))) == 2


def test_oldest_clips_make_room_on_a_full_disk(tmp_path, monkeypatch):
    source_path = save_source(tmp_path, 2)
    path = tmp_path / "clips"
    path.mkdir()
    for number in range(1, 6):
        (path / f"{number:06d}-anomaly.mp4").write_bytes(bytes(1_000_000))
    disk_bytes = clip_directory.MIN_FREE_BYTES + 4_500_000
    monkeypatch.setattr(
        shutil,
        "disk_usage",
        lambda _: SimpleNamespace(free=disk_bytes - sum(clip_path.stat().st_size for clip_path in path.iterdir())),
    )
    directory = ClipDirectory(path, 1e9)
    write_clip(source_path, ClipTarget(directory.create_path("anomaly", "id"), directory.max_clip_bytes, directory))
    assert sorted(int(clip_path.name[:6]) for clip_path in path.iterdir()) == [4, 5, 6]


@pytest.mark.slow
@needs_chromium
@pytest.mark.parametrize(("format_name", "rotate"), [("h264", 90), ("h265", 90), ("mjpeg", 0)])
def test_browser_plays_and_seeks_in_the_upright_clip(tmp_path, format_name, rotate):
    site = create_site(clips=True, rotate=rotate)
    report = report_video(save_source(tmp_path, 14, format_name), site, script_events(Event("person_runs", 4, 4, 5)))
    (tmp_path / "page.html").write_text(f'<video muted src="clips/yard/{report.alerts[0]["clip"]}"></video>')
    with launch_chromium(tmp_path) as browser:
        browser.get((tmp_path / "page.html").as_uri())
        browser.execute_script("window.video = document.querySelector('video')")
        wait_until(lambda: browser.execute_script("return video.readyState >= 2"))
        width, height, duration_s = browser.execute_script(
            "return [video.videoWidth, video.videoHeight, video.duration]"
        )
        assert (width, height) == ((96, 128) if rotate else (128, 96))
        assert duration_s == pytest.approx(14, abs=0.7)
        browser.execute_script("video.currentTime = 13; video.play()")
        wait_until(lambda: browser.execute_script("return video.ended"))
