"""Violation types, exemptions, and the arrays in which the rules record them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Floats, Integers

NO_VIOLATION_STEP: Final = 99  # greater than every step
NO_OBJECT: Final = -1


class ViolationType(IntEnum):
    """The lowercase member names are the public cause values in diagnostics and JSON output."""

    INVALID = 0
    REVERSING = 1
    ACCELERATION = 2
    BRAKING = 3
    CORNERING = 4
    STEERING = 5
    STEERING_RATE = 6
    TRACKING = 7
    SPEED_LIMIT = 8
    SIGHT = 9
    OBSTACLE = 10
    FOLLOWING = 11
    PEDESTRIAN = 12
    ROOM_TO_STOP = 13
    OFF_ROAD = 14
    RED_LIGHT = 15
    WRONG_WAY = 16
    BLOCKING = 17
    CONTACT = 18  # always exempt; every other type is hard
    STOP_POINT = 19
    UNOBSERVED = 20
    STANDING_PERSON = 21


class Exemption(IntEnum):
    """Why a conflict with a dynamic object does not reject a candidate. See `responsibility`."""

    NONE = 0
    EXISTING_OVERLAP = 1  # the footprints overlap already, and the overlap does not deepen
    FROM_BEHIND = 2  # the object approaches from behind, and the ego has not moved into its path
    ADJACENT_DRIFT = 3  # an adjacent vehicle drifts slowly and has time to correct
    EGO_STATIONARY = 4  # the ego has not moved
    ONCOMING_LANE = 5  # an oncoming vehicle stays in its own lane
    LATE_FROM_BEHIND = 6  # beyond `gate.horizon`, with an object that is now behind and has the ego's direction
    AVOIDABLE_BY_BRAKING = 7  # beyond `gate.horizon`, and the braking maneuver avoids the object


# These texts are public: they appear in `goalflow score --json` and in a plan's reason.
EXPLANATIONS: Final = {
    ViolationType.INVALID: "the plan is not finite or is out of range",
    ViolationType.REVERSING: "rolls {value:.2f} m backwards, more than {limit:.2f}",
    ViolationType.ACCELERATION: "accelerates at {value:.2f} m/s^2, more than {limit:.2f}",
    ViolationType.BRAKING: "brakes at {value:.2f} m/s^2, more than {limit:.2f}",
    ViolationType.CORNERING: "corners at {value:.2f} m/s^2, more than {limit:.2f}",
    ViolationType.STEERING: "steers {value:.2f} rad, more than {limit:.2f}",
    ViolationType.STEERING_RATE: "steers at {value:.2f} rad/s, more than {limit:.2f}",
    ViolationType.TRACKING: "is {value:.2f} m beside its plan, more than {limit:.2f}",
    ViolationType.SPEED_LIMIT: "drives at {value:.2f} m/s, more than {limit:.2f}",
    ViolationType.STOP_POINT: "travels {value:.1f} m, past the stop point at {limit:.1f} m",
    ViolationType.SIGHT: "needs {value:.1f} m to stop and sees {limit:.1f}",
    ViolationType.UNOBSERVED: "needs {value:.1f} m to stop, and the ground is observed to be drivable for {limit:.1f}",
    ViolationType.STANDING_PERSON: "passes {object}, which may be a person, at {value:.2f} m and above walking speed",
    ViolationType.OBSTACLE: "the gap to {object} shrinks to {value:.2f} m, less than {limit:.2f}",
    ViolationType.FOLLOWING: "could not stop if {object} braked hard",
    ViolationType.PEDESTRIAN: "could not stop if {object} halted on the path",
    ViolationType.ROOM_TO_STOP: "needs {limit:.1f} m to stop short of {object} and has {value:.1f}",
    ViolationType.OFF_ROAD: "is more than {limit:.2f} m over the edge of the road",
    ViolationType.RED_LIGHT: "does not stay short of a red light, and could stop in {limit:.1f} m",
    ViolationType.WRONG_WAY: "drives against the direction of the route",
    ViolationType.BLOCKING: "would wait where {object} is about to cross",
    ViolationType.CONTACT: "touches {object}, which an exemption permits",
}


@dataclass(frozen=True)
class Violation:
    cause: str  # a ViolationType name in lowercase
    time: float  # s from now
    position: tuple[float, float]  # of the rear axle at `time`, in the world's frame
    object_id: int | None
    explanation: str
    exemption: str | None = None  # an Exemption name in lowercase; None for a hard violation

    def __str__(self) -> str:
        x, y = self.position
        return f"{self.cause} at {self.time:.1f} s, ({x:.1f}, {y:.1f}): {self.explanation}"


class ExemptContacts(NamedTuple):
    """The earliest exempt contact of each of N candidates. Every array has the shape (N,)."""

    step: Integers  # NO_VIOLATION_STEP if there is none
    object_index: Integers
    exemption: Integers  # Exemption values


class Violations(NamedTuple):
    """The earliest hard violation of each of N candidates. Every array has the shape (N,)."""

    step: Integers  # NO_VIOLATION_STEP if there is none; STATE_COUNT means after the last state
    cause: Integers  # ViolationType values
    object_index: Integers  # index into the obstacles, or NO_OBJECT
    value: Floats  # the measured quantity
    limit: Floats  # the bound that it violates
    contacts: ExemptContacts


def create_violations(candidate_count: int) -> Violations:
    def create_column(value: int) -> Integers:
        return np.full(candidate_count, value, np.int64)

    contacts = ExemptContacts(
        create_column(NO_VIOLATION_STEP), create_column(NO_OBJECT), create_column(Exemption.NONE.value)
    )
    values, limits = np.zeros(candidate_count), np.zeros(candidate_count)
    return Violations(
        create_column(NO_VIOLATION_STEP), create_column(-1), create_column(NO_OBJECT), values, limits, contacts
    )


@jit_compile
def record_violation(
    violations: Violations, n: int, step: int, cause: ViolationType, object_index: int, value: float, limit: float
) -> None:
    """Record a hard violation of candidate `n`, unless it has one at or before `step`."""
    if step < violations.step[n]:
        violations.step[n], violations.cause[n], violations.object_index[n] = step, cause.value, object_index
        violations.value[n], violations.limit[n] = value, limit


@jit_compile
def record_exempt_contact(contacts: ExemptContacts, n: int, step: int, object_index: int, exemption: Exemption) -> None:
    """Record an exempt contact of candidate `n`, unless it has one at or before `step`."""
    if step < contacts.step[n]:
        contacts.step[n], contacts.object_index[n], contacts.exemption[n] = step, object_index, exemption.value
