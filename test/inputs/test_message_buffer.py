"""The release of buffered message contents."""

from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.inputs.message_buffer import NS_PER_S, MessageBuffer

NS_PER_MS = NS_PER_S // 1000


@given(st.lists(st.integers(1, 400), min_size=1, max_size=8), st.integers(0, 1500), st.integers(0, 300))
def test_release_before_keeps_every_message_that_a_later_stamp_matches(intervals_ms, release_ms, delay_ms):
    buffer, stamp_ns = MessageBuffer("image", 8, 0.5, 0.5), 0
    for interval_ms in intervals_ms:
        stamp_ns += interval_ms * NS_PER_MS
        buffer.add_sample(stamp_ns, stamp_ns, "pixels")
    buffer.release_before(release_ms * NS_PER_MS)
    assert buffer.get_match_or_latest((release_ms + delay_ms) * NS_PER_MS).content == "pixels"


def test_release_before_frees_older_contents():
    buffer = MessageBuffer("image", 8, 0.5, 0.5)
    for tick in range(4):
        buffer.add_sample(tick * 100 * NS_PER_MS, tick * 100 * NS_PER_MS, tick)
    buffer.release_before(200 * NS_PER_MS)
    assert [sample.content for sample in buffer.samples] == [None, None, 2, 3]
