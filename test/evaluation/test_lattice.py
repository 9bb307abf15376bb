from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scenes import VEHICLE, create_arc, create_lead_vehicle, create_obstacle, create_road, create_world
from simulated_scenes import STEP_INDICES, create_track, write_scenario

from goalflow_ros.baselines.lattice.generator import LatticeGenerator
from goalflow_ros.baselines.lattice.lanes import find_route_lane_offsets
from goalflow_ros.baselines.lattice.maneuvers import ManeuverSampler
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STATE_TIMES_S
from goalflow_ros.config import Settings
from goalflow_ros.evaluation.runner import EvaluationConfig, evaluate_scenario
from goalflow_ros.evaluation.scenario_selection import ScenarioSpec
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.planning.constraints.destination import compute_navigation_target
from goalflow_ros.planning.passing.frenet import FrenetFrame
from goalflow_ros.safety.check import check
from goalflow_ros.scene import Kind, Layer
from goalflow_ros.simulation.datasets.scenario_loader import load_scenario
from goalflow_ros.simulation.log_replay import LogReplayEnvironment
from goalflow_ros.simulation.sensors.rig import create_standard_rig

SETTINGS = Settings()
CENTERLINE = create_arc(np.arange(-10.0, 150.0))
STRAIGHT_FRAME = FrenetFrame(Polyline(CENTERLINE))
TWO_LANES = create_road(shapely.box(-60, -2, 200, 5.5))


def create_road_world(speed, *obstacles, **fields):
    return create_world(
        speed, *obstacles, **{"road": TWO_LANES, "centerline": CENTERLINE, "speed_limit": 12.0} | fields
    )


def create_frame(world, time_s=0.0, destination=(500.0, 0.0)):
    return Frame(round(time_s * 1e9), world.ego, {}, np.zeros((0, 3)), np.zeros(3), np.array(destination))


def create_lane_map(*extents):
    """Return a map with one lane of the route for each (center y, end x) of `extents`."""
    lanes = [shapely.box(-60, y - 1.75, end_x, y + 1.75) for y, end_x in extents]
    road = create_road(shapely.box(-60, -5.5, 200, 9), *lanes)
    layers = np.array([Layer.DRIVABLE_AREA] + [Layer.LANE] * len(lanes))
    return replace(road, layer=layers, on_route=layers == Layer.LANE)


def generate_best_rollout(world, destination=(500.0, 0.0)):
    """Return the validated states (41, 11) of the best candidate."""
    frame = create_frame(world, destination=destination)
    target = compute_navigation_target(frame, SETTINGS)
    candidates = LatticeGenerator(SETTINGS).generate_candidates(frame, world, target).candidates
    result = check(candidates, world, SETTINGS, tracker="planner")
    assert result.safe.all()
    return result.states[0]


@given(curvature=st.floats(-0.02, 0.02), arc=st.floats(-5, 60), offset=st.floats(-5, 5))
def test_frenet_projection_inverts_pose_computation(curvature, arc, offset):
    frame = FrenetFrame(Polyline(create_arc(np.arange(-10.0, 150.0), curvature)))
    coordinates = frame.project_poses(frame.compute_poses(np.array([arc]), offset))[0]
    assert coordinates == pytest.approx([arc, offset, 0.0], abs=0.07)


def test_maneuver_has_two_speed_phases_and_reaches_its_offset():
    sampler = ManeuverSampler(STRAIGHT_FRAME, create_road_world(8.0), SETTINGS)
    straight, shifted, accelerating = sampler.compute_candidates(
        np.array([[0.0, 20.0, -2.0, 1.0, 2.0], [3.0, 20.0, 0.0, 0.0, 2.0], [0.0, 20.0, 2.0, 2.0, 2.0]])
    )
    assert straight[[3, 7], 0] == pytest.approx([12.0, 22.0])
    assert shifted[-1, 1:] == pytest.approx([3.0, 0.0])
    assert np.diff(accelerating[:, 0]).max() == pytest.approx(12.0 * 0.5)


