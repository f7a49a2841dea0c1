"""Destinations of the cameras' messages and images."""

from concurrent.futures import Executor
from typing import NamedTuple

from stillwatch.history.recorder import HistoryRecorder
from stillwatch.mqtt.alerts import AlertQueue
from stillwatch.mqtt.commands import CommandHandler
from stillwatch.mqtt.connection import Connection
from stillwatch.mqtt.images import ImagePublisher


class Publishers(NamedTuple):
    """Destinations for messages and images, shared by all reporters."""

    connection: Connection
    alerts: AlertQueue
    images: ImagePublisher
    commands: CommandHandler
    animation_executor: Executor
    """Executor that encodes animations, so that encoding never blocks a frame."""
    history: HistoryRecorder
