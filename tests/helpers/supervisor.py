"""Mock of Home Assistant's Supervisor on loopback: its `/services/mqtt` API and its ingress proxy."""

import http.client
import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import ThreadingUnixStreamServer

from stillwatch_trainer.loopback import HOST

TOKEN = "supervisor-token"
INGRESS_PATH = "/api/hassio_ingress/abc123"
PROXY_ADDRESS = "127.0.0.2"
"""Source address of the proxy's requests, which differs from that of a direct request."""
FRAME_PAGE = f'<link rel="icon" href="data:,"><iframe src="{INGRESS_PATH}/" width="900" height="700"></iframe>'


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_body(self, status, body, headers=()):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers:
                if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


@contextmanager
def _run_server(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def run_supervisor_api(service, socket_path=None):
    """Yield the environment of an app whose Supervisor provides `service`, which is None if no broker is installed.

    The API is at `socket_path`, with the Supervisor's mode 0600, or else on a TCP port that requires the token.
    """

    class ApiHandler(_Handler):
        def do_GET(self):
            if self.path != "/services/mqtt":
                self.send_body(404, b"")
            elif not socket_path and self.headers["Authorization"] != f"Bearer {TOKEN}":
                self.send_body(401, b"")
            elif service is None:
                self.send_body(400, b'{"result": "error", "message": "Service not enabled"}')
            else:
                data = {"addon": "core_mosquitto", "ssl": False, "protocol": "3.1.1", **service}
                self.send_body(200, json.dumps({"result": "ok", "data": data}).encode())

    if socket_path:
        with _run_server(ThreadingUnixStreamServer(str(socket_path), ApiHandler)):
            socket_path.chmod(0o600)
            yield {"SUPERVISOR_SOCKET": str(socket_path)}
    else:
        with _run_server(ThreadingHTTPServer((HOST, 0), ApiHandler)) as server:
            yield {"SUPERVISOR_TOKEN": TOKEN, "STILLWATCH_SUPERVISOR_HOST": f"{HOST}:{server.server_port}"}


@contextmanager
def run_ingress_proxy(app_port):
    """Yield the URL of a page that frames the app on `app_port`, which is proxied under `INGRESS_PATH`."""

    class ProxyHandler(_Handler):
        def forward_request(self):
            if self.path == "/":
                return self.send_body(200, FRAME_PAGE.encode(), [("Content-Type", "text/html")])
            if not self.path.startswith(f"{INGRESS_PATH}/"):
                return self.send_body(404, b"")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {**self.headers, "X-Ingress-Path": INGRESS_PATH, "X-Forwarded-Host": self.headers["Host"]}
            with closing(http.client.HTTPConnection(HOST, app_port, source_address=(PROXY_ADDRESS, 0))) as connection:
                connection.request(self.command, self.path.removeprefix(INGRESS_PATH), body, headers)
                response = connection.getresponse()
                return self.send_body(response.status, response.read(), response.getheaders())

        do_GET = do_POST = forward_request  # noqa: N815

    with _run_server(ThreadingHTTPServer((HOST, 0), ProxyHandler)) as server:
        yield f"http://{HOST}:{server.server_port}/"
