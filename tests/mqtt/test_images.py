import math

import pytest

from stillwatch.mqtt import images as images_module
from stillwatch.mqtt.images import SUSPENSION_S, ImagePublisher
from stillwatch.mqtt.topics import Topics


class Harness:
    def __init__(self):
        self.now = 0
        self.has_pending_alert = False
        self.publisher = ImagePublisher(Topics("porch"), lambda _: self.has_pending_alert, lambda _: math.inf)

    def publish_images(self, *new_images):
        for image in new_images:
            self.publisher.add_image("yard", "animation", image)
        published_images = []

        def record_image(_topic, image, expires_s, on_ack):
            published_images.append(image)
            self.on_ack = on_ack

        self.publisher.publish_due(record_image)
        return published_images


@pytest.fixture
def harness(monkeypatch):
    harness = Harness()
    monkeypatch.setattr(images_module.time, "monotonic", lambda: harness.now)
    return harness


def test_slow_broker_receives_only_the_newest_image_and_no_stale_image(harness):
    assert (harness.publish_images(b"1"), harness.publish_images(b"2", b"3")) == ([b"1"], [])
    harness.on_ack(True)
    assert (harness.publish_images(), harness.publish_images(b"4")) == ([b"3"], [])
    harness.now = 40
    harness.on_ack(True)
    assert harness.publish_images() == []


def test_animation_is_not_published_before_its_alert(harness):
    harness.has_pending_alert = True
    assert harness.publish_images(b"1") == []
    harness.has_pending_alert = False
    assert harness.publish_images() == [b"1"]


def test_topic_is_suspended_after_two_disconnects(harness, caplog):
    for image in (b"1", b"2"):
        assert harness.publish_images(image) == [image]
        harness.publisher.on_connect()
    assert harness.publish_images(b"3") == [] and "Allow messages of 1 MB" in caplog.text
    harness.now = SUSPENSION_S + 1
    assert harness.publish_images(b"4") == [b"4"]
