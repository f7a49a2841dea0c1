"""Integration tests of the daemon's MQTT client against Mosquitto."""

import json
import shutil
import signal
import ssl
import subprocess
import time
from pathlib import Path

import pytest
from paho.mqtt.publish import single

from stillwatch.commands.check import build_checks
from stillwatch.config.site import Broker, load_site
from stillwatch.errors import StillwatchError
from stillwatch.mqtt.link import Ack, BrokerDownError, Link
from tests.helpers.brokers import TestBroker, needs_mosquitto, wait_until
from tests.helpers.commands import get_error_message, run_daemon, run_stillwatch, write_site

pytestmark = needs_mosquitto
UNFITTED_CAMERA = {"source": "/dev/video0"}
ZONE = {"points": [[0, 0], [1, 0], [1, 1]]}


def publish_message(broker, topic, payload, should_retain=False):
    single(topic, payload, qos=1, retain=should_retain, hostname="127.0.0.1", port=broker.port)


def count_unread_bytes(port):
    """Return the total size of the kernel receive queues of the loopback server on `port`."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    return sum(int(row[4].partition(":")[2], 16) for row in rows if row[1] == f"0100007F:{port:04X}")


def get_latest_state(messages):
    return (messages.get_json_payloads("yard/state") or [{}])[-1]


def test_commands_are_applied_and_persisted_unless_retained_or_malformed(tmp_path, broker):
    site_path = write_site(tmp_path, broker.url, {"commands": True}, yard=UNFITTED_CAMERA)
    publish_message(broker, "stillwatch/porch/yard/set/sensitivity", "2", should_retain=True)
    with broker.listen() as messages:
        with run_daemon(site_path):
            wait_until(lambda: messages.get_payloads("status"))
            for invalid_payload in ("9", "nan", b"\xff", "1" * 10_000):
                publish_message(broker, "stillwatch/porch/yard/set/sensitivity", invalid_payload)
            publish_message(broker, "stillwatch/porch/yard/set/armed", "OFF")
            wait_until(lambda: not get_latest_state(messages)["armed"])
            assert get_latest_state(messages)["sensitivity"] == 1
            publish_message(broker, "stillwatch/porch/yard/set/sensitivity", "1.5")
            wait_until(lambda: get_latest_state(messages)["sensitivity"] == 1.5)
        for should_accept_commands, expected_values in ((True, (False, 1.5)), (False, (True, 1))):
            wait_until(lambda: messages.get_payloads("status")[-1] == "offline")
            write_site(tmp_path, broker.url, {"commands": should_accept_commands}, yard=UNFITTED_CAMERA)
            with run_daemon(site_path):
                wait_until(lambda: messages.get_payloads("status")[-1] == "online")
                state = get_latest_state(messages)
                assert (state["armed"], state["sensitivity"]) == expected_values


def test_removed_cameras_and_zones_are_cleared_and_birth_message_triggers_republish(tmp_path, broker):
    camera_with_zone = {**UNFITTED_CAMERA, "zones": {"gate": ZONE}}
    with broker.listen("#") as messages:
        with run_daemon(write_site(tmp_path, broker.url, yard=camera_with_zone, old=UNFITTED_CAMERA)):
            wait_until(lambda: messages.get_payloads("status"))
        with run_daemon(write_site(tmp_path, broker.url, yard=UNFITTED_CAMERA)):
            wait_until(
                lambda: messages.get_payloads("porch_old/config")[-1] == messages.get_payloads("old/state")[-1] == ""
            )
            wait_until(lambda: len(messages.get_payloads("porch_yard/config")) == 4)
            components = messages.get_json_payloads("porch_yard/config")[2]["components"]
            assert components["zone_gate"] == {"platform": "binary_sensor"}
            messages.clear()
            publish_message(broker, "homeassistant/status", "online")
            wait_until(lambda: messages.get_payloads("yard/state"), timeout_s=10)
    topic_suffixes = [topic.rpartition("/")[2] for topic, _ in messages if "instance" not in topic]
    assert topic_suffixes[:3] == ["status", "config", "state"]


def test_duplicate_device_name_is_reported(tmp_path, broker):
    (tmp_path / "duplicate").mkdir()
    first_site_path = write_site(tmp_path, broker.url, yard=UNFITTED_CAMERA)
    second_site_path = write_site(tmp_path / "duplicate", broker.url, yard=UNFITTED_CAMERA)
    with broker.listen() as messages, run_daemon(first_site_path), run_daemon(second_site_path):
        wait_until(lambda: "also named porch" in get_latest_state(messages).get("reason", ""))


def test_denied_topic_is_reported_and_does_not_block_other_topics(square_directory, tmp_path):
    (tmp_path / "acl").write_text("topic deny stillwatch/porch/yard/events\ntopic readwrite #\n")
    camera = {"source": square_directory / "escape.mp4", "model": square_directory / "model"}
    with (
        TestBroker(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker,
        broker.listen() as messages,
        run_daemon(write_site(tmp_path, broker.url, yard=camera, side=camera)) as process,
    ):
        assert process.wait(120) == 0
    assert messages.get_json_payloads("side/events")[-1]["phase"] == "end"
    assert messages.get_payloads("yard/alert")
    assert "refuses stillwatch/porch/yard/events" in get_latest_state(messages)["reason"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_is_verified_and_password_and_client_certificate_are_sent(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=a"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "users", "porch", "p@ss #%"], check=True)
    (tmp_path / "secret").write_text("p@ss #%\r\n")
    files = {"cafile": "cert.pem", "certfile": "cert.pem", "keyfile": "key.pem", "password_file": "users"}
    config = "".join(f"{key} {tmp_path / name}\n" for key, name in files.items()) + "require_certificate true"
    valid_settings = {
        "username": "porch",
        "password_file": "secret",
        "ca_file": "cert.pem",
        "cert_file": "cert.pem",
        "key_file": "key.pem",
    }
    with TestBroker(tmp_path, config) as broker:

        def run_check(**overrides):
            url = broker.url.replace("mqtt:", "mqtts:")
            site_path = write_site(tmp_path, url, valid_settings | overrides, yard=UNFITTED_CAMERA)
            return run_stillwatch("check", "--site", site_path).stdout

        assert "ok    broker" in run_check()
        assert "is not trusted" in run_check(ca_file=None)
        assert "username and password" in run_check(username="other")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(("common_name", "other_host"), [("localhost", "127.0.0.1"), ("127.0.0.1", "localhost")])
def test_certificates_generated_as_in_mosquitto_manual_are_verified_by_common_name(
    tmp_path, monkeypatch, common_name, other_host
):
    for arguments in (
        "req -new -x509 -newkey rsa:2048 -nodes -extensions v3_ca -keyout ca.key -out ca.crt -subj /CN=Home",
        f"req -new -newkey rsa:2048 -nodes -keyout server.key -out server.csr -subj /CN={common_name}",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=tmp_path, check=True, capture_output=True)

    def create_strict_context(create_context=ssl.create_default_context, **options):
        """Return a context with VERIFY_X509_STRICT, which is the default from Python 3.13."""
        context = create_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    def connect_to_broker(host, ca_file):
        with Link(Broker(url=f"mqtts://{host}:{broker.port}", ca_file=ca_file), "test") as link:
            link.check_connection()

    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    config = f"allow_anonymous true\ncertfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key"
    with TestBroker(tmp_path, config) as broker:
        connect_to_broker(common_name, tmp_path / "ca.crt")
        for host, ca_file in ((other_host, tmp_path / "ca.crt"), (common_name, None)):
            with pytest.raises(BrokerDownError, match="not trusted"):
                connect_to_broker(host, ca_file)


def test_inflight_messages_are_limited_to_broker_receive_maximum(tmp_path):
    with (
        TestBroker(tmp_path, "allow_anonymous true\nmax_inflight_messages 3") as broker,
        Link(Broker(url=broker.url), "test") as link,
    ):
        broker.process.send_signal(signal.SIGSTOP)
        message_ids = [link.publish("topic", bytes(1000)) for _ in range(10)]
        wait_until(lambda: count_unread_bytes(broker.port) >= 3000, timeout_s=10)
        time.sleep(0.3)
        assert count_unread_bytes(broker.port) < 4000
        broker.process.send_signal(signal.SIGCONT)
        acknowledgements = [link.inbox.get(timeout=10) for _ in message_ids]
        assert acknowledgements == [Ack(message_id, None) for message_id in message_ids]


def test_second_daemon_on_same_outbox_is_rejected(tmp_path, broker, monkeypatch):
    site_path = write_site(tmp_path, broker.url, yard=UNFITTED_CAMERA)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    with broker.listen() as messages, run_daemon(site_path):
        wait_until(lambda: messages.get_payloads("status"))
        assert "Another daemon" in get_error_message(run_stillwatch("run", "--site", site_path))
    assert json.loads(messages.get_payloads("yard/state")[0])["watching"] == "none"


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_check_fails_if_acl_denies_discovery_prefix(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr("stillwatch.commands.check.TIMEOUT_S", 1.0)
    (tmp_path / "acl").write_text("topic readwrite stillwatch/#\ntopic readwrite allowed/#\n")
    with TestBroker(tmp_path, f"allow_anonymous true\nacl_file {tmp_path / 'acl'}") as broker:

        def check_broker(**settings):
            site_path = write_site(tmp_path, broker.url, {"protocol": protocol, **settings}, yard=UNFITTED_CAMERA)
            return build_checks(load_site(site_path))["broker"]()

        assert check_broker(discovery=False) == check_broker(discovery_prefix="allowed") == "takes messages"
        with pytest.raises(StillwatchError, match="under homeassistant/"):
            check_broker()
