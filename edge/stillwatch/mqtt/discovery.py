"""Home Assistant MQTT discovery: announces the cameras, and removes obsolete devices and entities."""

import json
from collections.abc import Callable
from contextlib import suppress

from stillwatch.config.site import Site
from stillwatch.mqtt.connection import Handler, Publish
from stillwatch.mqtt.entities import build_device_config, get_device_id
from stillwatch.mqtt.link import ReceivedMessage
from stillwatch.mqtt.topics import ONLINE, Topics


def get_check_topic(site: Site) -> str:
    """Return a config topic that belongs to no camera, on which an empty message changes nothing in Home Assistant."""
    return f"{site.mqtt.discovery_prefix}/device/stillwatch-check/config"


class DiscoveryPublisher(Handler):
    """Handler that publishes device configs. It stores none, and reads a previous run's from retained messages."""

    def __init__(self, site: Site, republish_states: Callable[[], None]) -> None:
        self._site = site
        self._republish_states = republish_states
        prefix = site.mqtt.discovery_prefix
        self._state_topic_filter = Topics(site.device).get_camera_topic("+", "state")
        self._birth_topic = f"{prefix}/status"
        self._config_topic_template = f"{prefix}/device/{{}}/config"
        placeholder_topic = self._config_topic_template.format(get_device_id(site.device, "x"))
        self._device_topic_prefix = placeholder_topic.rpartition("x")[0]
        camera_names = site.cameras if site.mqtt.discovery else {}
        format_topic = self._config_topic_template.format
        self._configs = {
            format_topic(get_device_id(site.device, name)): build_device_config(site, name) for name in camera_names
        }
        self.topics = [self._state_topic_filter, self._config_topic_template.format("+"), self._birth_topic]
        self._pending_messages: list[tuple[str, str]] = []

    def on_connect(self) -> None:
        """Queue the config of each camera."""
        self._pending_messages = [(topic, json.dumps(config)) for topic, config in self._configs.items()]

    def publish_due(self, publish: Publish) -> None:
        """Publish the queued configs and removals as retained messages."""
        pending_messages = self._pending_messages
        self._pending_messages = []
        for topic, payload in pending_messages:
            publish(topic, payload, retain=True)

    def on_message(self, message: ReceivedMessage) -> None:
        """Republish on Home Assistant's birth message, and clear obsolete retained configs and states."""
        if message.topic == self._birth_topic and message.payload == ONLINE.encode() and not message.is_retained:
            self.on_connect()
            self._republish_states()
        elif message.is_retained and message.payload and message.topic.startswith(self._device_topic_prefix):
            self._remove_obsolete_entities(message)
        elif (
            message.is_retained
            and message.payload
            and message.topic.startswith(self._state_topic_filter.partition("+")[0])
        ):
            *_, camera, leaf = message.topic.split("/")
            if leaf == "state" and message.topic.count("/") == 3 and camera not in self._site.cameras:
                self._pending_messages.append((message.topic, ""))

    def _remove_obsolete_entities(self, message: ReceivedMessage) -> None:
        config = self._configs.get(message.topic)
        if not config:
            self._pending_messages.append((message.topic, ""))
            return
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            previous_components = json.loads(message.payload)["components"].items()
            # An entity is removed by a config that contains only its platform.
            removals = {
                key: {"platform": component["platform"]}
                for key, component in previous_components
                if key not in config["components"]
            }
            if removals:
                removal_config = config | {"components": config["components"] | removals}
                self._pending_messages.append((message.topic, json.dumps(removal_config)))
                self._pending_messages.append((message.topic, json.dumps(config)))
