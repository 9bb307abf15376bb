"""The intelligent driver model (IDM) along one path, exactly as NAVSIM's PDM-Closed applies it.

NAVSIM departs from the textbook model in four ways, all reproduced here: it brakes in the first step, lets the speed
become negative, carries the leader's speed over to the next proposal, and stops for a red junction that the ego
vehicle has partly entered.
"""

import math
from typing import Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import HEADING, STATE_COUNT, STEP_S, Bools, Floats, X, Y
from goalflow_ros.geometry.collision import (
    Box,
    IndexedPolyline,
    PolygonEdges,
    boundary_intersects_box,
    bounds_overlap,
    compute_bounds,
    compute_box_distance,
    compute_point_distance,
    compute_polygon_distance,
    compute_sat_distance,
    create_segment_box,
    get_bounds,
    get_box,
    merge_bounds,
    polygon_intersects_box,
    project_onto_polyline,
    translate_box,
    wrap_scalar_angle,
)
from goalflow_ros.scoring.context import ObjectBoxes

MIN_GAP_M: Final = 1.0
HEADWAY_S: Final = 1.5
MAX_ACCELERATION_MPS2: Final = 1.5
MAX_DECELERATION_MPS2: Final = 3.0
ACCELERATION_EXPONENT: Final = 10
CORRIDOR_HORIZON_S: Final = 5.0  # the corridor's length is this time at the highest target speed
LEADER_UPDATE_STEPS: Final = 2


class LeaderCandidates(NamedTuple):
    """The objects and red junctions that the ego vehicle may have to follow or stop for."""

    objects: ObjectBoxes
    lights: PolygonEdges
    is_blocking: Bools  # (R,)
    centroids: Floats  # (R, 2)


@jit_compile
def find_blocking_lights(lights: PolygonEdges, is_red: Bools, ego_box: Box) -> tuple[Bools, Floats]:
    """Return which polygons (R,) are red and do not contain the whole `ego_box`, and the centroids (R, 2) of all."""
    is_blocking, centroids = is_red.copy(), np.empty((len(is_red), 2))
    for light in range(len(is_red)):
        if polygon_intersects_box(lights, light, ego_box) and not boundary_intersects_box(lights, light, ego_box):
            is_blocking[light] = False
        double_area = moment_x = moment_y = 0.0  # the shoelace formula
        for i in range(lights.edge_offsets[light], lights.edge_offsets[light + 1]):
            x0, y0, x1, y1 = get_bounds(lights.edges, i)
            x0, y0, x1, y1 = x0 - ego_box.x, y0 - ego_box.y, x1 - ego_box.x, y1 - ego_box.y
            cross = x0 * y1 - x1 * y0
            double_area += cross
            moment_x, moment_y = moment_x + (x0 + x1) * cross, moment_y + (y0 + y1) * cross
        centroids[light] = ego_box.x + moment_x / (3 * double_area), ego_box.y + moment_y / (3 * double_area)
    return is_blocking, centroids


