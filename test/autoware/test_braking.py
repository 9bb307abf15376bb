"""Autoware's follower delivers the braking that the validator assumes."""

import numpy as np
import pytest
from autoware_rules import FollowerVehicle, ReferencePath
from scenes import VEHICLE, create_obstacle, create_world

from goalflow_ros.autoware.settings import apply_follower_limits
from goalflow_ros.autoware.trajectory import build_trajectory
from goalflow_ros.common.state import ACCELERATION, X
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.decoders.odometry import BaseFrameInfo
from goalflow_ros.safety.stop import gentlest_stop
from goalflow_ros.scene import Kind

LATENCY_S = 0.2  # one cycle to detect the obstacle, and one to plan
BASE_FRAME = BaseFrameInfo("map", "base_link", np.zeros(2), 0.0)


def compute_final_gap(speed, settings, extra_gap_m=0.0):
    """Return the gap in m after braking for an obstacle that appears at the minimum distance that `settings` allow."""
    gap_m = speed * settings.gate.reaction_time + speed**2 / (2 * settings.vehicle.max_deceleration)
    gap_m += settings.gate.standoff + extra_gap_m - speed * LATENCY_S
    vehicle = FollowerVehicle(speed=speed)
    while vehicle.speed > 0:
        x = vehicle.position.real
        world = create_world(vehicle.speed, create_obstacle(Kind.BARRIER, VEHICLE.front + gap_m + 0.25 - x, 0.0))
        world.ego[ACCELERATION] = vehicle.acceleration
        states = gentlest_stop(world, None, settings)
        states[:, X] += x
        vehicle.follow_path(ReferencePath(build_trajectory(Trajectory(0, states), BASE_FRAME).to_message()), 0.1)
    return gap_m - vehicle.position.real


@pytest.mark.parametrize("speed", [0.5, 1.0, 1.5, 2.0, 3.0, 8.0, 14.0])
def test_follower_stops_within_validated_distance(speed):
    settings = apply_follower_limits(load_settings(None, ["autoware.enabled=true", "vehicle.max_acceleration=1.5"], {}))
    assert compute_final_gap(speed, settings) > 0.5


def test_follower_cannot_deliver_default_braking():
    assert compute_final_gap(14.0, Settings()) < 0
