"""Roadside scenery as boxes: static props and pedestrians on the sidewalk."""

from dataclasses import dataclass, replace

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import compute_box_corners
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.simulation.road.town import PARKING_SHOULDER_WIDTH_M, Town

FIRST_PROP_ID = 100_000  # greater than every vehicle ID
TREE_CROWN_HEIGHT_M = 3.0  # of its underside
WALK_DURATION_S = 12.0  # until a pedestrian reverses direction


@dataclass(frozen=True)
class PropSpec:
    """The distribution of one type of prop."""

    object_type: Kind
    min_size_m: tuple[float, float, float]  # length, width, height
    max_size_m: tuple[float, float, float]
    setback_range_m: tuple[float, float]  # from the curb to the nearer side; negative is on the shoulder
    spacing_m: float  # mean, at the maximum density
    base_height_m: float = 0.0  # of the underside


ROADSIDE_PROPS = [
    PropSpec(Kind.GENERIC, (8, 6, 3), (25, 14, 14), (3, 14), 22),  # buildings
    PropSpec(Kind.GENERIC, (4, 0.2, 0.6), (16, 1.0, 2.2), (0.5, 5), 20),  # walls, fences and hedges
    PropSpec(Kind.GENERIC, (0.15, 0.15, 3), (0.6, 0.6, 7), (0.4, 4), 12),  # poles and trunks
    PropSpec(Kind.GENERIC, (0.4, 0.4, 0.2), (3, 2.5, 1.6), (0.5, 12), 5),  # bushes and bins
    PropSpec(Kind.GENERIC, (3, 3, 2), (7, 7, 5), (-1, 4), 25, base_height_m=TREE_CROWN_HEIGHT_M),  # tree crowns
    PropSpec(Kind.VEHICLE, (4, 1.7, 1.4), (5.5, 2, 2.2), (1, 8), 30),
    PropSpec(Kind.PEDESTRIAN, (0.4, 0.5, 1.5), (0.6, 0.7, 1.9), (0.8, 3), 25),
]
SHOULDER_PROPS = [
    PropSpec(Kind.VEHICLE, (4, 1.7, 1.4), (5.5, 2, 2.2), (-2.2, -2.1), 12),
    PropSpec(Kind.BARRIER, (1.5, 0.4, 0.8), (6, 0.7, 1.2), (-2.4, -1.0), 25),
    PropSpec(Kind.CONE, (0.3, 0.3, 0.5), (0.4, 0.4, 0.8), (-2.4, -1.0), 20),
]


@dataclass(frozen=True)
class Scenery:
    static_objects: Boxes
    base_heights: Floats  # (M,) of the static objects' undersides, m
    pedestrians: Boxes  # initial poses and velocities

    def get_pedestrians(self, time: float) -> Boxes:
        """Return the pedestrians at `time` s. Each walks back and forth along a line segment."""
        pedestrians, period_s = self.pedestrians, 2 * WALK_DURATION_S
        phases_s = (time + pedestrians.id * 1.7) % period_s
        is_outbound = phases_s < WALK_DURATION_S
        poses = pedestrians.pose.copy()
        poses[:, :2] += pedestrians.velocity * np.where(is_outbound, phases_s, period_s - phases_s)[:, None]
        return replace(pedestrians, pose=poses, velocity=pedestrians.velocity * np.where(is_outbound, 1, -1)[:, None])


def generate_scenery(town: Town, area: shapely.Geometry, rng: np.random.Generator) -> Scenery:
    """Return random props along the curbs within `area`. None at ground level intersects a lane or a junction."""
    table = _sample_props(town, area, rng)
    poses, sizes, object_types, base_heights = table[:, :3], table[:, 3:6], table[:, 6].astype(np.int64), table[:, 7]

    is_walking = (object_types == Kind.PEDESTRIAN) & (rng.random(len(table)) < 0.7)
    speeds = is_walking * rng.uniform(0.8, 1.6, len(table))
    velocities = np.c_[np.cos(poses[:, HEADING]), np.sin(poses[:, HEADING])] * speeds[:, None]
    corners = compute_box_corners(poses, sizes)
    swept_corners = np.concatenate([corners, corners + WALK_DURATION_S * velocities[:, None]], axis=1)
    # Turning vehicles sweep beyond a junction's polygon, so junctions get a larger margin.
    keep_out_area = shapely.union_all([town.carriageway.buffer(0.3), *shapely.buffer(town.junctions, 1.5)])
    shapely.prepare(keep_out_area)
    swept_areas = shapely.convex_hull(shapely.multipoints(swept_corners))
    is_valid = (base_heights > 0) | ~shapely.intersects(keep_out_area, swept_areas)

    boxes = Boxes(FIRST_PROP_ID + np.arange(len(table)), object_types, sizes, poses, velocities)
    is_static = is_valid & ~is_walking
    return Scenery(boxes.select(is_static), base_heights[is_static], boxes.select(is_valid & is_walking))


def _sample_props(town: Town, area: shapely.Geometry, rng: np.random.Generator) -> Floats:
    """Return rows (M, 8) of pose, size, object type and base height, from a Poisson process along each curb."""
    props = ROADSIDE_PROPS + (SHOULDER_PROPS if town.shoulder_width == PARKING_SHOULDER_WIDTH_M else [])
    # After orient_polygons, the road is to the left of every ring.
    rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(town.road)))
    curbs = [Polyline(shapely.get_coordinates(ring)) for ring in rings if area.intersects(ring)]
    rows = []
    for prop in props:
        props_per_m = rng.choice([0.0, 0.3, 1.0], p=[0.2, 0.3, 0.5]) / prop.spacing_m
        for curb in curbs:
            count = rng.poisson(props_per_m * curb.length)
            sizes = rng.uniform(prop.min_size_m, prop.max_size_m, (count, 3))
            poses = curb.interpolate_poses(rng.uniform(0, curb.length, count))
            setbacks = rng.uniform(*prop.setback_range_m, count) + sizes[:, 1] / 2
            poses[:, :2] += setbacks[:, None] * np.c_[np.sin(poses[:, HEADING]), -np.cos(poses[:, HEADING])]
            rows.append(np.c_[poses, sizes, np.full(count, prop.object_type), np.full(count, prop.base_height_m)])
    table = np.concatenate(rows)
    trunks = table[table[:, 7] > 0]  # one under each tree crown
    trunks[:, 3:] = [0.4, 0.4, TREE_CROWN_HEIGHT_M, Kind.GENERIC, 0.0]
    table = np.concatenate([table, trunks])
    return table[shapely.contains_xy(area, *table[:, :2].T)]
