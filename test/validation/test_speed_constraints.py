"""The validator enforces the speed constraints, and the planner's tracker retimes rollouts to them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import create_plan, create_world

from goalflow_ros.common.state import ACCELERATION, LATERAL_ACCELERATION, SPEED, STEP_S, X
from goalflow_ros.config import Settings
from goalflow_ros.safety.check import check
from goalflow_ros.safety.scene_file import load_scene, save_scene
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.validation.limits import collect_limits

SETTINGS = Settings()
VEHICLE = SETTINGS.vehicle


def check_plan(plan, world, tracker="planner", **settings):
    return check(plan[None], world, Settings(**settings), tracker=tracker)


def create_van(start_x, clearance):
    pose = np.array([[start_x + 3, -(VEHICLE.width / 2 + clearance + 1), 0.0]])
    return Boxes(np.array([1]), np.array([Kind.VEHICLE]), np.array([[6.0, 2.0, 2.4]]), pose, np.zeros((1, 2)))


@given(st.floats(0.5, 30), st.floats(0, 1), st.floats(0.2, 2.9), st.booleans())
def test_retimed_rollout_passes_and_never_exceeds_limit(limit, speed_fraction, acceleration, is_vehicle_limit):
    speed = 0.98 * speed_fraction * limit
    world = create_world(speed, speed_limit=40.0 if is_vehicle_limit else limit)
    vehicle = {"max_speed": limit} if is_vehicle_limit else {}
    result = check_plan(create_plan(limit, acceleration), world, vehicle=vehicle)
    assert result.veto(0) is None
    assert result.states[0, :, SPEED].max() <= limit + 1e-9
    assert result.states[0, -1, SPEED] > min(0.95 * limit, speed + 8)


@given(st.floats(1, 30), st.floats(0.5, 30), st.floats(-3, 2.9))
def test_overspeed_is_reduced_with_comfortable_braking(limit, excess, acceleration):
    world = create_world(min(limit + excess, 38), speed_limit=limit)
    world.ego[ACCELERATION] = acceleration
    result = check_plan(create_plan(world.ego[SPEED], 1), world)
    assert result.veto(0) is None
    assert result.states[0, :, ACCELERATION].min() >= min(acceleration, -SETTINGS.gate.comfortable_deceleration) - 1e-9
    assert result.states[0, -1, SPEED] < max(limit + 0.2, world.ego[SPEED] - 5)


@pytest.mark.parametrize(("limit", "accepted", "rejected"), [(2, 2.15, 2.3), (5, 5.4, 5.7), (25, 25.9, 26.3)])
def test_validator_tolerance_scales_with_limit(limit, accepted, rejected):
    world = create_world(limit, speed_limit=limit)
    assert check_plan(create_plan(accepted), world, "navsim").veto(0) is None
    assert check_plan(create_plan(rejected), world, "navsim").veto(0).cause == "speed_limit"


def test_validator_allows_no_tolerance_on_max_speed():
    result = check_plan(create_plan(10.2), create_world(9.9), "navsim", vehicle={"max_speed": 10})
    assert result.veto(0).cause == "speed_limit"


def test_retiming_keeps_path():
    result = check_plan(create_plan(5, curvature=0.1), create_world(2.5, curvature=0.1, speed_limit=2.5))
    states = result.states[0]
    assert result.safe[0]
    assert np.hypot(states[:, 0], states[:, 1] - 10) == pytest.approx(10, abs=0.1)
    assert states[:, SPEED] == pytest.approx(2.5, abs=0.01)


def test_fast_turn_is_retimed_to_lateral_acceleration_limit():
    world, plan = create_world(5, curvature=0.1), create_plan(5, 1.5, curvature=0.1)
    assert check_plan(plan, world, "navsim").veto(0).cause == "cornering"
    result = check_plan(plan, world)
    assert result.safe[0]
    assert 4 < result.states[0, :, LATERAL_ACCELERATION].max() < SETTINGS.gate.max_lateral_acceleration


@given(st.floats(5, 100), st.floats(0, 1))
def test_rollout_is_retimed_to_sensor_range(sensor_range, speed_fraction):
    max_speed = np.sqrt(3.5**2 + 14 * (sensor_range - VEHICLE.front)) - 3.5
    speed = speed_fraction * max_speed
    result = check_plan(create_plan(speed, 2.5), create_world(speed, sight=sensor_range))
    assert result.veto(0) is None
    assert result.states[0, -1, SPEED] > min(0.9 * max_speed, speed + 8)


@given(st.floats(0.2, 2.1), st.floats(30, 34))
def test_occluder_is_passed_at_passing_speed_without_route(clearance, start_x):
    world, plan = create_world(11, speed_limit=14, screens=create_van(start_x, clearance)), create_plan(11)
    assert check_plan(plan, world, "navsim").veto(0).cause == "speed_limit"
    result = check_plan(plan, world)
    states = result.states[0]
    is_alongside = np.abs(states[:, X] + VEHICLE.front - start_x - 3) <= 3
    assert result.safe[0]
    assert (states[is_alongside, SPEED] <= 1.1 * (5 + 2 * clearance)).all()
    assert states[:, SPEED].min() > 4.5 + 2 * clearance
    assert np.abs(np.diff(states[:15, ACCELERATION])).max() / STEP_S < 4


@pytest.mark.parametrize(("start_x", "clearance", "limit"), [(20, 3.0, 14), (-9, 0.5, 14), (20, 0.5, 25)])
def test_distant_passed_or_highway_occluder_has_no_effect(start_x, clearance, limit):
    world = create_world(11, speed_limit=limit, screens=create_van(start_x, clearance))
    assert check_plan(create_plan(11), world).states[0, :, SPEED] == pytest.approx(11)


@given(st.floats(0, 12), st.floats(0, 10))
def test_rollout_is_retimed_to_stop_point(speed, margin):
    stop_distance = 0.8 * speed + speed**2 / 6 + margin
    result = check_plan(create_plan(speed, 1), create_world(speed, stop_distance=stop_distance))
    assert result.veto(0) is None
    assert result.states[0, -1, X] <= stop_distance + 0.3


def test_validator_rejects_passing_stop_point_unless_unavoidable():
    assert check_plan(create_plan(6), create_world(6, stop_distance=15), "navsim").veto(0).cause == "stop_point"
    assert check_plan(create_plan(12), create_world(12, stop_distance=2)).veto(0) is None


def test_scene_file_keeps_speed_constraints(tmp_path):
    world, plan = create_world(9, speed_limit=14, screens=create_van(18, 0.5), stop_distance=28.0), create_plan(9)
    save_scene(tmp_path / "scene.npz", world, plan[None], tracker="planner")
    loaded = load_scene(tmp_path / "scene.npz").world
    assert np.array_equal(check_plan(plan, loaded).states, check_plan(plan, world).states)


@pytest.mark.parametrize(
    ("settings", "step_count"), [({}, 5), ({"inputs": {"cycle_period": 0.5}}, 9), ({"follower": {"lag": 0.6}}, 9)]
)
def test_reaction_time_includes_configured_delays(settings, step_count):
    assert collect_limits(create_world(10), Settings(**settings)).reaction_steps == step_count
