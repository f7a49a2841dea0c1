"""Cameras behind TLS or digest authentication, on loopback."""

import shutil
import ssl
import subprocess
import threading
from itertools import islice

import pytest

from stillwatch.config.site import Camera
from stillwatch.errors import StillwatchError
from stillwatch.video.feed import Feed, SourceDownError
from stillwatch.video.live_decoder import Decoder
from stillwatch_trainer.loopback import HOST
from stillwatch_trainer.synthetic.scene import Scene
from tests.helpers.cameras import PASSWORD, RtspServer, needs_mediamtx, serve_mjpeg, transcode_for_streaming
from tests.helpers.faulty_camera import serve_faulty_camera

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
SELF_SIGN_COMMAND = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
CSR_COMMAND = "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clip")
    return transcode_for_streaming(Scene(1, size=(160, 120)).save(directory / "drawn.mp4"), directory / "clip.mp4")


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Directory of NAME.pem and NAME.key. Like UniFi Protect's, `unifi` does not name the camera's address."""
    directory = tmp_path_factory.mktemp("certificates")
    for arguments in (
        f"{SELF_SIGN_COMMAND} -keyout ca.key -out ca.pem -subj /CN=Home",
        f"{SELF_SIGN_COMMAND} -keyout named.key -out named.pem -subj /CN=a -addext subjectAltName=IP:{HOST}",
        f"{SELF_SIGN_COMMAND} -keyout unifi.key -out unifi.pem -subj /CN=a -addext subjectAltName=DNS:localhost",
        f"{CSR_COMMAND} -keyout issued.key -out issued.csr -subj /CN=other.lan",
        "x509 -req -in issued.csr -CA ca.pem -CAkey ca.key -out issued.pem",
        f"{CSR_COMMAND} -keyout bare.key -out bare.csr -subj /CN=IPC",
        "x509 -req -in bare.csr -signkey bare.key -out bare.pem",
        f"{CSR_COMMAND} -keyout expired.key -out expired.csr -subj /CN={HOST}",
        "x509 -req -in expired.csr -signkey expired.key -days -1 -out expired.pem",
    ):
        subprocess.run(["openssl", *arguments.split()], cwd=directory, check=True, capture_output=True)
    return directory


def serve_https(clip, certificates, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates / f"{name}.pem", certificates / f"{name}.key")
    return serve_mjpeg(clip, tls_context=context)


def read_frame_size(url, **settings):
    with Feed(Camera(source=url, **settings), threading.Event()) as feed:
        decoder = Decoder(feed)
        [decoded] = islice(
            (decoded for received_packet in feed for decoded in decoder.decode_packet(received_packet)), 1
        )
        return decoded.frame.size


def get_advice(url, **settings):
    with pytest.raises(SourceDownError) as error_info:
        read_frame_size(url, **settings)
    return error_info.value.advice


@pytest.mark.parametrize("name", ["named", "unifi", "bare"])
def test_self_signed_motion_jpeg_is_read_only_if_trusted_or_unverified(clip, certificates, name):
    with serve_https(clip, certificates, name) as url:
        advice = get_advice(url)
        assert "certificate is not trusted" in advice
        assert "ca_file" in advice
        assert "cable" not in advice
        assert "certificate is not trusted" in get_advice(url, ca_file=certificates / "ca.pem")
        assert read_frame_size(url, ca_file=certificates / f"{name}.pem") == (160, 120)
        assert read_frame_size(url, verify_certificate=False) == (160, 120)


@needs_mediamtx
def test_self_signed_rtsps_is_read_only_if_trusted_or_unverified(clip, certificates, tmp_path):
    with RtspServer(tmp_path, certificates / "unifi.pem") as server:
        server.publish_clip(clip)
        url = f"rtsps://admin:{PASSWORD}@{HOST}:{server.tls_port}/yard"
        assert "certificate is not trusted" in get_advice(url)
        assert read_frame_size(url, ca_file=certificates / "unifi.pem") == (160, 120)
        assert read_frame_size(url, verify_certificate=False) == (160, 120)


def test_system_trust_store_is_used_by_default(clip, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "named.pem"))
    with serve_https(clip, certificates, "named") as url:
        assert read_frame_size(url) == (160, 120)


@pytest.mark.parametrize(
    ("name", "ca_name", "expected_advice"),
    [("issued", "ca", "is for other.lan, not"), ("expired", "expired", "has expired")],
)
def test_wrong_host_or_expired_certificate_is_rejected(clip, certificates, name, ca_name, expected_advice):
    with serve_https(clip, certificates, name) as url:
        assert expected_advice in get_advice(url, ca_file=certificates / f"{ca_name}.pem")


def test_port_without_tls_is_diagnosed(clip):
    with serve_mjpeg(clip) as url:
        assert "TLS handshake fails" in get_advice(url.replace("http:", "https:"))


def test_unreadable_ca_file_is_reported(clip):
    with pytest.raises(StillwatchError, match="Cannot read a camera's ca_file"):
        read_frame_size(f"https://{HOST}:1/video", ca_file=clip)


@pytest.mark.parametrize(
    ("algorithms", "expected_advice"),
    [(["SHA-256"], "SHA-256 digest"), (["MD5", "SHA-256"], "SHA-256 digest"), (["MD5"], "username and password")],
)
@pytest.mark.parametrize("serve_camera", [serve_faulty_camera, serve_mjpeg])
def test_unsupported_digest_is_not_reported_as_wrong_password(
    clip, monkeypatch, serve_camera, algorithms, expected_advice
):
    """The servers reject every login. On Python 3.10, whose PyAV has only MD5, the patch changes nothing."""
    monkeypatch.setattr("stillwatch.video.handshake.DIGEST_ALGORITHMS", {"MD5", "MD5-SESS"})
    challenges = [f'Digest realm="camera", nonce="1", algorithm={algorithm}' for algorithm in algorithms]
    with serve_camera(clip, challenges=challenges) as url:
        assert expected_advice in get_advice(url.replace("://", f"://admin:{PASSWORD}@"))
