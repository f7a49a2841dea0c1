"""TLS options for FFmpeg, and diagnosis of the handshakes that it reports only as an I/O error or a 401."""

import re
import socket
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import av

from stillwatch.config.site import TLS_SCHEMES, Camera
from stillwatch.errors import StillwatchError

TIMEOUT_S = 5.0
DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443, "rtmp": 1935, "rtmps": 443}
MAX_HEADER_LINES = 100
MAX_LINE_BYTES = 8192
DIGEST_ALGORITHMS = {"MD5", "MD5-SESS"}
"""Digest algorithms that this FFmpeg supports. SHA-2 was added in FFmpeg 9, which Python 3.10's PyAV predates."""
if av.library_versions["libavformat"][0] >= 63:
    DIGEST_ALGORITHMS |= {"SHA-256", "SHA-256-SESS", "SHA-512-256", "SHA-512-256-SESS"}
VALIDITY_ERROR_CODES = (9, 10)
"""OpenSSL's X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED."""


class HandshakeError(Exception):
    """A diagnosed connection failure. Neither `cause` nor `remedy` contains credentials."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


def build_tls_options(camera: Camera) -> dict[str, str]:
    """Return FFmpeg's TLS options for `camera`, or raise if its `ca_file` is unreadable.

    Both options are explicit: FFmpeg 8 does not verify by default, and PyAV's GnuTLS finds only Red Hat's trust store.
    """
    if not camera.verify_certificate:
        return {"tls_verify": "0"}
    if camera.ca_file:
        _create_context(camera)
    ca_file = camera.ca_file or ssl.get_default_verify_paths().cafile
    return {"tls_verify": "1", "ca_file": str(ca_file)} if ca_file else {"tls_verify": "1"}


def find_pinned_name(camera: Camera, url: str) -> str | None:
    """Diagnose a failed TLS connection to `url`, and raise `HandshakeError` if the cause is found.

    If `ca_file` holds the camera's own certificate, that identifies the camera whatever host it names. Return a name
    from it, for FFmpeg's `verifyhost`. Return None if the failure has another cause.
    """
    context = _create_context(camera)
    try:
        with context.wrap_socket(_open_socket(url), server_hostname=urlsplit(url).hostname) as connection:
            certificate: Any = connection.getpeercert()
            certificate_der = connection.getpeercert(binary_form=True)
    except ssl.SSLCertVerificationError as error:
        remedy = "Give its certificate or its authority's as ca_file"
        if error.verify_code in VALIDITY_ERROR_CODES:
            remedy = "Check this device's clock, renew the certificate"
        cause = f"its TLS certificate is not trusted ({error.verify_message})"
        raise HandshakeError(cause, f"{remedy}, or set verify_certificate: false") from None
    except ssl.SSLError as error:
        raise HandshakeError(f"the TLS handshake fails ({error.reason})", "Check that its port uses TLS") from None
    except OSError:
        return None
    if not camera.verify_certificate:
        return None
    subject = [field for group in certificate["subject"] for field in group]
    name_entries = [*certificate.get("subjectAltName", ()), *subject]
    names: list[str] = [name for kind, name in name_entries if kind in ("DNS", "IP Address", "commonName")]
    if names and certificate_der in _read_certificates(camera):
        return names[0]
    if urlsplit(url).hostname not in names:
        raise HandshakeError(
            f"its TLS certificate is for {names[0] if names else 'no host'}, not for the host in its URL",
            "Use that name, give the camera's own certificate as ca_file, or set verify_certificate: false",
        )
    return None


def check_digest_algorithm(camera: Camera, url: str) -> None:
    """Raise `HandshakeError` if the camera at `url` requires a digest that this FFmpeg cannot compute."""
    challenges = []
    with suppress(OSError):
        challenges = [line for line in _read_headers(camera, url) if re.match(r"(?i)www-authenticate:\s*digest", line)]
    # FFmpeg responds to the last challenge, even if it supports an earlier one.
    match = re.search(r'(?i)algorithm="?([\w-]{1,20})', challenges[-1]) if challenges else None
    if match and match[1].upper() not in DIGEST_ALGORITHMS:
        raise HandshakeError(
            f"it asks for {match[1]} digest authentication, which this system's PyAV {av.__version__} does not support",
            "Set the camera's digest algorithm to MD5 only",
        )


def _read_headers(camera: Camera, url: str) -> list[str]:
    """Return the response headers of a request without the URL's user information."""
    url_parts = urlsplit(url)
    host = url_parts.netloc.rpartition("@")[2]
    target = url.partition(url_parts.netloc)[2] or "/"
    request = f"GET {target} HTTP/1.0\r\nHost: {host}\r\n\r\n"
    if url_parts.scheme.startswith("rtsp"):
        request = f"DESCRIBE {url_parts.scheme}://{host}{target} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n"
    connection = _open_socket(url)
    if url_parts.scheme in TLS_SCHEMES:
        connection = _create_context(camera).wrap_socket(connection, server_hostname=url_parts.hostname)
    headers: list[str] = []
    with connection, connection.makefile("rb") as response:
        connection.sendall(request.encode())
        while len(headers) < MAX_HEADER_LINES and (line := response.readline(MAX_LINE_BYTES).strip()):
            headers.append(line.decode("latin-1"))
    return headers


def _open_socket(url: str) -> socket.socket:
    url_parts = urlsplit(url)
    return socket.create_connection((url_parts.hostname, url_parts.port or DEFAULT_PORTS[url_parts.scheme]), TIMEOUT_S)


def _create_context(camera: Camera) -> ssl.SSLContext:
    """Return a context that checks the certificate chain as configured for `camera`, but not the host name."""
    try:
        context = ssl.create_default_context(cafile=camera.ca_file)
    except OSError as error:
        raise StillwatchError(f"Cannot read a camera's ca_file ({error.strerror}). Give a PEM file.") from None
    context.check_hostname = False
    # GnuTLS, which makes the real connection, accepts the short keys and sparse certificates that cameras have.
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not camera.verify_certificate:
        context.verify_mode = ssl.CERT_NONE
    return context


def _read_certificates(camera: Camera) -> list[bytes]:
    """Return the certificates in the camera's `ca_file`, as DER."""
    text = camera.ca_file.read_text("ascii", "ignore") if camera.ca_file else ""
    blocks = re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", text, re.DOTALL)
    return [ssl.PEM_cert_to_DER_cert(block) for block in blocks]
