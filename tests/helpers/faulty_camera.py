"""RTSP server on loopback that reproduces faults of real cameras, which mediamtx would repair when relaying."""

import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import av

from stillwatch_trainer.loopback import HOST

SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=Camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
SDP += "a=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
"""Session description without H.264 parameter sets, which are sent only in band with each key frame."""
MAX_PAYLOAD_BYTES = 1400
"""Maximum number of bytes of a NAL unit in one RTP packet."""


def _read_frames(clip):
    """Return a (NAL units, is_keyframe) pair for each frame of `clip`."""
    with av.open(str(clip)) as source:
        annex_b_filter = av.BitStreamFilterContext("h264_mp4toannexb", source.streams.video[0])
        packets = [
            annex_b_packet
            for packet in source.demux(video=0)
            if packet.size
            for annex_b_packet in annex_b_filter.filter(packet)
        ]
        return [(re.split(b"\0?\0\0\1", bytes(packet))[1:], packet.is_keyframe) for packet in packets]


def _fragment_nal_unit(nal_unit):
    """Return the RTP payloads for `nal_unit`: the unit itself, or its FU-A fragments (RFC 6184)."""
    if len(nal_unit) <= MAX_PAYLOAD_BYTES:
        return [nal_unit]
    indicator = nal_unit[0] & 0xE0 | 28
    fragments = []
    for offset in range(1, len(nal_unit), MAX_PAYLOAD_BYTES):
        is_first = offset == 1
        is_last = offset + MAX_PAYLOAD_BYTES >= len(nal_unit)
        header = is_first << 7 | is_last << 6 | nal_unit[0] & 31
        fragments.append(bytes([indicator, header]) + nal_unit[offset : offset + MAX_PAYLOAD_BYTES])
    return fragments


@contextmanager
def serve_faulty_camera(
    clip, keyframe_delay_s=0, response_delay_s=0, get_timestamp_s=lambda index: index / 10, challenges=()
):
    """Yield the URL of an RTSP server that loops `clip` at 10 fps.

    The first key frame is sent after `keyframe_delay_s`, and the first response after `response_delay_s`.
    `get_timestamp_s` maps a frame index to its timestamp. With `challenges`, every DESCRIBE request receives a 401
    response with these WWW-Authenticate values.
    """
    frames = _read_frames(clip)
    inter_frames = [nal_units for nal_units, is_keyframe in frames if not is_keyframe]

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                time.sleep(response_delay_s)
                while (method := self.handle_request()) not in (None, "PLAY"):
                    pass
                if method:
                    self.stream_frames()

        def handle_request(self):
            """Respond to one request and return its method, or return None if the client has disconnected."""
            request = ""
            while (line := self.rfile.readline().decode()).strip():
                request += line
            if not request:
                return None
            method = request.split()[0]
            sequence_number = re.search(r"CSeq: (\d+)", request)[1]
            if challenges and method == "DESCRIBE":
                headers = "".join(f"WWW-Authenticate: {challenge}\r\n" for challenge in challenges)
                self.wfile.write(f"RTSP/1.0 401 Unauthorized\r\nCSeq: {sequence_number}\r\n{headers}\r\n".encode())
                return method
            body = SDP if method == "DESCRIBE" else ""
            headers = f"CSeq: {sequence_number}\r\nSession: 1\r\n"
            if method == "SETUP":
                headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            headers += f"Content-Length: {len(body)}\r\n"
            self.wfile.write(f"RTSP/1.0 200 OK\r\n{headers}\r\n{body}".encode())
            return method

        def stream_frames(self):
            """Send interleaved RTP packets until the client disconnects."""
            start_s = time.monotonic()
            sequence_numbers = count()
            first_keyframe_index = round(10 * keyframe_delay_s)
            for frame_index in count():
                time.sleep(max(start_s + frame_index / 10 - time.monotonic(), 0))
                if frame_index < first_keyframe_index:
                    nal_units = inter_frames[frame_index % len(inter_frames)]
                else:
                    nal_units, _ = frames[(frame_index - first_keyframe_index) % len(frames)]
                payloads = [payload for nal_unit in nal_units for payload in _fragment_nal_unit(nal_unit)]
                for payload_index, payload in enumerate(payloads):
                    is_last = payload_index == len(payloads) - 1
                    marker_and_type = is_last << 7 | 96
                    timestamp = round(90_000 * (100 + get_timestamp_s(frame_index)))
                    rtp_header = struct.pack(
                        "!BBHII", 128, marker_and_type, next(sequence_numbers) % 2**16, timestamp, 1
                    )
                    interleaved_header = struct.pack("!cBH", b"$", 0, len(rtp_header) + len(payload))
                    self.wfile.write(interleaved_header + rtp_header + payload)

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"rtsp://{HOST}:{server.server_address[1]}/video"
        server.shutdown()
