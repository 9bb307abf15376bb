import lzma
import pickle
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import shapely
from navsim_caches import to_shapely_polygons

from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners
from goalflow_ros.navsim.conversion import LAYER_BY_NAME, OBJECT_TYPE_BY_NAME
from goalflow_ros.safety.scene_file import load_scene
from goalflow_ros.scoring.pdm_closed import plan_pdm_closed

SCENE_PATH = Path(__file__).parents[1] / "goldens/pdm/synthetic/02_junction.npz"
FAKE_MODULE = ModuleType("navsim")


def create_record(class_name="Record", /, **attributes):
    """Return an object that is pickled as an instance of the class `navsim.<class_name>`."""
    record = vars(FAKE_MODULE).setdefault(class_name, type(class_name, (), {"__module__": "navsim"}))()
    vars(record).update(attributes)
    return record


def create_ego_state(state, time_s):
    x, y, heading = advance_poses(state, Settings().vehicle.center)
    vehicle = create_record(wheel_base=3.089, front_length=4.049, rear_length=1.127, width=2.297)
    dynamics = create_record(
        _rear_axle_velocity_2d=create_record(_x=state[3], _y=state[4]),
        _rear_axle_acceleration_2d=create_record(_x=state[5], _y=state[6]),
        _tire_steering_rate=state[8],
        _angular_velocity=state[9],
        _angular_acceleration=state[10],
    )
    return create_record(
        _car_footprint=create_record(_center=create_record(x=x, y=y, heading=heading), _vehicle_parameters=vehicle),
        _dynamic_car_state=dynamics,
        _tire_steering_angle=state[7],
        _time_point=create_record(time_us=round((8 + time_s) * 1e6)),
    )


def create_observation(obstacles, lights):
    boxes = shapely.polygons(compute_box_corners(obstacles.pose, obstacles.size[:, None]))
    polygons = np.vstack([boxes, np.repeat(np.array(to_shapely_polygons(lights.polygons))[:, None], 41, axis=1)])
    tokens = np.array([f"track_{i}" for i in range(len(boxes))] + [f"red_light_{i}" for i in range(len(lights.red))])
    detections = {
        f"track_{i}": create_record(
            "Agent",
            _tracked_object_type=create_record(name=list(OBJECT_TYPE_BY_NAME)[obstacles.kind[i]]),
            _box=create_record(_length=length, _width=width),
            _velocity=create_record(
                **dict(zip(["_x", "_y"], obstacles.velocity[i, obstacles.valid[i].argmax()], strict=True))
            ),
        )
        for i, (length, width) in enumerate(obstacles.size)
    }
    occupancy_maps = [
        create_record(_tokens=tokens[is_present].tolist(), _geometries=polygons[is_present, step])
        for step, is_present in enumerate(np.vstack([obstacles.valid, lights.red]).T)
    ]
    return create_record(
        _occupancy_maps=occupancy_maps,
        _unique_objects=detections,
        _sample_interval=0.1,
        _global_to_local_idcs=list(range(41)),
        _collided_track_ids=[],
    )


@pytest.fixture(scope="session")
def scene():
    return load_scene(SCENE_PATH)


@pytest.fixture
def fake_cache(scene):
    """The attributes of a NAVSIM v2 MetricCache for `scene`, without NAVSIM. Plan 5 is the human trajectory."""
    world, plan = scene.world, plan_pdm_closed(scene.world, Settings())
    closed_states = np.pad(plan.proposals[plan.best_index], [(0, 0), (0, 8)])
    layers = [create_record(name=list(LAYER_BY_NAME)[layer]) for layer in world.road.layer]
    tokens = [str(index) for index in range(len(layers))]
    return create_record(
        "MetricCache",
        ego_state=create_ego_state(world.ego, 0),
        trajectory=create_record(_trajectory=list(map(create_ego_state, closed_states, np.arange(41) / 10))),
        past_human_trajectory=create_record(
            _trajectory=list(map(create_ego_state, world.past_states, world.past_times))
        ),
        human_trajectory=create_record(poses=scene.plans[5], trajectory_sampling=create_record(interval_length=0.5)),
        scene_type=create_record(name="ORIGINAL"),
        observation=create_observation(world.obstacles, world.lights),
        centerline=create_record(
            _discrete_path=[create_record(x=x, y=y, heading=yaw) for x, y, yaw in world.centerline]
        ),
        route_lane_ids=[str(index) for index in np.flatnonzero(world.road.on_route)],
        drivable_area_map=create_record(
            _tokens=tokens, _map_types=layers, _geometries=to_shapely_polygons(world.road.polygons)
        ),
    )


@pytest.fixture
def cache_path(fake_cache, tmp_path, monkeypatch):
    """`fake_cache` as a file in NAVSIM's directory layout."""
    path = tmp_path / "caches/log/unknown/token/metric_cache.pkl"
    path.parent.mkdir(parents=True)
    with monkeypatch.context() as context:
        context.setitem(sys.modules, "navsim", FAKE_MODULE)
        path.write_bytes(lzma.compress(pickle.dumps(fake_cache, pickle.HIGHEST_PROTOCOL), preset=0))
    return path
