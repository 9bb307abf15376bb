"""Lanelets: their bounds, centerline and markings."""

from dataclasses import dataclass
from typing import Final

import numpy as np
import shapely

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.maps.lanelet2.osm import TRUE_VALUES, OsmDocument, Relation, Way
from goalflow_ros.maps.lanes import LEFT, RIGHT, Marking, Turn
from goalflow_ros.maps.segments import LaneSegment, compute_sample_count

DRIVING_SUBTYPES: Final = ("road", "highway", "play_street", "exit")
SHOULDER_SUBTYPES: Final = ("road_shoulder", "emergency_lane")
PAINTED_TYPES: Final = ("line_thin", "line_thick")
PHYSICAL_TYPES: Final = ("curbstone", "road_border", "guard_rail", "wall", "fence", "jersey_barrier")
TURN_BY_TAG: Final = {"straight": Turn.STRAIGHT, "left": Turn.LEFT, "right": Turn.RIGHT}


@dataclass(frozen=True)
class Lanelet:
    """A lanelet in one driving direction, in which all of its ways run."""

    relation: Relation
    bounds: tuple[Way, Way]  # LEFT and RIGHT
    centerline: Way | None

    @property
    def outline(self) -> Floats:
        return np.concatenate([self.bounds[RIGHT].points, self.bounds[LEFT].points[::-1]])

    @property
    def length(self) -> float:
        """The length in m of the longest of its ways."""
        return max(compute_arc_lengths(way.points)[-1] for way in (*self.bounds, self.centerline) if way)

    def reverse_direction(self) -> "Lanelet":
        left, right = self.bounds
        return Lanelet(
            self.relation,
            (right.reverse_direction(), left.reverse_direction()),
            self.centerline and self.centerline.reverse_direction(),
        )


def is_driving_lanelet(relation: Relation) -> bool:
    """Return whether cars may use it. Any `participant` tag overrides the subtype."""
    tags, subtype = relation.tags, relation.tags.get("subtype", "road")
    if subtype not in SHOULDER_SUBTYPES and any(key.startswith("participant:") for key in tags):
        return tags.get("participant:vehicle:car", tags.get("participant:vehicle")) in TRUE_VALUES
    return subtype in DRIVING_SUBTYPES


def read_lanelet(relation: Relation, document: OsmDocument) -> Lanelet:
    """Return the lanelet with aligned ways. The roles define its direction; a way may be stored backward."""
    left, right = (_read_bound(relation, role, document) for role in ("left", "right"))
    right = _align_way(right, left)
    x, y = (Lanelet(relation, (left, right), None).outline - left.points[0]).T
    if x @ np.roll(y, -1) < y @ np.roll(x, -1):  # the sign of the area, which is valid for a ring that crosses itself
        left, right = left.reverse_direction(), right.reverse_direction()
    centerlines = [way for way in document.get_member_ways(relation, "centerline") if len(way.points) > 1]
    return Lanelet(relation, (left, right), _align_way(centerlines[0], left) if centerlines else None)


def sample_lanelet(lanelet: Lanelet, speed_limit_mps: float) -> LaneSegment:
    """Return the segment without its junction, carriageway and links."""
    ways = [lanelet.centerline] if lanelet.centerline else lanelet.bounds
    midpoints = np.mean([_resample_line(way.points, 2 * compute_sample_count(lanelet.length)) for way in ways], axis=0)
    sample_count = compute_sample_count(compute_arc_lengths(midpoints)[-1])
    points = _resample_line(midpoints, sample_count)
    tangents = np.gradient(points, axis=0)
    centers = shapely.points(points)
    markings, may_cross = zip(*(_read_boundary(lanelet.bounds[side], side) for side in (LEFT, RIGHT)), strict=True)
    return LaneSegment(
        source_id=str(lanelet.relation.id),
        poses=np.column_stack([points, np.arctan2(tangents[:, 1], tangents[:, 0])]),
        width=np.sum([shapely.distance(centers, shapely.linestrings(way.points)) for way in lanelet.bounds], axis=0),
        outline=lanelet.outline,
        speed_limit=np.full(sample_count, speed_limit_mps),
        markings=np.tile(markings, (sample_count, 1)),
        may_cross=np.tile(may_cross, (sample_count, 1)),
        turn=TURN_BY_TAG.get(lanelet.relation.tags.get("turn_direction", "")),
    )


def _read_bound(relation: Relation, role: str, document: OsmDocument) -> Way:
    ways = document.get_member_ways(relation, role)
    if len(ways) != 1:
        raise GoalflowError(f"it has {len(ways)} ways with the role '{role}'; expected 1")
    if len(ways[0].points) < 2:
        raise GoalflowError(f"its {role} bound, way {ways[0].id}, has 1 node; expected at least 2")
    return ways[0]


def _align_way(way: Way, reference: Way) -> Way:
    """Return `way` in the direction in which its ends are nearer to the same ends of `reference`."""
    ends, reference_ends = way.points[[0, -1]], reference.points[[0, -1]]
    parallel_m, crossed_m = (np.hypot(*(item - reference_ends).T).sum() for item in (ends, ends[::-1]))
    return way if parallel_m <= crossed_m else way.reverse_direction()


def _resample_line(points: Floats, count: int) -> Floats:
    arc_lengths = compute_arc_lengths(points)
    targets = np.linspace(0.0, arc_lengths[-1], count)
    return np.column_stack([np.interp(targets, arc_lengths, axis) for axis in points.T])


def _read_boundary(way: Way, side: int) -> tuple[Marking, bool]:
    """Return the marking of the bound on `side` of a lanelet, and whether the lanelet may be left across it."""
    tags, is_toward_left = way.tags, (side == LEFT) != way.is_reversed  # in the way's stored direction
    marking = Marking.CURB if tags.get("type") in PHYSICAL_TYPES else Marking.NONE
    if tags.get("type") in PAINTED_TYPES:
        nearer_line = tags.get("subtype", "solid").split("_")[-1 if is_toward_left else 0]  # named from left to right
        marking = Marking.DASHED if nearer_line == "dashed" else Marking.SOLID
    if "lane_change" in tags:
        return marking, tags["lane_change"] in TRUE_VALUES
    if "lane_change:left" in tags or "lane_change:right" in tags:
        return marking, tags.get("lane_change:left" if is_toward_left else "lane_change:right") in TRUE_VALUES
    return marking, marking == Marking.DASHED
