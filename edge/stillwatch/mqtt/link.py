"""A single network connection to the broker, based on paho."""

import itertools
import math
import queue
import socket
import ssl
import threading
import uuid
from typing import Any, NamedTuple

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from stillwatch.config.site import Broker
from stillwatch.mqtt.tls import create_tls_context
from stillwatch.mqtt.topics import OFFLINE

KEEPALIVE_S = 10
"""MQTT keep-alive interval. The broker publishes the will after 1.5 intervals without a packet."""
TIMEOUT_S = 3.0
"""Timeout for each step of connecting, which is ample on a local network."""
PUBLISH_OVERHEAD_BYTES = 15
"""Maximum size of a PUBLISH packet, excluding its topic and payload.

Fixed header 5, topic length 2, packet identifier 2, property length 1, and Message Expiry Interval 5 (MQTT 5,
section 3.3).
"""
PACKET_TOO_LARGE = "Packet too large"
"""The name of MQTT 5's reason code 0x95."""


def compute_payload_limit(max_packet_bytes: float, topic: str) -> float:
    """Return the size in bytes of the largest payload that fits a PUBLISH packet on `topic`."""
    return max_packet_bytes - PUBLISH_OVERHEAD_BYTES - len(topic.encode())


class BrokerDownError(Exception):
    """Error for a broker that is unreachable or refused the connection. Its message has the cause and the remedy."""


class Ack(NamedTuple):
    """Acknowledgement of the published message `mid`. `rejection_reason` is None if the broker accepted it."""

    mid: int
    rejection_reason: str | None


class ReceivedMessage(NamedTuple):
    """Message received from the broker."""

    topic: str
    payload: bytes
    is_retained: bool


def generate_client_id() -> str:
    """Return a client id of 23 characters, which all brokers accept. It is random, as a duplicate evicts a client."""
    return f"stillwatch-{uuid.uuid4().hex[:12]}"


class Link:
    """One connection to the broker. It is never reused, since paho would resend stale queued messages on reconnect."""

    def __init__(self, broker: Broker, client_id: str, will_topic: str | None = None) -> None:
        self.inbox: queue.SimpleQueue[Ack | ReceivedMessage | None] = queue.SimpleQueue()
        """Queue of acknowledgements and received messages. None only wakes the reader."""
        self._address = broker.address
        self._is_mqtt5 = broker.protocol == "5"
        self._handshake_finished = threading.Event()
        self._rejection_reason: str | None = None
        self._is_closed = False
        self.max_packet_bytes = math.inf
        """The Maximum Packet Size that the broker announced on connecting."""
        self._unsent_mids = itertools.count(-1, -1)
        protocol = paho.MQTTv5 if self._is_mqtt5 else paho.MQTTv311
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False)
        self._client = client
        client.connect_timeout = TIMEOUT_S
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.on_publish = self._on_publish
        client.on_message = self._on_message
        username, password = broker.get_credentials(broker.url_parts)
        if username:
            client.username_pw_set(username, password or None)
        if context := create_tls_context(broker):
            client.tls_set_context(context)
        if will_topic:
            client.will_set(will_topic, OFFLINE, qos=1, retain=True)

    def __enter__(self) -> "Link":
        try:
            self._client.connect(*self._address, keepalive=KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            raise self._create_error(
                f"is not trusted ({error.verify_message}). Set ca_file, and use the name in its certificate"
            ) from None
        except (ssl.SSLError, ConnectionResetError):
            raise self._create_error(
                "aborted the connection. Check the port, and whether it requires mqtt:// or a client certificate"
            ) from None
        except OSError as error:
            raise self._create_error(
                f"cannot be reached ({error.strerror or error}). Check its address and port"
            ) from None
        if isinstance(client_socket := self._client.socket(), socket.socket):
            # Nagle's algorithm would delay a small message by up to 40 ms.
            client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.loop_start()
        if not self._handshake_finished.wait(TIMEOUT_S) or self._rejection_reason or self._is_closed:
            self.__exit__()
            if self._rejection_reason and "protocol" in self._rejection_reason:
                raise self._create_error("does not support this version of MQTT. Set protocol: 3.1.1")
            if self._rejection_reason:
                raise self._create_error(
                    f"refused the connection ({self._rejection_reason}). Check the username and password"
                )
            raise self._create_error(
                "does not respond. Check the port, and whether it requires mqtts:// or a client certificate"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        # With a paused broker and a full socket, paho's thread waits for its keepalive.
        stop_thread = threading.Thread(target=self._client.loop_stop, daemon=True)
        stop_thread.start()
        stop_thread.join(0.5)

    def check_connection(self) -> None:
        """Raise `BrokerDownError` if the connection is closed."""
        if self._is_closed:
            raise self._create_error("closed the connection. Check its log")

    def subscribe(self, topics: list[str]) -> None:
        """Subscribe to each of `topics` with QoS 1."""
        for topic in topics:
            if self._is_mqtt5:
                # Preserve the retain flag, so that a retained command is also ignored on live delivery.
                self._client.subscribe(topic, options=SubscribeOptions(1, retainAsPublished="/set/" in topic))
            else:
                self._client.subscribe(topic, 1)

    def publish(self, topic: str, payload: str | bytes, retain: bool = False, expires_s: int = 0) -> int:
        """Publish with QoS 1, and return the id that the message's `Ack` will have."""
        payload = payload.encode() if isinstance(payload, str) else payload
        if len(payload) > compute_payload_limit(self.max_packet_bytes, topic):
            # paho ignores the limit, and the broker would disconnect.
            mid = next(self._unsent_mids)
            self.inbox.put(Ack(mid, PACKET_TOO_LARGE))
            return mid
        properties = None
        if expires_s and self._is_mqtt5:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expires_s
        return self._client.publish(topic, payload, 1, retain, properties).mid

    def _create_error(self, problem: str) -> BrokerDownError:
        return BrokerDownError(f"The broker at {self._address[0]}:{self._address[1]} {problem}.")

    def _on_connect(self, _client: paho.Client, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        # paho enforces only its own in-flight limit, not Receive Maximum, and its setter raises once connected.
        limit = self._client.max_inflight_messages
        self._client._max_inflight_messages = min(limit, getattr(properties, "ReceiveMaximum", limit))
        self.max_packet_bytes = getattr(properties, "MaximumPacketSize", math.inf)
        self._rejection_reason = str(reason) if reason.is_failure else None
        self._handshake_finished.set()

    def _on_publish(self, _client: paho.Client, _data: Any, mid: int, reason: ReasonCode, _properties: Any) -> None:
        self.inbox.put(Ack(mid, str(reason) if reason.is_failure else None))

    def _on_message(self, _client: paho.Client, _data: Any, message: paho.MQTTMessage) -> None:
        self.inbox.put(ReceivedMessage(message.topic, bytes(message.payload), bool(message.retain)))

    def _on_disconnect(self, *_: Any) -> None:
        self._is_closed = True
        self._handshake_finished.set()
        self.inbox.put(None)
