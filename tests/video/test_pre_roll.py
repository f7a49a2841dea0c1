import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stillwatch.video.pre_roll import PreRoll
from stillwatch.video.remux import BufferedPacket


def fill_pre_roll(pre_roll, gop_length, mark_times_s=(), duration_s=100):
    """Add 10 packets a second, of 1000 bytes for a key frame and 400 otherwise."""
    for index in range(duration_s * 10):
        is_keyframe = index % gop_length == 0
        pre_roll.add_packet(BufferedPacket(bytes(1000 if is_keyframe else 400), index / 10, 0, is_keyframe))
        if index / 10 in mark_times_s:
            pre_roll.add_mark(index / 10)
    return pre_roll.get_packets()


def test_packets_start_at_the_last_key_frame_before_the_requested_time():
    pre_roll = PreRoll(80)
    assert fill_pre_roll(pre_roll, 20)[0].time_s == 18
    assert [pre_roll.get_packets(start_s)[0].time_s for start_s in (5, 50, 51.9, 200)] == [18, 50, 50, 98]


def test_full_buffer_keeps_its_duration_and_every_frame_around_a_mark():
    times_s = np.array([packet.time_s for packet in fill_pre_roll(PreRoll(80, 200_000), 20, mark_times_s=[30])])
    assert times_s[0] <= 20 and np.diff(times_s).max() <= 2.01 and len(times_s) < 500
    assert np.count_nonzero(abs(times_s - 30) < 4.95) == 99 and np.count_nonzero(times_s >= 90) == 100


@given(st.sampled_from([1, 7, 20, 300]), st.integers(500, 300_000), st.sets(st.integers(0, 59), max_size=20))
def test_buffer_is_bounded_ordered_and_decodable(gop_length, max_bytes, mark_times_s):
    packets = fill_pre_roll(PreRoll(50, max_bytes), gop_length, mark_times_s, duration_s=60)
    assert sum(len(packet.content) for packet in packets) <= max_bytes
    indices = [round(packet.time_s * 10) for packet in packets]
    assert indices == sorted(set(indices))
    assert all(index % gop_length == 0 or index - 1 in indices for index in indices)
