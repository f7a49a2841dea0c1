"""The web app on loopback, a sample history for it, and a reverse proxy that adds a path prefix."""

import http.client
import json
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

from stillwatch.config.history import HistorySettings
from stillwatch.config.site import Site
from stillwatch.history.reader import HistoryReader
from stillwatch.history.recorder import HistoryRecorder
from stillwatch.vision.summary import format_summary_fields
from stillwatch.web.server import WebServer
from stillwatch.web.state import AppState
from stillwatch_trainer.loopback import HOST, find_free_port

PASSWORD = "correct horse é"
SQUARE = [[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]]
BOX = [0.4, 0.3, 0.1, 0.2]
CAMERA_SETTINGS = {
    "source": "rtsp://camera.invalid/stream",
    "zones": {"drive": {"points": SQUARE}},
    "lines": {"door": {"points": [[0.5, 0], [0.5, 1]]}},
}


def create_site(cameras=None, **settings):
    values = {"device": "porch", "mqtt": {"url": "mqtt://broker.invalid"}, "timezone": "Asia/Tokyo"}
    return Site.model_validate(values | {"cameras": cameras or {"yard": CAMERA_SETTINGS}} | settings)


class SampleHistory:
    """History in `directory`, written through the real recorder, and the `state` that serves it."""

    def __init__(self, directory, site=None):
        self.site = site or create_site()
        self.recorder = HistoryRecorder(directory, HistorySettings(days=3650))
        self.state = AppState(site=self.site, history=HistoryReader(directory, self.site))
        self._seqs = Counter()

    def record_event(self, start_time=None, *, suppression=None, snapshot=None, clip=None, track=None, **fields):
        """Record a 4 s event at Unix time `start_time`, and return its id. `snapshot` and `clip` are file contents."""
        start_time = time.time() if start_time is None else start_time
        message = {
            "schema": 1,
            "id": uuid.uuid4().hex,
            "camera": "yard",
            "kind": "zone_entered",
            "label": "person",
            "start_s": 101.0,
            "raised_s": 101.5,
            "start_time": _format_time(start_time),
            "score": None,
            "box": BOX,
            "tracks": [1],
            "zones": ["drive"],
            "detail": {},
            "continues": None,
        } | fields
        summary = format_summary_fields(message["kind"], message["label"], message["zones"], message["detail"])
        for phase, end_s, end_time in (("start", None, None), ("end", 105.0, _format_time(start_time + 4))):
            self._seqs[message["camera"]] += 1
            phase_fields = {"seq": self._seqs[message["camera"]], "phase": phase, "end_s": end_s, "end_time": end_time}
            self.recorder.record_message(json.dumps(message | phase_fields), summary)
        event_id = message["id"]
        camera = self.site.cameras[message["camera"]]
        self.recorder.record_decision(event_id, "schedule" if suppression else None, suppression)
        if snapshot:
            self.recorder.record_snapshot(event_id, snapshot, camera)
        if clip:
            clip_path = self.recorder.create_clip_path()
            clip_path.parent.mkdir(parents=True, exist_ok=True)
            clip_path.write_bytes(clip)
            self.recorder.record_clip(event_id, clip_path, 100.0, camera)
            self.recorder.finish_clip(clip_path)
        if track:
            self.recorder.record_attachment(event_id, "track", track)
        return event_id

    def record_crossing(self, start_time=None, line="door", direction="in", **options):
        detail = {"line": line, "direction": direction}
        return self.record_event(start_time, kind="line_crossed", zones=[], detail=detail, **options)

    def flush(self):
        assert self.recorder.flush(60)

    def close(self):
        self.recorder.close()


def _format_time(unix_time):
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def write_web_settings(site_path, port=None, **settings):
    """Append a `web` key that listens on loopback `port`, or on a free one, and return the app's URL."""
    address = f"{HOST}:{port or find_free_port()}"
    values = {"listen": address, "url": f"http://{address}"} | settings
    site_path.write_text(f"{site_path.read_text()}web: {json.dumps(values)}\n")
    return f"http://{address}/"


@contextmanager
def serve_app(app):
    """Serve `app` on a free port, and yield its URL, with a trailing slash."""
    with closing(WebServer(app, HOST, 0)) as server:
        yield f"http://{HOST}:{server.port}/"


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def send_request(url, method="GET", body=None, headers=None):
    """Send one request without normalising `url` or following redirects."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, url.partition(parts.netloc)[2], body, headers or {})
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read())


def fetch_json(url, **options):
    response = send_request(url, **options)
    assert response.status == 200, response
    return json.loads(response.body)


@contextmanager
def run_prefix_proxy(upstream_url, prefix="/cameras/porch/"):
    """Yield the URL of a proxy that serves `upstream_url` under `prefix`, and rewrites nothing in its responses."""

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            if not self.path.startswith(prefix):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            url = upstream_url + self.path.removeprefix(prefix)
            response = send_request(url, self.command, body, dict(self.headers))
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.body)

        def do_GET(self):
            self.forward_request()

        def do_POST(self):
            self.forward_request()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}{prefix}"
        finally:
            server.shutdown()
