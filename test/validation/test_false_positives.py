"""Normal driving must not be rejected."""

from collections import Counter

import numpy as np
import pytest
from scenes import (
    STATIONARY_PLAN,
    create_arc,
    create_curbs,
    create_lead_vehicle,
    create_obstacle,
    create_plan,
    create_world,
)

from goalflow_ros.common.state import (
    STATE_COUNT,
    X,
)
from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import (
    rotate_vectors,
)
from goalflow_ros.safety.check import check
from goalflow_ros.scene import Kind, Obstacles, World
from goalflow_ros.simulation.datasets.scenario_loader import list_scenario_files, load_scenario


@pytest.mark.parametrize(("speed", "curvature"), [(3, 0), (14, 0), (25, 0), (14, 0.005), (10, -0.01)])
def test_validator_accepts_lane_keeping_between_curbs(get_cause, speed, curvature):
    world = create_world(speed, *create_curbs(curvature, length=160), curvature=curvature)
    assert get_cause(world, create_plan(speed, curvature=curvature)) is None


def test_validator_accepts_curve_that_starts_beyond_plan(get_cause):
    curved_curbs = [
        curb._replace(pose=np.add(curb.pose, (58, 0, 0))) for curb in create_curbs(0.01) if curb.pose[X] > 0
    ]
    assert get_cause(create_world(14, *create_curbs(length=58), *curved_curbs), create_plan(14)) is None


@pytest.mark.parametrize("curvature", [0, 0.02, -0.02])
@pytest.mark.parametrize("lateral_noise", [-0.7, 0, 0.7])
def test_validator_accepts_oncoming_traffic_with_noisy_velocity(get_cause, curvature, lateral_noise):
    route = create_arc(np.arange(-9, 90), curvature)
    for x, y, heading in create_arc(np.arange(0, 70, 2.5), curvature, lateral_offset=3.3):
        velocity = rotate_vectors(np.array([-10, lateral_noise]), heading)
        vehicle = create_obstacle(Kind.VEHICLE, x, y, *velocity, heading=heading)
        world = create_world(10, vehicle, curvature=curvature, centerline=route)
        assert get_cause(world, create_plan(10, curvature=curvature)) is None


@pytest.mark.parametrize("speed", [2, 8, 14, 25])
def test_validator_accepts_one_second_headway(get_cause, speed):
    assert get_cause(create_world(speed, create_lead_vehicle(1 + speed, speed - 0.5)), create_plan(speed)) is None


@pytest.mark.parametrize(("speed", "radius"), [(3, 6), (4, -7), (5, 9)])
def test_validator_accepts_tight_turn_around_curb(get_cause, speed, radius):
    curbs = create_curbs(1 / radius, gap=0.5, sides=[np.sign(radius)], length=25)
    assert (
        get_cause(create_world(speed, *curbs, curvature=1 / radius), create_plan(speed, curvature=1 / radius)) is None
    )


@pytest.mark.parametrize(
    ("obstacles", "plan"),
    [
        (create_curbs(), create_plan(0, 2)),
        ([create_lead_vehicle(2, 2)], create_plan(0, 0.7)),
        ([create_obstacle(Kind.PEDESTRIAN, 4.4, -2, vy=1.2), create_lead_vehicle(0.5)], STATIONARY_PLAN),
    ],
    ids=["start_between_curbs", "start_behind_lead_vehicle", "standstill_with_crossing_pedestrian"],
)
def test_validator_accepts_start_and_standstill_in_queue(get_cause, obstacles, plan):
    assert get_cause(create_world(0, create_obstacle(Kind.VEHICLE, -4, 0), *obstacles), plan) is None


def test_validator_accepts_stop_behind_vehicle(get_cause):
    assert get_cause(create_world(8, create_lead_vehicle(15), *create_curbs()), create_plan(8, -2.8)) is None


@pytest.mark.parametrize("object_type", [Kind.VEHICLE, Kind.BICYCLE])
@pytest.mark.parametrize("acceleration", [-3, 0, 1])
def test_validator_accepts_tailgating_object(get_cause, object_type, acceleration):
    world = create_world(10, create_obstacle(object_type, -4.5, 0.3, vx=13))
    assert get_cause(world, create_plan(10, acceleration)) is None


def test_validator_accepts_pedestrians_on_sidewalk(get_cause):
    pedestrians = [create_obstacle(Kind.PEDESTRIAN, x, -3, vx, 0.3) for x in range(0, 60, 5) for vx in (-1.4, 1.4)]
    assert get_cause(create_world(14, *pedestrians), create_plan(14)) is None


def test_validator_accepts_drifting_adjacent_vehicle(get_cause):
    assert get_cause(create_world(12, create_obstacle(Kind.VEHICLE, -1, 3, vx=12, vy=-0.7)), create_plan(12)) is None


@pytest.fixture(scope="session")
def recorded_scenarios(real_data):
    return [load_scenario(path) for path in list_scenario_files(real_data / "scenarios")]


def test_validator_accepts_recorded_human_driving(recorded_scenarios, tracker):
    """Validates every frame with 4 s of recorded future. Run with `-s` to print the rates."""
    frame_count, cause_counts = 0, Counter()
    for scenario in recorded_scenarios:
        settings, ego_states = Settings(vehicle=scenario.vehicle), scenario.ego_states
        for step in range(len(ego_states) - STATE_COUNT + 1):
            predictions = Obstacles.forecast(scenario.get_boxes(step))
            world = World(ego_states[step], predictions, scenario.road, centerline=ego_states[:, :3])
            cause_counts.update(check(scenario.get_human_plan(step)[None], world, settings, tracker=tracker).vetoes())
            frame_count += 1
    pass_rate = 1 - cause_counts.total() / frame_count
    print(f"\n{tracker}: {pass_rate:.1%} of {frame_count} frames in {len(recorded_scenarios)} scenes pass")
    print(f"rejections: {dict(cause_counts.most_common())}")
    assert pass_rate >= 0.95
