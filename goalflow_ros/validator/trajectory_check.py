"""Applies the validation rules to a resampled trajectory, and to the motion with which the vehicle follows it."""

from dataclasses import dataclass, replace

import numpy as np

from goalflow_ros.common.state import HEADING, LATERAL_ACCELERATION, SPEED, STATE_COUNT, STEP_S, YAW_RATE, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import compute_control_command
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.messages.outputs import STEP_NS
from goalflow_ros.safety.check import check_states
from goalflow_ros.scene import World
from goalflow_ros.simulation.vehicle import simulate_vehicle
from goalflow_ros.validation.violations import Violation
from goalflow_ros.validator.passing_deferral import (
    PASSING_CAUSE,
    DeferredPass,
    find_slow_point,
    is_avoidable_by_braking,
)
from goalflow_ros.validator.resampling import ResampledTrajectory


@dataclass(frozen=True)
class TrajectoryVerdict:
    states: Floats  # (41, 11) in the axle frame: the nominal states if they have a violation, else the rollout
    violation: Violation | None
    scores: dict[str, float | None]  # the PDM sub-scores of `states`
    deferred_pass: DeferredPass | None = None


def check_trajectory(
    trajectory: ResampledTrajectory, ego_state: Floats, world: World, settings: Settings, can_defer: bool
) -> TrajectoryVerdict:
    """Validate the nominal states, then the follower's rollout. `world` is in the axle frame at `ego_state` (11,).

    The rollout alone would not suffice: actuator limits and lag hide some violations of the trajectory itself.
    With `can_defer`, a close pass is no violation while braking can still reduce it to walking speed.
    """
    nominal = to_local_frame(trajectory.nominal, ego_state)
    # The rules tolerate what the first state already exceeds, so that state has the measured speed and steering.
    nominal[0, SPEED:] = world.ego[SPEED:]
    verdict = _check_states(nominal, nominal[:, :SPEED], replace(world, ego=nominal[0].copy()), settings, can_defer)
    if verdict.violation:
        return verdict
    rollout = simulate_follower(to_local_frame(trajectory.setpoints, ego_state), world.ego, settings)
    # The tracking error is a lateral distance, so it is measured at equal arc lengths.
    poses = np.c_[nominal[:, :2], np.unwrap(nominal[:, HEADING])]
    arc_lengths, knots = compute_arc_lengths(rollout), compute_arc_lengths(poses)
    reference = np.column_stack([np.interp(arc_lengths, knots, column) for column in poses.T])
    rollout_verdict = _check_states(rollout, reference, world, settings, can_defer)
    if rollout_verdict.deferred_pass is None:
        return replace(rollout_verdict, deferred_pass=verdict.deferred_pass)
    return rollout_verdict


def simulate_follower(setpoints: Floats, ego_state: Floats, settings: Settings) -> Floats:
    """Return the states (41, 11) in which the follower tracks `setpoints` (41, 11) from `ego_state`, in their frame."""
    follower = settings.follower.model_copy(update={"timeout": np.inf})
    settings, trajectory = settings.model_copy(update={"follower": follower}), Trajectory(0, setpoints)
    states = np.tile(ego_state, (STATE_COUNT, 1))
    states[0, SPEED] = max(ego_state[SPEED], 0.0)  # the vehicle model does not reverse
    for step in range(STATE_COUNT - 1):
        command = compute_control_command(trajectory, states[step], step * STEP_NS, settings)
        states[step + 1] = simulate_vehicle(states[step], command, STEP_S, settings.vehicle)
    states[1:, LATERAL_ACCELERATION] = states[1:, SPEED] * states[1:, YAW_RATE]
    return states


def _check_states(
    states: Floats, reference: Floats, world: World, settings: Settings, can_defer: bool
) -> TrajectoryVerdict:
    result = check_states(states[None], np.ascontiguousarray(reference[None]), world, settings)
    violation = result.veto(0)
    if (
        can_defer
        and violation
        and violation.cause == PASSING_CAUSE
        and is_avoidable_by_braking(states, violation, settings)
    ):
        # It is the earliest violation, so the same maneuver also avoids every other close pass.
        world = replace(world, person_sized_ids=world.person_sized_ids[:0])
        verdict = _check_states(states, reference, world, settings, can_defer=False)
        return replace(verdict, deferred_pass=DeferredPass(find_slow_point(states, violation)[:2], violation.object_id))
    return TrajectoryVerdict(states, violation, result.scores.of(0))
