"""`stillwatch check`: tests each component of a site without interfering with a running daemon."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from stillwatch.config.site import Camera, Site
from stillwatch.config.web import WebSettings
from stillwatch.errors import StillwatchError
from stillwatch.model.detector import load_detector
from stillwatch.model.loader import load_model
from stillwatch.model.runner import Runner
from stillwatch.model.stages import get_capabilities
from stillwatch.mqtt.discovery import get_check_topic
from stillwatch.mqtt.link import TIMEOUT_S, Ack, BrokerDownError, Link, ReceivedMessage, generate_client_id
from stillwatch.mqtt.topics import Topics
from stillwatch.video.decoded_frame import DecodedFrame
from stillwatch.video.feed import Feed, SourceDownError
from stillwatch.video.handshake import build_tls_options
from stillwatch.video.live_decoder import KEYFRAME_ADVICE, KEYFRAME_TIMEOUT_S, KEYFRAME_WARNING_S, Decoder
from stillwatch.vision.coverage import find_ineffective_settings, find_unsupported_settings, get_kinds_requiring_fit
from stillwatch.vision.health import is_rate_too_low
from stillwatch.vision.settings import WatchSettings
from stillwatch.vision.view.state import REMEDIES

PROBE_DURATION_S = 2.0
"""Duration of video read from a camera, which is enough to measure its frame rate."""
REPUBLISH_INTERVAL_S = 0.5
"""Interval between test messages, since a broker may handle the first one before the subscription."""


class CheckResult(NamedTuple):
    """Result of checking one component of a site. On failure, `message` includes the remedy."""

    name: str
    has_passed: bool
    message: str


def check_site(site: Site, print_line: Callable[[str], None], is_offline: bool = False) -> None:
    """Print a line for each check, and raise `StillwatchError` if any fails. If `is_offline`, check only files."""
    print_line("ok    site file")
    failure_count = 0
    for result in run_checks(build_checks(site, is_offline, should_warm_up=is_offline)):
        print_line(f"{'ok  ' if result.has_passed else 'FAIL'}  {result.name}: {result.message}")
        if not result.has_passed:
            failure_count += 1
    if failure_count:
        raise StillwatchError(f"{failure_count} of the checks failed. Fix the errors listed above.")


def build_checks(site: Site, is_offline: bool = False, should_warm_up: bool = False) -> dict[str, Callable[[], str]]:
    """Return the check function of each component of `site`, keyed by component name.

    If `should_warm_up`, the checks also compile the kernels, which can take minutes.
    """
    checks: dict[str, Callable[[], str]] = {"broker": partial(_check_broker, site, is_offline)}
    if site.detector:
        checks["detector"] = partial(_check_detector, site.detector, should_warm_up)
    if site.web:
        checks["web app"] = partial(_check_web_app, site.web)
    for name, camera in site.cameras.items():
        checks[f"{name}, model"] = partial(check_model, camera, bool(site.detector), should_warm_up)
        if not is_offline or camera.password_file or camera.parameters_file or camera.ca_file:
            checks[f"{name}, camera"] = partial(_check_camera, camera, is_offline)
    return checks


def run_checks(checks: dict[str, Callable[[], str]]) -> Iterator[CheckResult]:
    """Run `checks` concurrently, and yield their results in order."""
    with ThreadPoolExecutor(8) as pool:
        futures = {name: pool.submit(check) for name, check in checks.items()}
        for name, future in futures.items():
            try:
                yield CheckResult(name, has_passed=True, message=future.result())
            except (StillwatchError, BrokerDownError, OSError) as error:
                yield CheckResult(name, has_passed=False, message=str(error))


def _check_broker(site: Site, is_offline: bool) -> str:
    link = Link(site.mqtt, generate_client_id())
    if is_offline:
        return "its files are readable"
    topics_by_prefix = {f"stillwatch/{site.device}/": Topics(site.device).check}
    if site.mqtt.discovery:
        topics_by_prefix[f"{site.mqtt.discovery_prefix}/"] = get_check_topic(site)
    with link:
        denied_prefixes = [prefix for prefix, topic in topics_by_prefix.items() if not _verify_round_trip(link, topic)]
    if denied_prefixes:
        prefixes = " or ".join(denied_prefixes)
        raise StillwatchError(f"It passes no message under {prefixes}. Allow reading and writing in its access list.")
    return "takes messages"


def _verify_round_trip(link: Link, topic: str) -> bool:
    """Return True if an empty message on `topic` is received back. MQTT 3.1.1 acknowledges a denied message too."""
    link.subscribe([topic])
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        link.check_connection()
        mid = link.publish(topic, "")
        with suppress(queue.Empty):
            while time.monotonic() < deadline:
                response = link.inbox.get(timeout=REPUBLISH_INTERVAL_S)
                if isinstance(response, ReceivedMessage) and response.topic == topic:
                    return True
                if isinstance(response, Ack) and response.mid == mid and response.rejection_reason:
                    return False
    return False


def _check_web_app(web: WebSettings) -> str:
    return "its password file is valid" if web.read_password() else "listens on loopback, with no password"


def _check_detector(directory: Path, should_warm_up: bool) -> str:
    detector = load_detector(directory)
    if should_warm_up:
        Runner(None, WatchSettings(), detector=detector).warm_up()
    return f"made from {detector.manifest.source}"


def check_model(camera: Camera, has_detector: bool, should_warm_up: bool = False) -> str:
    """Return the status of `camera`'s model, and compile the kernels if `should_warm_up`.

    Raise `StillwatchError` if the model is corrupt or a setting can never trigger an event.
    """
    model = load_model(camera.model) if camera.model else None
    if model and should_warm_up:
        Runner(model, camera).warm_up()
    capabilities = get_capabilities(model, has_detector)
    if problems := [*find_unsupported_settings(camera, capabilities), *find_ineffective_settings(camera)]:
        raise StillwatchError(f"Some of what the site file asks for can never happen: {'; '.join(problems)}.")
    if model:
        return "; ".join([f"fitted on {model.manifest.footage_s:.0f} s", *model.manifest.unfitted_stage_warnings])
    if has_detector:
        return f"none yet, so these wait for a fit: {', '.join(get_kinds_requiring_fit(capabilities))}"
    return "none yet, so the camera is not watched. Add a detector to the site file, or fit a model."


def _check_camera(camera: Camera, is_offline: bool) -> str:
    if is_offline:
        camera.resolve_source()
        build_tls_options(camera)
        return "its files are readable"
    try:
        with Feed(camera, threading.Event()) as feed:
            decoder = Decoder(feed)
            decoded_frames = list(_read_first_and_last_frames(feed, decoder))
            codec = feed.stream.codec_context.name
    except SourceDownError as error:
        if error.is_device_busy:
            return "in use, presumably by the daemon"
        raise StillwatchError(f"Cannot read it: {error.advice}.") from None
    if len(decoded_frames) < 2:
        raise StillwatchError("It sent fewer than 2 frames. Use the URL of a video stream.")
    first_frame = decoded_frames[0]
    last_frame = decoded_frames[-1]
    rate_fps = (last_frame.number - first_frame.number) / max(last_frame.time_s - first_frame.time_s, 1e-3)
    width, height = last_frame.frame.size
    if camera.model:
        _check_view(camera, last_frame, rate_fps)
    wait_s = decoder.keyframe_wait_s
    message = f"{codec}, {width}x{height}, {rate_fps:.0f} frames a second"
    if wait_s > KEYFRAME_WARNING_S:
        message += f"; its first key frame took {wait_s:.0f} s. {KEYFRAME_ADVICE}."
    return message


def _read_first_and_last_frames(feed: Feed, decoder: Decoder) -> Iterator[DecodedFrame]:
    """Yield the first and the last frame of the first `PROBE_DURATION_S` of `feed`."""
    last_frame = None
    for received_packet in feed:
        for decoded_frame in decoder.decode_packet(received_packet):
            if not last_frame:
                yield decoded_frame
            last_frame = decoded_frame
        if decoder.keyframe_wait_s > KEYFRAME_TIMEOUT_S:
            raise StillwatchError(f"It sent no key frame in {KEYFRAME_TIMEOUT_S:.0f} s. {KEYFRAME_ADVICE}.")
        if last_frame and last_frame.time_s >= PROBE_DURATION_S:
            break
    if last_frame and last_frame.time_s:
        yield last_frame


def _check_view(camera: Camera, decoded_frame: DecodedFrame, rate_fps: float) -> None:
    assert camera.model
    try:
        model = load_model(camera.model)
    except StillwatchError:
        return  # `check_model` reports this error.
    model.check_aspect_ratio(decoded_frame.frame, "The image")
    if remedy := REMEDIES.get(Runner(model, camera).pipeline.analyse(decoded_frame.frame).view):
        raise StillwatchError(f"{remedy.capitalize()}.")
    if model.manifest.people and is_rate_too_low(rate_fps):
        raise StillwatchError(f"It gives {rate_fps:.1f} frames a second, too few to track people. Set 5 or more.")
