"""Turn indicators and candidate trajectories."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import street
from grid_town import LANE_WIDTH_M, generate_grid_town
from lanelet_town import write_lanelet_town

from goalflow_ros.autoware.outputs import AutowareOutputs, select_candidates
from goalflow_ros.autoware.turn_signals import TurnSignal, compute_turn_signal
from goalflow_ros.common.state import SPEED, STATE_COUNT, STATE_SIZE, STATE_TIMES_S, X
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config.map import MapSettings
from goalflow_ros.geometry.polyline import Polyline, compute_lane_change
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.inputs.decoders.map import MapLoader
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.maps.map_input import MapInput
from goalflow_ros.messages.message_builder import deserialize_message
from goalflow_ros.planning.types import Plan, TrajectorySource

MAP_IN_ODOMETRY = np.array([500.0, -70.0, 1.1])
SIGNAL_DISTANCE_M = 30.0
OFF, LEFT, RIGHT = TurnSignal


def load_hd_map(path):
    loader = MapLoader(MapSettings(file=str(path)))
    loader.wait_until_loaded()
    return loader.hd_map


def list_signals(hd_map, route, arc_lengths):
    """Return the signal with the vehicle at each of `arc_lengths` on `route` (K, 2), which is in the map frame."""
    frame, signals = replace(street.create_frame(0), route=to_parent_frame(route, MAP_IN_ODOMETRY)), []
    for arc_length in arc_lengths:
        frame.state[:3] = Polyline(frame.route).interpolate_poses(arc_length)
        signals.append(compute_turn_signal(frame, MapInput(hd_map, MAP_IN_ODOMETRY, None), SIGNAL_DISTANCE_M))
    return signals


def create_plan(speeds, is_safe, source=TrajectorySource.NETWORK):
    """Return a plan with one straight rollout for each of `speeds`. The first is selected."""
    rollouts = np.zeros((len(speeds), STATE_COUNT, STATE_SIZE))
    rollouts[..., X], rollouts[..., SPEED] = np.outer(speeds, STATE_TIMES_S), np.array(speeds)[:, None]
    trajectory = Trajectory(street.START_NS, to_parent_frame(rollouts[0], MAP_IN_ODOMETRY))
    return Plan(trajectory, source, debug_info=SimpleNamespace(rollouts=rollouts, safe=np.array(is_safe)))


@pytest.mark.parametrize(("goal", "expected_signal"), [((1.75, 60), LEFT), ((-1.75, -60), RIGHT), ((60, -1.75), OFF)])
def test_signal_lasts_from_signal_distance_to_end_of_turn(tmp_path, goal, expected_signal):
    hd_map = load_hd_map(write_lanelet_town(tmp_path))
    route = hd_map.graph.find_route(np.array([-72.0, -1.75, 0.0]), np.array(goal))
    junction_arc = Polyline(route).project_point(np.array([-12.0, -1.75]))
    assert list_signals(hd_map, route, junction_arc + np.arange(-28, 14)) == [expected_signal] * 42
    assert list_signals(hd_map, route, junction_arc + np.array([-33, 26])) == [OFF, OFF]


@pytest.mark.parametrize(("lane_indices", "expected_signal"), [((1, 0), LEFT), ((0, 1), RIGHT)])
def test_signal_announces_lane_change(tmp_path, lane_indices, expected_signal):
    (tmp_path / "town.xodr").write_text(generate_grid_town())
    source, target = (
        Polyline(np.c_[np.arange(22.0, 98), np.full(76, 120 - (index + 0.5) * LANE_WIDTH_M)]) for index in lane_indices
    )
    route = compute_lane_change(source, target, 30.0, 20.0)
    signals = list_signals(load_hd_map(tmp_path / "town.xodr"), route, [5, 15, 35, 45, 55])
    assert signals == [OFF, *[expected_signal] * 3, OFF]


def test_signal_is_off_without_map():
    assert compute_turn_signal(street.create_frame(0), None, SIGNAL_DISTANCE_M) is OFF


def test_candidates_are_valid_distinct_and_start_with_plan():
    plan = create_plan([5, 5.1, 9, 3, 4, 1], [True, True, False, True, True, False])
    candidates = select_candidates(plan, 8)
    assert [candidate.states[0, SPEED] for candidate in candidates] == [5, 3, 4]
    assert candidates[1].states[0, :3] == pytest.approx(MAP_IN_ODOMETRY)
    assert len(select_candidates(plan, 2)) == 2
    assert len(select_candidates(replace(plan, source=TrajectorySource.STOP), 8)) == 1


@pytest.mark.parametrize("use_previous_layout", [False, True])
def test_candidates_serialize_in_both_layouts(use_previous_layout):
    base_frame = BaseFrameInfo("map", "base_link", np.zeros(2), 0.0)
    spec = AutowareOutputs("/goalflow_planner").build_candidates(create_plan([5, 3], [True, True]), base_frame, 4)
    message = deserialize_message(spec.to_cdr(use_previous_layout), spec.type)
    assert [item.points[-1].longitudinal_velocity_mps for item in message.candidate_trajectories] == [5, 3]
    assert hasattr(message.candidate_trajectories[0], "turn_indicators_command") != use_previous_layout
    assert message.generator_info[0].generator_name.data == "/goalflow_planner"