@jit_compile
def simulate_idm(
    path: IndexedPolyline,
    headings: Floats,
    target_speeds: Floats,
    initial_state: tuple[float, float, float],
    leaders: LeaderCandidates,
    ego_box: Box,
    center_offset: float,
) -> Floats:
    """Return rear axle poses (S, 41, 3) for S rows of `target_speeds` (S, K), given at the K vertices of `path`.

    `initial_state` is the rear axle's x, y and speed. Only the size of `ego_box` is used.
    """
    objects, path_length, proposal_count = leaders.objects, path.arc_lengths[-1], len(target_speeds)
    initial_x, initial_y, initial_speed = initial_state
    start_arc = project_onto_polyline(path, initial_x, initial_y, math.inf)[0]
    end_arc = min(start_arc + CORRIDOR_HORIZON_S * target_speeds.max(), path_length)
    corridor = _create_corridor(path, headings, start_arc, end_arc, ego_box.half_width)
    leader_arcs = _project_leaders(path, corridor, leaders)

    poses = np.empty((proposal_count, STATE_COUNT, 3))
    arcs, speeds = np.full(proposal_count, start_arc), np.full(proposal_count, initial_speed)
    leader_states = np.zeros((proposal_count, 3))  # arc length, speed and rear overhang
    for i in range(proposal_count):
        poses[i, 0] = _interpolate_pose(path, headings, start_arc)
    for k in range(1, STATE_COUNT):
        leader_speed = leader_overhang = 0.0
        for i in range(proposal_count):
            arc, speed = arcs[i], speeds[i]
            if k % LEADER_UPDATE_STEPS == 0:
                cos, sin = math.cos(poses[i, k - 1, HEADING]), math.sin(poses[i, k - 1, HEADING])
                axle_box = Box(
                    poses[i, k - 1, X], poses[i, k - 1, Y], cos, sin, ego_box.half_length, ego_box.half_width
                )
                footprint = translate_box(axle_box, center_offset)
                gap, leader = _find_leader(footprint, arc, leader_arcs[k // LEADER_UPDATE_STEPS], leaders, k)
                if leader < 0:
                    gap, leader_overhang = path_length - arc, ego_box.half_length
                elif leader < len(objects.object_type):  # a reversing object counts as moving along its heading
                    vx, vy = objects.velocity[leader, 0, 0], objects.velocity[leader, 0, 1]
                    object_speed, object_box = math.sqrt(vx * vx + vy * vy), get_box(objects.boxes, leader, 0)
                    leader_speed = object_speed * object_box.cos * cos + object_speed * object_box.sin * sin
                leader_states[i] = arc + gap, leader_speed, leader_overhang

            vertex, fraction = _locate_arc(path, arc)
            target_speed = max(
                (1 - fraction) * target_speeds[i, vertex] + fraction * target_speeds[i, vertex + 1], 1e-3
            )
            gap = leader_states[i, 0] - arc - leader_states[i, 2]
            arcs[i] += STEP_S * speed
            speeds[i] = speed + STEP_S * _compute_acceleration(speed, target_speed, gap, leader_states[i, 1])
            poses[i, k] = _interpolate_pose(path, headings, arcs[i])
    return poses


@jit_compile
def _compute_acceleration(speed: float, target_speed: float, gap: float, leader_speed: float) -> float:
    braking_gap = speed * (speed - leader_speed) / (2 * math.sqrt(MAX_ACCELERATION_MPS2 * MAX_DECELERATION_MPS2))
    gap_ratio = (MIN_GAP_M + (HEADWAY_S * speed + braking_gap)) / max(gap, MIN_GAP_M)
    acceleration = MAX_ACCELERATION_MPS2 * (1 - (speed / target_speed) ** ACCELERATION_EXPONENT - gap_ratio**2)
    return max(acceleration, -MAX_DECELERATION_MPS2)


@jit_compile
def _locate_arc(path: IndexedPolyline, arc: float) -> tuple[int, float]:
    """Return the index of the segment that contains the arc length `arc`, and the fraction of that segment."""
    arc_lengths = path.arc_lengths
    arc = min(max(arc, 1e-5), arc_lengths[-1])
    low, high = 0, len(arc_lengths) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if arc_lengths[middle] < arc else (low, middle)
    return low, (arc - arc_lengths[low]) / max(arc_lengths[high] - arc_lengths[low], 1e-12)


@jit_compile
def _interpolate_pose(path: IndexedPolyline, headings: Floats, arc: float) -> tuple[float, float, float]:
    i, fraction = _locate_arc(path, arc)
    x = path.xy[i, X] + fraction * (path.xy[i + 1, X] - path.xy[i, X])
    y = path.xy[i, Y] + fraction * (path.xy[i + 1, Y] - path.xy[i, Y])
    return x, y, wrap_scalar_angle(headings[i] + fraction * (headings[i + 1] - headings[i]))


@jit_compile
def _create_corridor(
    path: IndexedPolyline, headings: Floats, start_arc: float, end_arc: float, half_width: float
) -> Floats:
    """Return the boxes (1, C, 6) of the path's segments between two arc lengths, with square end caps."""
    points, count = np.empty((len(path.xy) + 2, 2)), 0
    for i in range(len(path.xy)):
        if start_arc <= path.arc_lengths[i] <= end_arc:
            points[count + 1] = path.xy[i, X], path.xy[i, Y]
            count += 1
    if count >= 2:
        points = points[1 : count + 1]
    else:
        points[0] = _interpolate_pose(path, headings, start_arc)[:2]
        points[count + 1] = _interpolate_pose(path, headings, end_arc)[:2]
        points = points[: count + 2]
    boxes = np.empty((1, len(points) - 1, 6))
    for i in range(len(points) - 1):
        box = create_segment_box(points[i, X], points[i, Y], points[i + 1, X], points[i + 1, Y], half_width)
        start_cap, end_cap = half_width * (i == 0), half_width * (i == len(points) - 2)
        x, y, cos, sin, half_length, _ = translate_box(box, (end_cap - start_cap) / 2)
        boxes[0, i] = Box(x, y, cos, sin, half_length + (end_cap + start_cap) / 2, half_width)
    return boxes


@jit_compile
def _get_round_join(corridor: Floats, i: int) -> tuple[float, float, float]:
    """Return the center and radius of the disc at the start of segment `i`. The first segment's radius is 0."""
    segment = get_box(corridor, 0, i)
    start = translate_box(segment, -segment.half_length)
    return start.x, start.y, segment.half_width if i else 0.0


@jit_compile
def _project_leaders(path: IndexedPolyline, corridor: Floats, leaders: LeaderCandidates) -> Floats:
    """Return the arc lengths (updates, M + R) of objects and lights at each leader update; -inf outside `corridor`."""
    objects, segment_count = leaders.objects, corridor.shape[1]
    object_count = len(objects.object_type)
    arcs = np.full((STATE_COUNT // LEADER_UPDATE_STEPS + 1, object_count + len(leaders.is_blocking)), -math.inf)
    bounds, nearby_segments = np.empty((segment_count, 4)), np.empty(segment_count, np.int64)
    for i in range(segment_count):
        x, y, radius = _get_round_join(corridor, i)
        bounds[i] = merge_bounds(
            compute_bounds(get_box(corridor, 0, i)), (x - radius, y - radius, x + radius, y + radius)
        )
    for m in range(object_count):
        nearby_count = 0
        for i in range(segment_count):
            nearby_segments[nearby_count] = i
            nearby_count += bounds_overlap(get_bounds(objects.bounds, m), get_bounds(bounds, i))
        for update in range(len(arcs) if nearby_count else 0):
            box = get_box(objects.boxes, m, LEADER_UPDATE_STEPS * update)
            if update and box == get_box(objects.boxes, m, LEADER_UPDATE_STEPS * (update - 1)):
                arcs[update, m] = arcs[update - 1, m]
                continue
            box_bounds = compute_bounds(box)
            for i in nearby_segments[:nearby_count]:
                if bounds_overlap(box_bounds, get_bounds(bounds, i)):
                    x, y, radius = _get_round_join(corridor, i)
                    if (
                        compute_sat_distance(box, get_box(corridor, 0, i)) <= 0
                        or compute_point_distance(box, x, y) <= radius
                    ):
                        arcs[update, m] = project_onto_polyline(path, box.x, box.y, math.inf)[0]
                        break
    for light in range(len(leaders.is_blocking)):
        for i in range(segment_count if leaders.is_blocking[light] else 0):
            if bounds_overlap(get_bounds(leaders.lights.bounds, light), get_bounds(bounds, i)):
                x, y, radius = _get_round_join(corridor, i)
                is_at_join = compute_polygon_distance(leaders.lights, light, Box(x, y, 1.0, 0.0, 0.0, 0.0)) <= radius
                if is_at_join or polygon_intersects_box(leaders.lights, light, get_box(corridor, 0, i)):
                    x, y = leaders.centroids[light, X], leaders.centroids[light, Y]
                    arcs[:, object_count + light] = project_onto_polyline(path, x, y, math.inf)[0]
                    break
    return arcs


@jit_compile
def _find_leader(
    footprint: Box, arc: float, leader_arcs: Floats, leaders: LeaderCandidates, step: int
) -> tuple[float, int]:
    """Return the distance and index of the nearest object or light in the corridor beyond `arc`; -1 without one."""
    gap, leader, object_count = math.inf, -1, len(leaders.objects.object_type)
    for m in range(len(leader_arcs)):
        if leader_arcs[m] > arc:
            if m < object_count:
                box = get_box(leaders.objects.boxes, m, step)
                distance = compute_box_distance(footprint, box) if compute_sat_distance(footprint, box) < gap else gap
            else:
                distance = compute_polygon_distance(leaders.lights, m - object_count, footprint)
            if distance < gap:
                gap, leader = distance, m
    return gap, leader
