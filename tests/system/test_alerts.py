"""Alert clips, animations, live images and persistent line totals, as received by a real subscriber."""

import io
from datetime import datetime, timedelta, timezone

import av
import cv2
import numpy as np
import pytest
from paho.mqtt import publish

from stillwatch_trainer.loopback import HOST
from tests.helpers.brokers import TestBroker, needs_mosquitto, wait_until
from tests.helpers.cameras import needs_mediamtx
from tests.helpers.clips import transcode
from tests.helpers.commands import run_daemon, write_site
from tests.helpers.reporting import decode_video

TOP_STRIP_MASK = [[[0, 0], [1, 0], [1, 0.2], [0, 0.2]]]
DOOR_LINES = {"door": {"points": [[0.5, 0], [0.5, 1]]}}


def run_daemon_to_completion(site):
    with run_daemon(site) as process:
        assert process.wait(120) == 0


def test_alert_names_its_clip_and_precedes_its_animation_unless_outside_the_schedule(
    square_directory, tmp_path, broker
):
    camera = {"source": square_directory / "escape.mp4", "model": square_directory / "model"}
    now = datetime.now(timezone.utc)
    inactive_hours = f"{now + timedelta(hours=2):%H:%M}-{now - timedelta(hours=2):%H:%M}"
    cameras = {
        "yard": {"clips": True},
        "masked": {"privacy": TOP_STRIP_MASK},
        "closed": {"schedule": inactive_hours, "clips": True},
    }
    site = write_site(tmp_path, broker.url, **{name: camera | overrides for name, overrides in cameras.items()})
    site.write_text(site.read_text() + "timezone: UTC")
    with broker.listen() as messages:
        run_daemon_to_completion(site)
    assert all(
        (tmp_path / "clips/yard" / alert["clip"]).stat().st_size for alert in messages.get_json_payloads("yard/alert")
    )
    assert {alert["clip"] for alert in messages.get_json_payloads("masked/alert")} == {None}
    for name in ("yard", "masked"):
        leaves = [topic.rpartition("/")[2] for topic, _ in messages if f"/{name}/" in topic]
        assert leaves.index("alert") < leaves.index("animation")
    with av.open(io.BytesIO(messages.get_payloads("masked/animation")[0].encode("latin-1"))) as gif:
        images = np.array([frame.to_ndarray(format="rgb24") for frame in gif.decode(video=0)])
    red_mask = (images[..., 0] > 200) & (images[..., 1] < 80)
    assert len(images) >= 12 and red_mask[-1].any()
    # A caption may overlap the mask.
    assert np.median(images[:, : images.shape[1] // 5], axis=(1, 2, 3)).max() == 0
    assert (
        messages.get_payloads("closed/events")
        and not messages.get_payloads("closed/alert")
        and not messages.get_payloads("closed/animation")
    )
    assert not (tmp_path / "clips/closed").exists() and "outside its schedule" in (tmp_path / "daemon.log").read_text()


@pytest.mark.slow
@needs_mosquitto
@needs_mediamtx
def test_masked_clip_of_an_h265_camera_is_playable_after_a_kill(
    square_directory, loop_clip, rtsp_server, tmp_path, broker
):
    options = {"preset": "ultrafast", "x265-params": "keyint=10:bframes=0:repeat-headers=1:log-level=none"}
    rtsp_server.publish_clip(transcode(loop_clip, tmp_path / "h265.mp4", "libx265", options=options))
    yard = {
        "source": rtsp_server.get_url(),
        "model": square_directory / "model",
        "privacy": TOP_STRIP_MASK,
        "clips": True,
    }
    with broker.listen() as messages, run_daemon(write_site(tmp_path, broker.url, yard=yard)):
        wait_until(lambda: messages.get_payloads("yard/animation"))
        path = tmp_path / "clips/yard" / messages.get_json_payloads("yard/alert")[0]["clip"]
        wait_until(lambda: path.exists() and path.stat().st_size > 60_000)
    images = np.array([image for _, image in decode_video(path)])
    mask_height = images.shape[1] // 5
    assert len(images) >= 10 and images[:, :mask_height].max() < 24
    assert np.median(images[:, mask_height:], axis=(1, 2, 3)).min() > 60


@pytest.mark.slow
def test_line_totals_persist_across_a_restart_and_never_decrease(square_directory, loop_clip, tmp_path, broker):
    site = write_site(
        tmp_path, broker.url, yard={"source": loop_clip, "model": square_directory / "model", "lines": DOOR_LINES}
    )
    with broker.listen() as messages:
        run_daemon_to_completion(site)
        run_daemon_to_completion(site)
    totals = [sum(state["lines"]["door"].values()) for state in messages.get_json_payloads("yard/state")]
    crossings = [
        event["detail"] for event in messages.get_json_payloads("yard/events") if event["kind"] == "line_crossed"
    ][::2]
    assert totals == sorted(totals) and totals[-1] == len(crossings) >= 2
    assert [crossing["in"] + crossing["out"] for crossing in crossings] == list(range(1, len(crossings) + 1))


@pytest.mark.slow
@needs_mosquitto
@needs_mediamtx
def test_live_image_is_masked_and_published_only_on_request(square_directory, loop_clip, rtsp_server, tmp_path, broker):
    rtsp_server.publish_clip(loop_clip)
    yard = {"source": rtsp_server.get_url(), "model": square_directory / "model", "privacy": TOP_STRIP_MASK}
    with broker.listen() as messages, run_daemon(write_site(tmp_path, broker.url, {"commands": True}, yard=yard)):
        wait_until(lambda: messages.get_payloads("yard/events"))
        assert not messages.get_payloads("yard/live")
        publish.single("stillwatch/porch/yard/set/live", "PRESS", hostname=HOST, port=broker.port)
        wait_until(lambda: len(messages.get_payloads("yard/live")) >= 4)
    for jpeg in messages.get_payloads("yard/live"):
        image = cv2.imdecode(np.frombuffer(jpeg.encode("latin-1"), np.uint8), cv2.IMREAD_GRAYSCALE)
        assert np.median(image[: len(image) // 5]) == 0 < np.median(image)


@pytest.mark.slow
@needs_mosquitto
@needs_mediamtx
def test_alerts_continue_if_the_broker_disconnects_on_animations(square_directory, loop_clip, rtsp_server, tmp_path):
    """MQTT 3.1.1 has no way to announce the size limit."""
    rtsp_server.publish_clip(loop_clip)
    yard = {
        "source": rtsp_server.get_url(),
        "model": square_directory / "model",
        "kinds": {"anomaly": {"cooldown_s": 0}},
    }
    with (
        TestBroker(tmp_path, "allow_anonymous true\nmax_packet_size 60000") as broker,
        broker.listen() as messages,
        run_daemon(write_site(tmp_path, broker.url, {"protocol": "3.1.1"}, yard=yard)),
    ):
        wait_until(lambda: "topic suspended" in (tmp_path / "daemon.log").read_text())
        initial_alert_count = len(messages.get_payloads("yard/alert"))
        wait_until(lambda: len(messages.get_payloads("yard/alert")) > initial_alert_count + 1)
        assert messages.get_payloads("status").count("offline") == 2 and not messages.get_payloads("animation")
