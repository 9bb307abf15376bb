"""Augmentation of a sample with synthetic agents or a nearby destination, relabeled by the expert.

Real traffic passes closer and appears at more positions than SUMO's. The expert receives the true states of the
synthetic agents, and the network receives them with simulated tracking errors.
"""

from dataclasses import replace
from typing import Final

import numpy as np

from goalflow_ros.baselines.expert.planner import ExpertPlan, ExpertPlanner
from goalflow_ros.common.state import HEADING, SPEED, Floats
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.transforms import advance_poses, rotate_vectors, to_local_frame, to_parent_frame
from goalflow_ros.scene import Boxes, Kind, Obstacles, World
from goalflow_ros.simulation.environment import Environment

FIRST_OBJECT_ID: Final = 400_000
# Length, width and height.
MIN_VEHICLE_SIZE_M: Final = (3.8, 1.6, 1.4)
MAX_VEHICLE_SIZE_M: Final = (5.5, 2.2, 2.0)
TRUCK_SIZE_M: Final = (9.0, 2.5, 3.0)
PEDESTRIAN_SIZE_M: Final = (0.6, 0.6, 1.7)
CUT_IN_PROBABILITY: Final = 0.12  # per moving adjacent vehicle
# An episode has only one arrival, so some low-speed samples get a nearby destination instead of agents.
MAX_ARRIVAL_SPEED_MPS: Final = 2.5
ARRIVAL_PROBABILITY: Final = 0.25


def add_synthetic_agents(
    environment: Environment, expert: ExpertPlanner, frame: Frame, world: World, rng: np.random.Generator
) -> tuple[Frame, World, ExpertPlan]:
    """Return `frame` and `world` with added agents or a nearby destination, and the expert's plan for them."""
    speed = environment.state[SPEED]
    if (
        speed < MAX_ARRIVAL_SPEED_MPS
        and environment.ego_arc < environment.destination_arc - 20
        and rng.random() < ARRIVAL_PROBABILITY
    ):
        distance = 1.0 + 1.5 * speed + speed**2 / 2 + rng.exponential(2.5)
        destination = environment.route.interpolate_poses(environment.ego_arc + distance)[:2]
        return replace(frame, destination=destination), world, expert.compute_plan(max_stop_distance=distance)

    counts = int(rng.integers(0, 6)), int(rng.choice([0, 0, 1, 2, 3])), int(rng.random() < 0.15)
    # Each sampler returns (7,): a pose in the odometry frame, a size and a speed.
    samplers = (_sample_adjacent_vehicle, _sample_random_vehicle, _sample_pedestrian)
    rows = [sampler(environment, rng) for sampler, count in zip(samplers, counts, strict=True) for _ in range(count)]
    agents = np.reshape(rows, (-1, 7))
    pose, size = agents[:, :3], agents[:, 3:6]
    velocity = agents[:, 6:] * np.c_[np.cos(pose[:, HEADING]), np.sin(pose[:, HEADING])]
    object_types = np.where(size[:, 0] < 1, Kind.PEDESTRIAN, Kind.VEHICLE)
    true_boxes = Boxes(FIRST_OBJECT_ID + np.arange(len(agents)), object_types, size, pose, velocity)
    tracked_obstacles = Obstacles.forecast(_add_tracking_noise(true_boxes, environment.state, rng))
    return (
        frame,
        replace(world, obstacles=world.obstacles.concatenate(tracked_obstacles)),
        expert.compute_plan(true_boxes),
    )


def _sample_adjacent_vehicle(environment: Environment, rng: np.random.Generator) -> Floats:
    """Return a vehicle in an adjacent lane near the ego vehicle, which may be cutting in."""
    size, side = _sample_vehicle_size(rng), rng.choice([-1, 1])
    speed = max(environment.state[SPEED] + rng.normal(1.0, 3.0), 0.0) * (rng.random() < 0.8)
    offset = (environment.settings.vehicle.width + size[1]) / 2 + 0.25 + rng.exponential(0.5)
    lateral_speed = -side * rng.uniform(0.4, 1.2) if speed > 2 and rng.random() < CUT_IN_PROBABILITY else 0.0
    route_pose = environment.route.interpolate_poses(environment.ego_arc + rng.normal(3.0, 10.0))
    return np.r_[
        to_parent_frame(np.array([0.0, side * offset, np.arctan2(lateral_speed, speed)]), route_pose), size, speed
    ]


def _sample_random_vehicle(environment: Environment, rng: np.random.Generator) -> Floats:
    """Return a vehicle off the route, with a heading that is random, toward a route point or parallel to the route."""
    route_pose, target_pose = environment.route.interpolate_poses(environment.ego_arc + rng.uniform([-10, 0], [40, 60]))
    pose = to_parent_frame(np.array([0.0, rng.choice([-1, 1]) * rng.uniform(6, 25), 0.0]), route_pose)
    target_bearing = np.arctan2(*(target_pose - pose)[1::-1])
    pose[HEADING] = rng.choice([rng.uniform(-np.pi, np.pi), target_bearing, target_pose[HEADING] + rng.normal(0, 0.3)])
    return np.r_[pose, _sample_vehicle_size(rng), rng.uniform(2, 12)]


def _sample_pedestrian(environment: Environment, rng: np.random.Generator) -> Floats:
    """Return a pedestrian who walks toward or away from the route, beyond the ego vehicle's stopping distance."""
    speed = environment.state[SPEED]
    route_pose = environment.route.interpolate_poses(
        environment.ego_arc + 5 + speed + speed**2 / 6 + rng.exponential(6)
    )
    route_pose[HEADING] += rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.4)
    return np.r_[advance_poses(route_pose, rng.uniform(-7, 3)), PEDESTRIAN_SIZE_M, rng.uniform(0.8, 1.8)]


def _sample_vehicle_size(rng: np.random.Generator) -> Floats:
    return np.array(TRUCK_SIZE_M) if rng.random() < 0.1 else rng.uniform(MIN_VEHICLE_SIZE_M, MAX_VEHICLE_SIZE_M)


def _add_tracking_noise(boxes: Boxes, state: Floats, rng: np.random.Generator) -> Boxes:
    """Return `boxes` in the axle frame. Vehicles are inflated; moving ones get heading and velocity noise."""
    count, is_vehicle = len(boxes.id), boxes.kind == Kind.VEHICLE
    pose, velocity = to_local_frame(boxes.pose, state), rotate_vectors(boxes.velocity, -state[HEADING])
    is_noisy = is_vehicle & velocity.any(axis=1)
    pose[:, HEADING] += is_noisy * rng.laplace(0, 0.04, count)
    size = boxes.size + is_vehicle[:, None] * rng.uniform(0, 0.45, (count, 3))
    return replace(
        boxes, pose=pose, size=size, velocity=velocity + is_noisy[:, None] * rng.laplace(0, 0.25, (count, 2))
    )
