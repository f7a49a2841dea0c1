import cv2
import numpy as np
import pytest

from stillwatch.config.site import Broker
from stillwatch.mqtt.images import ImagePublisher
from stillwatch.mqtt.jpeg_size import fit_jpeg
from stillwatch.mqtt.link import PACKET_TOO_LARGE, Ack, Link, compute_payload_limit
from stillwatch.mqtt.topics import Topics
from stillwatch.video.alert_scene import AlertScene, Thumbnail
from stillwatch.video.animation import encode_animation
from stillwatch.video.frame_record import FrameRecord
from stillwatch.vision.frame import Frame
from tests.helpers.brokers import TestBroker, needs_mosquitto

NOISE = np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8)
JPEG = cv2.imencode(".jpg", NOISE)[1].tobytes()


@needs_mosquitto
def test_oversized_message_is_rejected_locally_and_the_largest_payload_is_accepted(tmp_path):
    topic = "stillwatch/Tür/yard/animation"
    with (
        TestBroker(tmp_path, "allow_anonymous true\nmax_packet_size 131072") as broker,
        Link(Broker(url=broker.url), "test") as link,
    ):
        max_bytes = compute_payload_limit(link.max_packet_bytes, topic)
        assert 131000 < max_bytes < 131072
        for size, expected_rejection in ((131072, PACKET_TOO_LARGE), (max_bytes, None)):
            mid = link.publish(topic, bytes(size), expires_s=30)
            assert link.inbox.get(timeout=10) == Ack(mid, expected_rejection)
        link.check_connection()


@pytest.mark.parametrize("max_bytes", [-5, 0, 300])
def test_images_are_empty_if_the_limit_is_too_small(max_bytes):
    thumbnail = Thumbnail.from_frame(Frame(0, NOISE, (NOISE[::2, ::2].copy(),) * 2), FrameRecord(0))
    scene = AlertScene(thumbnail, [thumbnail], [])
    assert fit_jpeg(JPEG, max_bytes) == b""
    assert encode_animation(scene, [], None, max_bytes) == b""


def test_live_image_is_downscaled_and_an_oversized_animation_is_skipped(caplog):
    publisher = ImagePublisher(Topics("porch"), lambda _: False, lambda _: 5000)
    publisher.add_image("yard", "live", JPEG)
    publisher.add_image("yard", "animation", bytes(5001))
    payloads = []
    publisher.publish_due(lambda _, payload, **__: payloads.append(payload))
    [jpeg] = payloads
    assert 1000 < len(jpeg) <= 5000
    assert "Skipped an image on stillwatch/porch/yard/animation" in caplog.text
