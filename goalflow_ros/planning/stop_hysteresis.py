"""Hysteresis between stopping and driving, so that an intermittent rejection does not toggle the two."""

from typing import Final

HOLD_DURATION_NS: Final = 300_000_000
HOLD_REASON: Final = f"holding the stop until a valid plan persists for {HOLD_DURATION_NS / 1e9:g} s"


class StopHysteresis:
    """Holds a stop until every cycle for HOLD_DURATION_NS has had a valid trajectory."""

    def __init__(self) -> None:
        self._release_time_ns = 0

    def update(self, failure: str, stamp_ns: int) -> str:
        """Return the reason to stop, or "". `failure` is why the cycle at `stamp_ns` has no valid trajectory, or ""."""
        if failure:
            self._release_time_ns = stamp_ns + HOLD_DURATION_NS
            return failure
        return HOLD_REASON if stamp_ns < self._release_time_ns else ""
