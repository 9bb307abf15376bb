from dataclasses import replace

import numpy as np
import shapely
from simulated_scenes import BOX_ID, create_box, open_environment

from goalflow_ros.config import Settings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_parent_frame
from goalflow_ros.simulation.generated_scenario import GeneratedEnvironment
from goalflow_ros.simulation.sensors import renderer
from goalflow_ros.simulation.sensors.raycast import GROUND_ID, RaycastScene, triangulate_ground
from goalflow_ros.simulation.sensors.rig import create_standard_rig


def test_cast_rays_hits_road_curb_sidewalk_and_box():
    scene = RaycastScene(create_box([12.0, 0, 0]), ground=triangulate_ground(shapely.box(-50, -4, 50, 4), 0.15))
    origin = np.array([0.0, 0, 1])
    target_offsets = np.array([[5, 0, 0], [0, 4, 0.1], [0, 9, 0.15], [10, 0, 1], [0, 0, 5]]) - origin
    distances = np.linalg.norm(target_offsets, axis=1)
    hits = scene.cast_rays(origin, target_offsets / distances[:, None])
    assert np.allclose(hits.distance, [*distances[:4], np.inf], atol=1e-3)
    assert hits.object_id.tolist() == [GROUND_ID, GROUND_ID, GROUND_ID, BOX_ID, GROUND_ID]


def test_render_lidar_updates_dynamic_objects_while_ego_is_stationary():
    with GeneratedEnvironment(2002, Settings(), replace(create_standard_rig(), range_noise=0.0)) as environment:
        vehicle = create_box(advance_poses(environment.state, 9.0))
        no_objects = vehicle.select(np.array([False]))
        before, during, after = (
            environment.sensors.render_lidar(environment.state, boxes) for boxes in (no_objects, vehicle, no_objects)
        )
    assert np.array_equal(before, after)
    assert not np.array_equal(before, during)


def test_lidar_points_match_ground_truth():
    with open_environment(2002) as environment:
        frame, boxes = environment.render_frame(), environment.get_nearby_objects(150)
    points = frame.points[np.hypot(*frame.points[:, :2].T) < 30]
    xy, heights = to_parent_frame(points[:, :2], frame.state), points[:, 2]
    footprints = shapely.union_all(shapely.polygons(compute_box_corners(boxes.pose, boxes.size + 0.2)))
    assert shapely.contains_xy(footprints, *xy[(heights > 0.3) & (heights < 2.5)].T).all()
    free_road = environment.town.road.buffer(-0.1).difference(footprints)
    is_on_road = shapely.contains_xy(free_road, *xy.T) & (heights < 2.5)
    assert is_on_road.sum() > 1000
    assert np.abs(heights[is_on_road]).max() < 0.05


def test_ray_culling_does_not_change_lidar_points(monkeypatch):
    def render_points():
        with GeneratedEnvironment(2061, Settings(speed_limit=22), create_standard_rig()) as environment:
            return environment.render_frame().points

    culled_points = render_points()
    monkeypatch.setattr(renderer, "_compute_min_sector_distances", lambda *_: np.zeros(renderer.SECTOR_COUNT))
    assert ((culled_points[:, 2] > 0.5) & (np.abs(culled_points[:, 1]) < 5)).sum() > 100
    assert np.array_equal(culled_points, render_points())
