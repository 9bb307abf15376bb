from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.auxiliary_detections import decode_auxiliary_heads, merge_auxiliary_detections
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator
from goalflow_ros.scene import Boxes, Kind, Obstacles, World

BOTH_HEADS = ModelSettings(heads_as_objects=True, heads_as_map=True)
FRAME_WITHOUT_OBJECTS = SimpleNamespace(objects=None)


def create_detections(classes):
    """Return a lead vehicle, a parked one with a negative width, and the road of `classes`. 28 queries are empty."""
    states, logits = np.zeros((30, 5), np.float32), np.full(30, -3.0)
    states[[4, 9]], logits[[4, 9]] = [[20, 0, 0, 4.5, 2], [10, 5, 0.1, 4, -1]], 2.0
    return decode_auxiliary_heads({"agent_states": states, "agent_logits": logits, "bev_semantic": np.eye(7)[classes]})


def create_street_classes():
    """Return a road from y = -2 to 6 m, with a centerline, a vehicle and a sidewalk on the right."""
    classes = np.zeros((128, 256), int)
    classes[:, 110:120], classes[:, 120:152], classes[:, 128], classes[70:90, 124:132] = 2, 1, 3, 5
    return classes


def is_on_road(road, x, y):
    """Apply the even-odd rule to each polygon separately."""
    is_in_ring = np.array([shapely.contains_xy(shapely.Polygon(ring), x, y) for ring in road.polygons.get_rings()])
    polygon_indices = road.polygons.ring_polygon
    return np.any([is_in_ring[polygon_indices == index].sum(0) % 2 for index in set(polygon_indices)], axis=0)


def create_world_with_moving_vehicle():
    rear_face = np.array([[17.8, 0, 0]])
    vehicle = Boxes(
        np.array([-1]), np.array([Kind.VEHICLE]), np.array([[0.3, 2, 1.5]]), rear_face, np.array([[8.0, 0]])
    )
    return World(np.zeros(11), Obstacles.forecast(vehicle))


def test_road_map_covers_road_cells_and_area_outside_grid():
    road = create_detections(create_street_classes()).road
    assert is_on_road(road, [5, 20, 20, 20, -1, 60], [0, -1.7, 0, 5.7, 10, 10]).all()
    assert not is_on_road(road, [5, 20, 20, 31], [-2.3, 6.3, -20, 30]).any()


@given(st.integers(0, 99))
def test_road_polygons_reproduce_any_cell_pattern(seed):
    pattern = np.random.default_rng(seed).integers(0, 2, (8, 16))
    x, y = np.meshgrid(np.arange(8) * 4 + 2, np.arange(16) * 4 - 30, indexing="ij")
    road = create_detections(pattern.repeat(16, 0).repeat(16, 1)).road
    assert (np.diff(road.polygons.ring_polygon) >= 0).all()
    np.testing.assert_array_equal(is_on_road(road, x, y), pattern)


def test_merged_vehicles_take_velocity_of_tracked_obstacle():
    world = merge_auxiliary_detections(
        create_world_with_moving_vehicle(),
        FRAME_WITHOUT_OBJECTS,
        create_detections(create_street_classes()),
        BOTH_HEADS,
    )
    np.testing.assert_array_equal(world.obstacles.pose[:, -1, 0], [49.8, 52, 10])
    np.testing.assert_array_equal(world.obstacles.size[1:], [[4.5, 2], [4, 0.5]])
    assert world.road is not None


def test_detections_merge_only_if_enabled_and_input_is_missing():
    world, detections = create_world_with_moving_vehicle(), create_detections(create_street_classes())
    assert merge_auxiliary_detections(world, FRAME_WITHOUT_OBJECTS, detections, ModelSettings()) is world
    world_with_map = replace(world, road=create_detections(create_street_classes()).road)
    assert (
        merge_auxiliary_detections(world_with_map, SimpleNamespace(objects=detections.vehicles), detections, BOTH_HEADS)
        is world_with_map
    )


def test_model_without_heads_rejects_head_settings(toy_network):
    with pytest.raises(GoalflowError, match="heads_as_map need the released model"):
        GoalFlowGenerator(toy_network, BOTH_HEADS)
