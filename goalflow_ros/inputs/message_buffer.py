"""A ring buffer for one periodic input, with stamp matching and health monitoring."""

from collections import deque
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any, Final, NamedTuple

from goalflow_ros.inputs.errors import InputError, InputErrorType
from goalflow_ros.inputs.health import InputHealth

NS_PER_S: Final = 10**9
DEFAULT_INTERVAL_NS: Final = NS_PER_S // 10  # assumed until the second message arrives
INTERVAL_WINDOW_SIZE: Final = 5  # stamp differences whose median is the message interval
MAX_LEAD_NS: Final = NS_PER_S // 20  # a cloud does not wait for a message expected later than this after its stamp
MIN_FROZEN_DISTANCE_M: Final = 0.5  # identical data is plausible over a shorter ego displacement
NO_MESSAGE_ERROR: Final = InputError(InputErrorType.MISSING, "no message yet")


@dataclass(frozen=True)
class BufferedMessage:
    stamp_ns: int
    arrival_ns: int
    interval_ns: int  # the expected time to the next message
    content: Any


class _DataChange(NamedTuple):
    """The latest message whose data differed from its predecessor's."""

    fingerprint: object
    stamp_ns: int
    odometer_m: float


class MessageBuffer:
    """Keeps the latest `depth` messages of `topic`, in stamp order.

    The input is stale after `timeout_s` without a message, and frozen after `frozen_timeout_s` of identical data.
    """

    def __init__(self, topic: str, depth: int, timeout_s: float, frozen_timeout_s: float) -> None:
        self.topic = topic
        self.samples: deque[BufferedMessage] = deque(maxlen=depth)
        self.received_count = self.lost_count = self.rejected_count = 0
        self._timeout_ns = round(timeout_s * NS_PER_S)
        self._frozen_timeout_ns = round(frozen_timeout_s * NS_PER_S)
        self._rejection_error: InputError | None = None  # cleared by the next message with new data
        self._last_change = _DataChange(None, 0, 0.0)
        self._is_frozen = False

    def add_sample(
        self, stamp_ns: int, now_ns: int, content: Any, fingerprint: object = None, odometer_m: float = 0.0
    ) -> bool:
        """Append a message, and return False if it was rejected because its stamp does not advance.

        `fingerprint` is a hash of the data. It enables the detection of frozen data.
        """
        if self.samples and stamp_ns < self.samples[-1].stamp_ns - self._timeout_ns:
            self.samples.clear()  # the publisher has restarted
        if self.samples and stamp_ns <= self.samples[-1].stamp_ns:
            self.record_error(InputError(InputErrorType.FROZEN, "frozen: its stamps do not advance"))
            return False
        stamps_ns = [stamp_ns, *(sample.stamp_ns for sample in islice(reversed(self.samples), INTERVAL_WINDOW_SIZE))]
        gaps_ns = [later - earlier for later, earlier in pairwise(stamps_ns)]
        interval_ns = sorted(gaps_ns)[(len(gaps_ns) - 1) // 2] if gaps_ns else DEFAULT_INTERVAL_NS
        if gaps_ns and not self._rejection_error:
            self.lost_count += max(round(gaps_ns[0] / interval_ns - 0.25) - 1, 0)
        # A simulated clock may reach the node after the data of the same tick.
        self.samples.append(BufferedMessage(stamp_ns, max(now_ns, stamp_ns), interval_ns, content))
        self.received_count += 1
        if fingerprint is None or fingerprint != self._last_change.fingerprint or len(self.samples) == 1:
            self._last_change, self._rejection_error = _DataChange(fingerprint, stamp_ns, odometer_m), None
        self._is_frozen = (
            stamp_ns - self._last_change.stamp_ns > self._frozen_timeout_ns
            and odometer_m - self._last_change.odometer_m > MIN_FROZEN_DISTANCE_M
        )
        return True

    def record_error(self, error: InputError) -> None:
        """Count an invalid message. `error` is reported only if the input then becomes stale or frozen."""
        self.rejected_count += 1
        self._rejection_error = error

    def find_match(self, stamp_ns: int) -> BufferedMessage | None:
        """Return the message for `stamp_ns`, or None while a closer one is expected.

        The match depends only on stamps, so the arrival order of topics does not change a plan.
        """
        match = None
        for sample in reversed(self.samples):
            if sample.stamp_ns + sample.interval_ns <= stamp_ns + min(sample.interval_ns // 2, MAX_LEAD_NS):
                break
            match = sample
        if match is None or match.stamp_ns - stamp_ns <= MAX_LEAD_NS:
            return match
        return min(self.samples, key=lambda sample: abs(sample.stamp_ns - stamp_ns))

    def get_match_or_latest(self, stamp_ns: int) -> BufferedMessage:
        return self.find_match(stamp_ns) or self.samples[-1]

    def release_before(self, stamp_ns: int) -> None:
        """Free the contents that `find_match` cannot return for `stamp_ns` or any later stamp."""
        for index, (sample, next_sample) in enumerate(list(pairwise(self.samples))):
            if max(next_sample.stamp_ns, sample.stamp_ns + sample.interval_ns) <= stamp_ns:
                self.samples[index] = replace(sample, content=None)

    def get_error(self, now_ns: int) -> InputError | None:
        if not self.samples:
            return self._rejection_error or NO_MESSAGE_ERROR
        latest = self.samples[-1]
        age_ns = now_ns - latest.stamp_ns
        if age_ns < -self._timeout_ns:
            return InputError(InputErrorType.CLOCK, "its stamps are ahead of the clock; check use_sim_time")
        if age_ns > self._timeout_ns:
            if latest.arrival_ns - latest.stamp_ns > self._timeout_ns >= now_ns - latest.arrival_ns:
                error = InputError(InputErrorType.CLOCK, "its stamps are behind the clock; check use_sim_time")
            else:
                error = InputError(InputErrorType.STALE, "stale")
        elif self._is_frozen:
            error = InputError(InputErrorType.FROZEN, "frozen: the data does not change while the vehicle moves")
        else:
            return None
        return self._rejection_error or error

    def get_error_message(self, now_ns: int) -> str:
        """Return the text of `get_error` for display. Empty if there is no error."""
        error = self.get_error(now_ns)
        return error.message if error else ""

    def get_health(self, now_ns: int, error: InputError | None, is_critical: bool) -> InputHealth:
        span_ns = self.samples[-1].stamp_ns - self.samples[0].stamp_ns if self.samples else 0
        rate_hz = (len(self.samples) - 1) * NS_PER_S / span_ns if span_ns else None
        age_s = (now_ns - self.samples[-1].stamp_ns) / NS_PER_S if self.samples else None
        return InputHealth(
            self.topic, error, is_critical, rate_hz, age_s, self.received_count, self.lost_count, self.rejected_count
        )
