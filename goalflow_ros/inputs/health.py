"""The health report of an input topic."""

from collections.abc import Iterable
from dataclasses import dataclass

from goalflow_ros.inputs.errors import InputError


@dataclass(frozen=True)
class InputHealth:
    topic: str
    error: InputError | None = None
    is_critical: bool = True  # whether an error on this topic stops the vehicle
    rate_hz: float | None = None
    age_s: float | None = None  # of the latest message
    received_count: int = 0
    lost_count: int = 0  # estimated from gaps between stamps
    rejected_count: int = 0


def format_critical_errors(health: Iterable[InputHealth]) -> str:
    """Return the critical errors on one line, with topics grouped by message. Empty if there are none."""
    topics_by_message: dict[str, list[str]] = {}
    for entry in health:
        if entry.error and entry.is_critical:
            topics_by_message.setdefault(entry.error.message, []).append(entry.topic)
    return "; ".join(f"{', '.join(topics)}: {message}" for message, topics in topics_by_message.items())
