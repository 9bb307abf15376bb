"""The target speed beside occluders."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.config import Settings
from goalflow_ros.planning.constraints.target_speed import MAX_FALL_RATE_MPS2, MAX_RISE_RATE_MPS2, TargetSpeedFilter
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.world.builder import WorldBuilder

SETTINGS = Settings()
VEHICLE_SIZE_M = (4.6, 1.8, 1.5)


@pytest.fixture(scope="module")
def world_factory(create_frame):
    def create_world(x, clearance, size=VEHICLE_SIZE_M, object_speed=0.0, ego_speed=0.0, speed_limit=14.0):
        """Return a world with one object at `x`, `clearance` to the right of the ego vehicle's path."""
        pose = np.array([[x, -(SETTINGS.vehicle.width + size[1]) / 2 - clearance, 0.0]])
        objects = Boxes(np.array([1]), np.array([Kind.VEHICLE]), np.array([size]), pose, np.array([[object_speed, 0]]))
        frame = create_frame(speed=ego_speed, route=[[-10.0, 0.0], [200.0, 0.0]])
        return WorldBuilder(SETTINGS).update(replace(frame, objects=objects, speed_limit=speed_limit))

    return create_world


def compute_target_speeds(worlds, settings=SETTINGS):
    speed_filter = TargetSpeedFilter()
    return np.array([speed_filter.update(world, step * 10**8, settings) for step, world in enumerate(worlds)])


@pytest.mark.parametrize(("clearance", "expected_speed"), [(0.0, 5.0), (1.0, 7.0), (2.0, 9.0), (3.0, 14.0)])
def test_target_speed_increases_with_occluder_clearance(world_factory, clearance, expected_speed):
    assert compute_target_speeds([world_factory(10, clearance)] * 50)[-1] == pytest.approx(expected_speed, abs=0.1)


@pytest.mark.parametrize(
    "changes",
    [{"size": (4.6, 1.8, 0.9)}, {"size": (0.4, 0.4, 4.0)}, {"object_speed": 8.0}, {"speed_limit": 25.0}, {"x": -6}],
    ids=["low", "thin", "moving", "highway", "passed"],
)
def test_target_speed_ignores_non_occluders(world_factory, changes):
    world = world_factory(**{"x": 10, "clearance": 0.5} | changes)
    assert (compute_target_speeds([world] * 50) == world.speed_limit).all()


def test_target_speed_decreases_toward_occluder(world_factory):
    far, middle, near = (compute_target_speeds([world_factory(x, 0.5)] * 50)[-1] for x in (45, 30, 12))
    assert 14 > far > middle > near


def test_max_passing_speed_disables_occlusion_limit(world_factory):
    assert (compute_target_speeds([world_factory(12, 0.0)] * 50, Settings(goal={"passing_speed": 40})) == 14).all()


@given(st.lists(st.booleans(), min_size=2, max_size=60))
def test_target_speed_is_rate_limited_for_intermittent_detection(world_factory, detection_flags):
    worlds = world_factory(-20, 0.2, ego_speed=14), world_factory(10, 0.2, ego_speed=14)
    rates = np.diff(compute_target_speeds([worlds[is_detected] for is_detected in detection_flags]), prepend=14) * 10
    assert ((rates >= -MAX_FALL_RATE_MPS2 - 1e-6) & (rates <= MAX_RISE_RATE_MPS2 + 1e-6)).all()
