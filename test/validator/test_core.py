"""Which trajectories the validator's core accepts, and the stops that replace the others."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upstream_messages import TYPE_BY_FORM, build_message, create_motion

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, STEERING, YAW_RATE, X
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.transforms import advance_poses
from goalflow_ros.inputs.decoders.trajectory import TRAJECTORY_DECODERS
from goalflow_ros.planning.types import TrajectorySource
from goalflow_ros.validator.core import TrajectoryValidator
from goalflow_ros.validator.resampling import resample_trajectory

FORMS = list(TYPE_BY_FORM)
FORMS_WITH_SPEEDS = [form for form in FORMS if form != "untimed path"]
STAMP_NS = 10**9  # of `create_frame(time_s=0)`
WALL = (25.0, -0.75, 0.75)  # wider than a person and narrower than an occluder, which have rules of their own


def decode_message(form, spec):
    return TRAJECTORY_DECODERS[TYPE_BY_FORM[form]](spec.to_message(), STAMP_NS)


def create_trajectory(form, times, poses, speeds):
    return decode_message(form, build_message(form, STAMP_NS, times, poses, speeds))


@pytest.fixture(scope="module")
def validate(create_frame):
    """Return a function that validates a trajectory, and reuses the world of equal options."""
    validators = {}

    def compute_plan(trajectory, speed=8.0, curvature=0.0, walls=(), assignments=()):
        key = speed, curvature, walls, assignments
        if key not in validators:
            validators[key] = TrajectoryValidator(settings := load_settings(None, list(assignments), {}))
            frame = create_frame(speed=speed, walls=walls)
            frame.state[[YAW_RATE, STEERING]] = speed * curvature, np.arctan(settings.vehicle.wheelbase * curvature)
            validators[key].compute_plan(frame)
        validators[key].set_trajectory(trajectory)
        return validators[key].revalidate_trajectory()

    return compute_plan


def assert_accepted(plan):
    assert (plan.source, plan.reason) == (TrajectorySource.UPSTREAM, "")


def assert_rejected(plan, *causes):
    assert plan.source is TrajectorySource.STOP
    assert plan.reason.startswith(causes), plan.reason
    assert plan.trajectory.states[-1, SPEED] < max(plan.trajectory.states[0, SPEED] - 7, 1e-9)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("duration_s", "interval_s"), [(4, 0.1), (0.6, 0.2), (8, 1.0), (5, 0.005)])
def test_curve_of_any_length_and_spacing_is_accepted(validate, form, duration_s, interval_s):
    trajectory = create_trajectory(form, *create_motion(8.0, 0.0, 0.02, duration_s, interval_s))
    assert_accepted(validate(trajectory, curvature=0.02))


@pytest.mark.parametrize("form", FORMS)
def test_trajectory_into_wall_is_replaced_by_stop_before_wall(validate, form):
    plan = validate(create_trajectory(form, *create_motion(8.0)), walls=(WALL,))
    assert_rejected(plan, "obstacle")
    assert plan.rejection_counts == {"obstacle": 1}
    assert plan.trajectory.states[-1, X] + Settings().vehicle.front < WALL[0]


@pytest.mark.parametrize("form", FORMS)
def test_trajectory_that_stops_before_wall_is_accepted(validate, form):
    assert_accepted(validate(create_trajectory(form, *create_motion(8.0, -2.5)), walls=(WALL,)))


@pytest.mark.parametrize("form", FORMS_WITH_SPEEDS)
def test_short_trajectory_needs_room_to_stop_after_its_end(validate, form):
    plan = validate(create_trajectory(form, *create_motion(8.0, duration_s=2.0)), walls=(WALL,))
    assert_rejected(plan, "obstacle")


@pytest.mark.parametrize("form", FORMS_WITH_SPEEDS)
@pytest.mark.parametrize(
    ("acceleration", "curvature", "assignments", "expected_cause"),
    [
        (4.0, 0.0, ("speed_limit=40",), "acceleration"),
        (-9.0, 0.0, (), "braking"),
        (0.0, 0.1, (), "cornering"),
        (1.0, 0.0, ("speed_limit=9",), "speed_limit"),
    ],
)
def test_violation_that_retiming_or_saturation_would_remove_is_rejected(
    validate, form, acceleration, curvature, assignments, expected_cause
):
    trajectory = create_trajectory(form, *create_motion(8.0, acceleration, curvature))
    assert_rejected(validate(trajectory, assignments=assignments), expected_cause)


def test_declared_speeds_that_contradict_safe_poses_are_rejected(validate):
    times, poses, speeds = create_motion(8.0, -2.5)
    speeds[:-1] = 8.0
    assert_rejected(validate(create_trajectory("trajectory", times, poses, speeds), walls=(WALL,)), "obstacle")


def test_safe_declared_speeds_do_not_hide_poses_into_wall(validate):
    times, poses, _ = create_motion(8.0)
    trajectory = create_trajectory("trajectory", times, poses, create_motion(8.0, -2.5)[2])
    assert_rejected(validate(trajectory, walls=(WALL,)), "obstacle")


@pytest.mark.parametrize("form", FORMS_WITH_SPEEDS)
def test_slow_trajectory_is_rejected_if_vehicle_is_too_fast_to_follow_it(validate, form):
    trajectory = create_trajectory(form, *create_motion(3.0))
    assert_accepted(validate(trajectory, speed=3.0, walls=((20.0, *WALL[1:]),)))
    assert_rejected(validate(trajectory, speed=13.0, walls=((20.0, *WALL[1:]),)), "obstacle")


def test_untimed_path_is_validated_at_path_speed_from_rest(validate):
    trajectory = create_trajectory("untimed path", *create_motion(8.0))
    assert_accepted(validate(trajectory, speed=0.0, walls=(WALL,)))
    assert_rejected(validate(trajectory, 0.0, walls=(WALL,), assignments=("validator.path_speed=8",)), "obstacle")


def test_grid_path_without_orientations_is_accepted_with_base_offset(validate):
    times, poses, speeds = create_motion(2.0, curvature=0.05, duration_s=10, interval_s=0.025)
    poses = (advance_poses(poses, 1.4) / 0.05).round() * [0.05, 0.05, 0.0]
    trajectory = create_trajectory("untimed path", times, poses, speeds)
    assert_accepted(validate(trajectory, 2.0, 0.05, assignments=("inputs.base.x=1.4",)))


@pytest.mark.parametrize("form", FORMS)
def test_single_point_holds_vehicle_at_rest(validate, form):
    plan = validate(create_trajectory(form, *create_motion(0.0, duration_s=0.0)), speed=0.0)
    assert_accepted(plan)
    assert not plan.trajectory.states[:, SPEED].any()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("origin", "expected_cause"), [((0, 3, 0), "tracking"), ((30, 0, 0), "tracking"), ((0, 0, np.pi), "reversing")]
)
def test_trajectory_that_does_not_start_at_vehicle_is_rejected(validate, form, origin, expected_cause):
    trajectory = create_trajectory(form, *create_motion(8.0, origin=np.array(origin, float)))
    assert_rejected(validate(trajectory), expected_cause)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("interval_s", [0.1, 1.0])
def test_cusp_is_rejected(validate, form, interval_s):
    times, poses, speeds = create_motion(2.0, interval_s=interval_s)
    poses[:, X] = 6 - np.abs(poses[:, X] - 6)
    assert_rejected(validate(create_trajectory(form, times, poses, speeds), speed=2.0), "reversing")


@pytest.mark.parametrize(("shift_s", "expected_text"), [(100.0, "in the future"), (-4.1, "in the past")])
def test_trajectory_outside_its_time_range_is_rejected(validate, shift_s, expected_text):
    trajectory = create_trajectory("trajectory", *create_motion(8.0))
    plan = validate(replace(trajectory, times_s=trajectory.times_s + shift_s))
    assert_rejected(plan, "invalid")
    assert expected_text in plan.reason


def test_stop_brakes_at_least_as_hard_as_rejected_trajectory(validate):
    gentle_stop = validate(create_trajectory("trajectory", *create_motion(8.0, 0.0, 0.1)))
    assert gentle_stop.trajectory.states[:, ACCELERATION].min() == pytest.approx(-2.0)
    firm_stop = validate(create_trajectory("trajectory", *create_motion(8.0, -5.0, 0.15)))
    assert_rejected(firm_stop, "cornering")
    assert firm_stop.trajectory.states[:, ACCELERATION].min() <= -4.9


def test_hold_stop_withholds_valid_trajectory_after_rejection(validate):
    invalid, valid = (create_trajectory("trajectory", *create_motion(8.0, acceleration)) for acceleration in (9, 0))
    assert_rejected(validate(invalid), "acceleration")
    assert_accepted(validate(valid))
    assert_rejected(validate(invalid, assignments=("validator.hold_stop=true",)), "acceleration")
    assert_rejected(validate(valid, assignments=("validator.hold_stop=true",)), "holding the stop")


@given(
    form=st.sampled_from(FORMS_WITH_SPEEDS),
    speed=st.floats(1.0, 20.0),
    acceleration=st.floats(-4.0, 2.5),
    lateral_acceleration=st.floats(-1.0, 1.0),
    interval_s=st.sampled_from([0.02, 0.1, 0.25]),
    heading=st.floats(-np.pi, np.pi),
)
def test_resampling_preserves_positions_and_timing(
    form, speed, acceleration, lateral_acceleration, interval_s, heading
):
    origin, curvature = np.array([5e4, -3e4, heading]), lateral_acceleration / max(speed, 5) ** 2
    trajectory = create_trajectory(form, *create_motion(speed, acceleration, curvature, 5.0, interval_s, origin))
    ego_state = np.zeros(STATE_SIZE)
    ego_state[:3], ego_state[SPEED] = origin, speed
    nominal = resample_trajectory(trajectory, ego_state, STAMP_NS, Settings()).nominal
    _, expected_poses, expected_speeds = create_motion(speed, acceleration, curvature, origin=origin)
    assert np.abs(nominal[:, :2] - expected_poses[:, :2]).max() < 0.1
    assert np.abs(nominal[:, SPEED] - expected_speeds).max() < 0.5