@pytest.mark.parametrize("centerline", [CENTERLINE, None])
def test_generator_accelerates_along_free_path(centerline):
    states = generate_best_rollout(create_road_world(5.0, centerline=centerline))
    assert states[-1, 0] > 27
    assert np.abs(states[:, 1]).max() < 0.1


def test_generator_stops_at_destination():
    assert 7.0 < generate_best_rollout(create_road_world(4.0), destination=(10.0, 0.0))[-1, 0] < 10.3


def test_generator_shifts_within_lane_around_protruding_vehicle():
    states = generate_best_rollout(create_road_world(8.0, create_obstacle(Kind.VEHICLE, 28.0, -1.9)))
    assert states[-1, 0] > 30
    assert 0.3 < states[:, 1].max() < 1.0


def test_generator_uses_another_lane_only_if_it_belongs_to_route():
    leader = create_lead_vehicle(25.0, speed=2.0)
    lane_map = create_lane_map((0.0, 200), (3.5, 200))
    assert generate_best_rollout(create_road_world(11.0, leader, road=lane_map))[-1, 1] == pytest.approx(3.5, abs=0.5)
    assert abs(generate_best_rollout(create_road_world(11.0, leader))[-1, 1]) < 1.0


def test_route_lanes_exclude_lane_that_ends():
    road = create_lane_map((-3.5, 40), (0.0, 200), (3.5, 200), (7.0, 200))
    assert find_route_lane_offsets(road, STRAIGHT_FRAME) == pytest.approx([3.5, 7.0], abs=0.11)


def test_generator_yields_to_true_future_that_prediction_misses():
    world = create_road_world(10.0, create_obstacle(Kind.VEHICLE, 32.0, -8.0, heading=np.pi / 2))
    poses, velocities = world.obstacles.pose.copy(), world.obstacles.velocity.copy()
    poses[0, :, 1] += np.minimum(STATE_TIMES_S**2, 8.0)
    velocities[0, :, 1] = np.gradient(poses[0, :, 1], STATE_TIMES_S)
    informed_world = replace(world, obstacles=replace(world.obstacles, pose=poses, velocity=velocities))
    assert generate_best_rollout(informed_world)[-1, 0] < 31 - VEHICLE.front < 40 < generate_best_rollout(world)[-1, 0]


def test_lattice_passes_stalled_vehicle_from_sensors_route_and_drivable_area():
    config = EvaluationConfig(SETTINGS, "lattice", renders_failures=False)
    result = evaluate_scenario(ScenarioSpec(0, scenario_type="stalled-vehicle"), config)
    assert (result["success"], result["contacts"], result["needless_brakes"]) == (True, 0, 0)


@pytest.mark.parametrize(("objects", "model"), [("future", "constant_velocity"), ("true", "lanes")])
def test_lattice_with_ground_truth_follows_recorded_leader(tmp_path, objects, model):
    path = write_scenario(tmp_path, tracks=[create_track(20.0 + STEP_INDICES, 0.0)])
    config = EvaluationConfig(Settings(prediction={"model": model}), "lattice", objects=objects, open_loop=False)
    result = evaluate_scenario(ScenarioSpec(file=path), config)
    assert (result["success"], result["contacts"]) == (True, 0)
    assert result["score"] > 0.95


def test_true_futures_continue_after_end_of_recording(tmp_path):
    recording = load_scenario(write_scenario(tmp_path, tracks=[create_track(20.0 + STEP_INDICES, 0.0)]))
    environment = LogReplayEnvironment(recording, SETTINGS, create_standard_rig())
    environment.step_count = 60
    futures = environment.get_true_futures()
    assert futures.valid.all()
    assert np.diff(futures.pose[0, :, 0]) == pytest.approx(np.ones(40))


def test_true_objects_require_lattice():
    with pytest.raises(GoalflowError, match="requires --planner lattice"):
        EvaluationConfig(SETTINGS, "goalflow", objects="true")
