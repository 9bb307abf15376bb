"""Tracks with confirmed motion as whole road users: one box, one velocity and an object type each."""

from typing import Any, Final, NamedTuple

import numpy as np

from goalflow_ros.common.jit import jit_compile, jit_inline
from goalflow_ros.common.state import Bools, Floats, Integers
from goalflow_ros.perception.lidar.box_fitting import (
    BOX_COLUMN_COUNT,
    HEIGHT,
    LENGTH,
    WIDTH,
    compute_extent,
    enclose_cells,
    is_near,
)
from goalflow_ros.perception.lidar.free_space import FREE, FreeSpaceGrid, get_occupancy, get_probe_height
from goalflow_ros.perception.tracking.association import MAX_PEDESTRIAN_SPEED_MPS, get_coasting_timeout
from goalflow_ros.perception.tracking.detections import ADJACENT_RAD, Detections
from goalflow_ros.perception.tracking.motion_evidence import (
    DYNAMIC_TOLERANCE_FACTOR,
    MIN_CROSSING_DISTANCE_M,
    MIN_CROSSING_RATIO,
    MIN_CROSSING_SPEED_MPS,
    is_receding,
    is_rigid,
)
from goalflow_ros.perception.tracking.track import (
    COASTING_TIMEOUT_S,
    CONFIRMED,
    MOTION_REJECTED,
    MOTION_TIMEOUT_S,
    TENTATIVE,
    Tracks,
    get_directional_variance,
    has_significant_speed,
    is_observed_static,
)
from goalflow_ros.scene import Kind

# Maximum extent behind the visible part: length, length if only a side is visible, and width, m.
PEDESTRIAN_EXTENT, BICYCLE_EXTENT = (0.0, 0.0, 0.0), (2.0, 2.0, 0.0)
CAR_EXTENT, BUS_EXTENT = (5.7, 5.7, 1.9), (5.7, 13.0, 2.5)
MIN_BUS_HEIGHT_M: Final = 1.9
MIN_VEHICLE_LENGTH_M, MIN_VEHICLE_WIDTH_M, MIN_BICYCLE_LENGTH_M = 2.4, 1.1, 1.3
FRAGMENT_MARGIN_M: Final = 0.35  # around that extent
MAX_SIDE_THICKNESS_M: Final = 0.15  # beyond a car's length, only a fragment this thin is part of a bus
MAX_OCCLUDED_LENGTH_M: Final = 3.0  # of the part of a vehicle that is visible over another's roof
SAME_LANE_OFFSET_M: Final = 1.8
FILTER_LAG_S: Final = 0.2  # behind a braking vehicle
MIN_DECELERATION_MPS2, MAX_DECELERATION_MPS2 = 3.0, 10.0  # the lag is compensated within these limits
FULL_SIDE_LENGTH_M: Final = 3.5  # a box this long shows the vehicle's heading
MAX_SLIP_MPS, MAX_SLIP_RATIO = 0.5, 0.08  # the lateral speed is then limited to the first plus this ratio of the speed
MAX_AREA_RATIO: Final = 0.8  # a vehicle keeps its heading if that shrinks its box this much; roof arcs mislead the fit
HEADING_STD_RAD: Final = 0.03  # of a box around a vehicle
MIN_COASTING_SPEED_MPS: Final = 5.0  # a faster vehicle cannot stop within COASTING_TIMEOUT_S
COASTING_TOLERANCE_M: Final = 0.7  # longitudinal
MIN_COASTING_EVIDENCE_COUNT: Final = 3  # a velocity that was confirmed in fewer sweeps is not extrapolated
SAME_VELOCITY_RATIO: Final = 0.25  # of the speed: the difference between two tracks of one vehicle
DUPLICATE_DISTANCE_M: Final = 0.5
CORRIDOR_HALF_WIDTH_M: Final = 3.0
CORRIDOR_ENTRY_TIME_S: Final = 5.0  # longer than the planning horizon
MAX_SIDE_LENGTH_M: Final = 16.0  # of a truck whose side is hit by isolated rays at a grazing angle
MAX_RAY_GAP_M: Final = 0.6


class DynamicObjects(NamedTuple):
    track_indices: Integers  # (M,); type and velocity are the tracks' `object_type` and `object_velocity`
    boxes: Floats  # (M, 6) odometry frame, at the current time
    is_static: Bools  # (K,) the clusters that belong to no dynamic object


@jit_compile
def extract_dynamic_objects(
    tracks: Tracks, detections: Detections, grid: FreeSpaceGrid, azimuth_resolution: float
) -> DynamicObjects:
    """Return the measured objects, nearest first, then the coasting ones. Updates the tracks' `object_` fields."""
    origin, time = grid.origin, grid.time
    is_static = np.ones(detections.cluster_count, np.bool_)
    indices, boxes, count = np.empty(len(tracks), np.int64), np.empty((len(tracks), BOX_COLUMN_COUNT)), np.int64(0)
    distances = np.empty(len(tracks))
    for t in range(len(tracks)):
        is_part = tracks[t].detection >= detections.cluster_count
        distances[t] = np.hypot(tracks[t].box[0] - origin[0], tracks[t].box[1] - origin[1]) + 1e4 * is_part
    for t in np.argsort(distances, kind="mergesort"):
        track, d = tracks[t], tracks[t].detection
        if d >= detections.cluster_count:
            is_dynamic = _measure_part(track, boxes[:count], grid)
        else:
            is_dynamic = (
                d >= 0
                and is_static[d]
                and _measure_cluster(track, tracks, indices[:count], detections, is_static, grid)
            )
        if is_dynamic:
            if track.object_type == Kind.VEHICLE.value:
                _merge_side_returns(track, tracks, detections, is_static, origin, azimuth_resolution)
            is_held = 0 < time - track.motion_time <= MOTION_TIMEOUT_S
            track.evidence_count += not is_held or abs(track.crossing_distance) > MIN_CROSSING_DISTANCE_M
            track.object_time, indices[count] = time, t
            _copy_box(track.object_box, boxes[count])
            count += 1
    for t in range(len(tracks)):
        is_coasting = 0 < time - tracks[t].object_time < get_coasting_timeout(tracks[t])
        is_coasting &= tracks[t].evidence_count >= MIN_COASTING_EVIDENCE_COUNT
        if is_coasting and _coast_object(tracks[t], tracks, boxes[count], detections, is_static, grid):
            indices[count] = t
            count += 1
    return DynamicObjects(indices[:count], boxes[:count], is_static)


@jit_inline
def _copy_box(source: Floats, target: Floats) -> None:
    for column in range(BOX_COLUMN_COUNT):
        target[column] = source[column]


@jit_compile
def _has_confirmed_motion(track: Any, time: float) -> bool:
    is_recent = time - track.motion_time <= MOTION_TIMEOUT_S and has_significant_speed(track)
    return is_recent or abs(track.crossing_distance) > MIN_CROSSING_DISTANCE_M


@jit_compile
def _measure_cluster(
    track: Any, tracks: Tracks, nearer_indices: Integers, detections: Detections, is_static: Bools, grid: FreeSpaceGrid
) -> bool:
    """Return whether a cluster's track is dynamic. If so, merge its fragments and clear them in `is_static`."""
    leader = -1
    if not _has_confirmed_motion(track, grid.time):
        leader = _find_occluding_leader(track, tracks, nearer_indices, grid)
        if leader < 0:
            return False
    if track.status == TENTATIVE and leader >= 0:
        occluder = tracks[leader]
        heading, vx, vy = occluder.object_box[2], occluder.object_velocity[0], occluder.object_velocity[1]
    else:
        heading, vx, vy = _estimate_heading_and_velocity(track)
    cells, starts, boxes, box = detections.cells, detections.starts, detections.boxes, track.object_box
    is_static[track.detection] = False
    object_cells = cells[starts[track.detection] : starts[track.detection + 1]]
    if _has_vehicle_prediction(track, grid.time):
        object_cells = _append_predicted_cells(object_cells, track, detections, is_static, grid.time)
        if _compute_box_area(object_cells, box[2]) < MAX_AREA_RATIO * _compute_box_area(object_cells, heading):
            heading = box[2]
            vx, vy = _limit_slip(vx, vy, heading)
    enclose_cells(object_cells, heading, box)
    track.object_type, extent = _classify_object(box, np.hypot(vx, vy))
    for c in range(len(is_static)):
        if is_static[c] and abs(boxes[c, 0] - box[0]) + abs(boxes[c, 1] - box[1]) < 2 * extent[1] + box[LENGTH]:
            fragment = cells[starts[c] : starts[c + 1]]
            if _is_fragment(fragment, boxes[c, HEIGHT], box, extent, grid.origin):
                object_cells, is_static[c] = np.concatenate((object_cells, fragment)), False
    enclose_cells(object_cells, heading, box)
    track.object_velocity[0], track.object_velocity[1] = vx, vy
    return True


@jit_inline
def _has_vehicle_prediction(track: Any, time: float) -> bool:
    is_recent = track.object_type == Kind.VEHICLE.value and time - track.object_time < COASTING_TIMEOUT_S
    return is_recent and np.hypot(track.object_velocity[0], track.object_velocity[1]) > MAX_PEDESTRIAN_SPEED_MPS


@jit_compile
def _compute_box_area(cells: Floats, heading: float) -> float:
    """Return the area in m^2 of the box with `heading` around `cells`, with a margin so that it is never zero."""
    back, front, right, left = compute_extent(cells, 0.0, 0.0, np.cos(heading), np.sin(heading), 1)
    return (front - back + 2 * FRAGMENT_MARGIN_M) * (left - right + 2 * FRAGMENT_MARGIN_M)


@jit_compile
def _limit_slip(vx: float, vy: float, heading: float) -> tuple[float, float]:
    """Return the velocity with a lateral component that is plausible for a vehicle with `heading`."""
    x, y, limit = -np.sin(heading), np.cos(heading), MAX_SLIP_MPS + MAX_SLIP_RATIO * np.hypot(vx, vy)
    lateral_speed = vx * x + vy * y
    excess = lateral_speed - min(max(lateral_speed, -limit), limit)
    return vx - excess * x, vy - excess * y


@jit_compile
def _append_predicted_cells(
    object_cells: Floats, track: Any, detections: Detections, is_static: Bools, time: float
) -> Floats:
    """Return `object_cells` and those of the static clusters inside the predicted box, and clear them in `is_static`.

    Rings cut a vehicle into a face and arcs on its roof, and the track may continue on any of them. The tolerance is
    less than the displacement, so the box leaves a static object behind.
    """
    cells, starts, box, age = detections.cells, detections.starts, track.object_box, time - track.object_time
    dx, dy = age * track.object_velocity[0], age * track.object_velocity[1]
    tolerance = min(FRAGMENT_MARGIN_M, np.hypot(dx, dy) / 2)
    for c in range(len(is_static)):
        if is_static[c] and _is_inside_box(detections, c, box[0] + dx, box[1] + dy, box, tolerance):
            object_cells, is_static[c] = np.concatenate((object_cells, cells[starts[c] : starts[c + 1]])), False
    return object_cells


@jit_inline
def _is_inside_box(detections: Detections, index: int, x: float, y: float, box: Floats, tolerance: float) -> bool:
    """Return whether cluster `index` lies within `tolerance` m of `box`, with its center moved to (`x`, `y`)."""
    center = detections.boxes[index]
    if abs(center[0] - x) + abs(center[1] - y) > box[LENGTH] + box[WIDTH] + 2 * tolerance:
        return False
    cells = detections.cells[detections.starts[index] : detections.starts[index + 1]]
    back, front, right, left = compute_extent(cells, x, y, np.cos(box[2]), np.sin(box[2]), 1)
    return max(-back, front) < box[LENGTH] / 2 + tolerance and max(-right, left) < box[WIDTH] / 2 + FRAGMENT_MARGIN_M


@jit_compile
def _merge_side_returns(
    track: Any, tracks: Tracks, detections: Detections, is_static: Bools, origin: Floats, azimuth_resolution: float
) -> None:
    """Extend the `object_box` of a receding vehicle over the returns from its side, and clear them in `is_static`.

    At a grazing angle, adjacent rays hit the side meters apart, so each forms a cluster of its own. Such a cluster is
    thin, borders on a nearer return, and lies up to one ray gap outside the visible width.
    """
    box, cells, starts = track.object_box, detections.cells, detections.starts
    x, y, cos, sin = box[0], box[1], np.cos(box[2]), np.sin(box[2])
    distance = np.hypot(x - origin[0], y - origin[1])
    if not is_receding(
        track.object_velocity[0], track.object_velocity[1], (x - origin[0]) / distance, (y - origin[1]) / distance
    ):
        return
    back, front, right, left = -box[LENGTH] / 2, box[LENGTH] / 2, -box[WIDTH] / 2, box[WIDTH] / 2
    max_offset = left + FRAGMENT_MARGIN_M + min(azimuth_resolution * distance, MAX_RAY_GAP_M)
    for t in range(len(tracks)):
        other, d = tracks[t], tracks[t].detection
        if not (0 <= d < len(is_static) and is_static[d]) or is_observed_static(other):
            continue
        if not (detections.occluded_edges[d, 0] or detections.occluded_edges[d, 1]):
            continue
        limits = compute_extent(cells[starts[d] : starts[d + 1]], x, y, cos, sin, 1)
        is_alongside = back < limits[0] and limits[1] < back + MAX_SIDE_LENGTH_M
        is_aligned = max(-limits[2], limits[3]) < max_offset + HEADING_STD_RAD * abs(limits[1])
        if is_alongside and is_aligned and limits[3] - limits[2] < MAX_SIDE_THICKNESS_M:
            front, right, left, is_static[d] = max(front, limits[1]), min(right, limits[2]), max(left, limits[3]), False
    along, across = (back + front) / 2, (right + left) / 2
    box[0], box[1] = x + along * cos - across * sin, y + along * sin + across * cos
    box[LENGTH], box[WIDTH] = front - back, left - right


@jit_compile
def _measure_part(track: Any, objects: Floats, grid: FreeSpaceGrid) -> bool:
    """Return whether a part's track is a pedestrian who crosses the line of sight towards the ego corridor."""
    x, y, vx, vy = track.box[0] - grid.origin[0], track.box[1] - grid.origin[1], track.mean[2], track.mean[3]
    across, speed = abs(vy * x - vx * y) / (np.hypot(x, y) + 1e-6), np.hypot(vx, vy)
    if across < max(MIN_CROSSING_SPEED_MPS, MIN_CROSSING_RATIO * speed) or speed > MAX_PEDESTRIAN_SPEED_MPS:
        return False
    if not _has_confirmed_motion(track, grid.time) or not _approaches_corridor(track.box, vx, vy, grid):
        return False
    if is_near(track.box, objects, 0.0):
        return False
    _copy_box(track.box, track.object_box)
    track.object_type, track.object_velocity[0], track.object_velocity[1] = Kind.PEDESTRIAN.value, vx, vy
    return True


@jit_compile
def _approaches_corridor(box: Floats, vx: float, vy: float, grid: FreeSpaceGrid) -> bool:
    """Return whether `box` is ahead, and is in the ego corridor or enters it within CORRIDOR_ENTRY_TIME_S."""
    cos, sin, x, y = np.cos(grid.heading), np.sin(grid.heading), box[0] - grid.origin[0], box[1] - grid.origin[1]
    offset, lateral_speed = y * cos - x * sin, vy * cos - vx * sin
    gap, closing_speed = abs(offset) - CORRIDOR_HALF_WIDTH_M, -np.sign(offset) * lateral_speed
    is_closing = closing_speed > max(MIN_CROSSING_SPEED_MPS, gap / CORRIDOR_ENTRY_TIME_S)
    return x * cos + y * sin > 0 and (gap < 0 or is_closing)


@jit_compile
def _coast_object(
    track: Any, tracks: Tracks, box: Floats, detections: Detections, is_static: Bools, grid: FreeSpaceGrid
) -> bool:
    """Extrapolate an object that was not measured in this sweep into `box`. Return whether it is reported.

    A pedestrian continues while occluded. A fast vehicle also absorbs the clusters at its predicted position.
    """
    age = grid.time - track.object_time
    vx, vy = track.object_velocity[0], track.object_velocity[1]
    _copy_box(track.object_box, box)
    box[0], box[1] = box[0] + age * vx, box[1] + age * vy
    if track.object_type == Kind.PEDESTRIAN.value:
        is_plausible = _approaches_corridor(box, vx, vy, grid)
    else:
        is_plausible = np.hypot(vx, vy) > MIN_COASTING_SPEED_MPS
        if is_plausible and _absorb_clusters(box, vx, vy, tracks, detections, is_static, grid.time):
            return True
    if track.detection >= 0:
        return False
    is_vacated = get_occupancy(grid, box[0], box[1], get_probe_height(box[HEIGHT])) == FREE
    if is_vacated or not is_plausible or _is_duplicate(track, box, tracks, grid.time):
        if track.object_type == Kind.PEDESTRIAN.value:
            track.object_time = -np.inf
        return False
    return True


@jit_compile
def _is_duplicate(track: Any, box: Floats, tracks: Tracks, time: float) -> bool:
    """Return whether an object measured at `time` is at `box`. For a pedestrian it must be a pedestrian too."""
    for t in range(len(tracks)):
        other = tracks[t]
        is_comparable = track.object_type != Kind.PEDESTRIAN.value or other.object_type == Kind.PEDESTRIAN.value
        if other.object_time == time and is_comparable:  # noqa: SIM102
            if is_near(box, other.object_box.reshape(1, BOX_COLUMN_COUNT), DUPLICATE_DISTANCE_M):
                return True
    return False


@jit_compile
def _absorb_clusters(
    box: Floats, vx: float, vy: float, tracks: Tracks, detections: Detections, is_static: Bools, time: float
) -> bool:
    """Refit `box` to the clusters in it that have not been observed to be static. Return whether there are any.

    A cluster whose own track measures the same velocity inherits the confirmation of motion.
    """
    cells, starts = detections.cells, detections.starts
    object_cells, speed, cos, sin = cells[:0], np.hypot(vx, vy), np.cos(box[2]), np.sin(box[2])
    for t in range(len(tracks)):
        other, d = tracks[t], tracks[t].detection
        if not (0 <= d < len(is_static) and is_static[d]) or is_observed_static(other):
            continue
        x, y = other.box[0] - box[0], other.box[1] - box[1]
        ahead, max_ahead = (x * vx + y * vy) / speed, max(box[LENGTH], CAR_EXTENT[0]) / 2
        is_inside = -box[LENGTH] / 2 - COASTING_TOLERANCE_M < ahead < max_ahead + COASTING_TOLERANCE_M
        is_inside &= abs(y * cos - x * sin) < max(box[WIDTH], CAR_EXTENT[2]) / 2 + FRAGMENT_MARGIN_M
        if is_inside:
            object_cells, is_static[d] = np.concatenate((object_cells, cells[starts[d] : starts[d + 1]])), False
            velocity_error = np.hypot(other.mean[2] - vx, other.mean[3] - vy)
            if other.status == CONFIRMED and velocity_error < SAME_VELOCITY_RATIO * speed:
                other.motion_time = time
    if len(object_cells):
        enclose_cells(object_cells, box[2], box)
    return len(object_cells) > 0


@jit_compile
def _estimate_heading_and_velocity(track: Any) -> tuple[float, float, float]:
    """Return heading and velocity. A vehicle drives along its box, which is often more precise than the filter."""
    is_braking = track.deceleration > MIN_DECELERATION_MPS2
    lag = FILTER_LAG_S * min(track.deceleration, MAX_DECELERATION_MPS2) if is_braking else 0.0
    scale = max(1 - lag / np.hypot(track.mean[2], track.mean[3]), 0.1)
    vx, vy = scale * track.mean[2], scale * track.mean[3]
    direction, speed = np.arctan2(vy, vx), np.hypot(vx, vy)
    slip = (direction - track.box[2] + np.pi / 4) % (np.pi / 2) - np.pi / 4
    x, y = -np.sin(direction - slip), np.cos(direction - slip)
    variance, lateral_speed = get_directional_variance(track.covariance, 2, x, y), vx * x + vy * y
    # The box of a bicycle, whose long side lies along its velocity, is too narrow to show a heading.
    is_lengthwise = abs(np.sin(direction - track.box[2])) < 0.7
    is_vehicle_sized = track.box[LENGTH] > (MIN_VEHICLE_LENGTH_M if is_lengthwise else MIN_VEHICLE_WIDTH_M)
    is_vehicle_sized |= track.box[WIDTH] > MIN_VEHICLE_WIDTH_M
    box_variance = (speed * HEADING_STD_RAD) ** 2
    if is_vehicle_sized and lateral_speed**2 < 9.0 * (variance + box_variance):
        lateral_speed *= variance / (variance + box_variance)
        return direction - slip, vx - lateral_speed * x, vy - lateral_speed * y
    if track.box[LENGTH] > FULL_SIDE_LENGTH_M and abs(np.sin(direction - slip - track.box[2])) < 0.5:
        vx, vy = _limit_slip(vx, vy, direction - slip)
    return direction - slip if track.box[LENGTH] > MIN_VEHICLE_LENGTH_M else direction, vx, vy


@jit_compile
def _classify_object(box: Floats, speed: float) -> tuple[int, tuple[float, float, float]]:
    is_fast = speed > MAX_PEDESTRIAN_SPEED_MPS
    if box[LENGTH] > MIN_VEHICLE_LENGTH_M or box[WIDTH] > MIN_VEHICLE_WIDTH_M:
        return Kind.VEHICLE.value, BUS_EXTENT if is_fast and box[HEIGHT] > MIN_BUS_HEIGHT_M else CAR_EXTENT
    if is_fast or box[LENGTH] > MIN_BICYCLE_LENGTH_M:
        return Kind.BICYCLE.value, BICYCLE_EXTENT
    return Kind.PEDESTRIAN.value, PEDESTRIAN_EXTENT


@jit_compile
def _get_occluded_limits(
    size: float, full_size: float, sensor_offset: float, is_symmetric: bool
) -> tuple[float, float]:
    """Return the limits, from a box's center, of a body of `full_size` that extends away from the sensor."""
    occluded_size = max(full_size - size, 0.0)
    back, front = is_symmetric or sensor_offset > size / 2, is_symmetric or sensor_offset < -size / 2
    return -size / 2 - FRAGMENT_MARGIN_M - occluded_size * back, size / 2 + FRAGMENT_MARGIN_M + occluded_size * front


@jit_compile
def _is_fragment(cells: Floats, height: float, box: Floats, extent: tuple[float, float, float], origin: Floats) -> bool:
    """Return whether `cells` lie in the occluded extent of `box`, as a vehicle's roof and far side do."""
    cos, sin, x, y = np.cos(box[2]), np.sin(box[2]), origin[0] - box[0], origin[1] - box[1]
    limits = compute_extent(cells, box[0], box[1], cos, sin, 1)
    is_side = limits[3] - limits[2] < MAX_SIDE_THICKNESS_M and height > box[HEIGHT] - FRAGMENT_MARGIN_M
    along, across = x * cos + y * sin, y * cos - x * sin
    is_split = is_side and box[WIDTH] < FRAGMENT_MARGIN_M and abs(across) > abs(along)  # by a post's shadow
    back, front = _get_occluded_limits(
        box[LENGTH], extent[1] if is_side and not is_split else extent[0], along, is_split
    )
    right, left = _get_occluded_limits(box[WIDTH], extent[2], across, False)
    return back < limits[0] and limits[1] < front and right < limits[2] and limits[3] < left


@jit_compile
def _find_occluding_leader(track: Any, tracks: Tracks, nearer_indices: Integers, grid: FreeSpaceGrid) -> int:
    """Return the receding vehicle that occludes all but the top of `track`, or -1.

    No ray passes under such a track, so free space cannot confirm its motion. One observed to be static has none.
    """
    is_new, origin = track.status != CONFIRMED, grid.origin
    if track.box[LENGTH] > MAX_OCCLUDED_LENGTH_M or track.motion_time == MOTION_REJECTED:
        return -1
    x, y = track.box[0] - origin[0], track.box[1] - origin[1]
    distance = np.hypot(x, y)
    x, y = x / distance, y / distance
    if not is_new and not (has_significant_speed(track) and is_receding(track.mean[2], track.mean[3], x, y)):
        return -1
    if not is_new and not is_rigid(track, origin, DYNAMIC_TOLERANCE_FACTOR):
        return -1
    for t in nearer_indices:
        if tracks[t].object_type != Kind.VEHICLE.value:
            continue
        box, vx, vy = tracks[t].object_box, tracks[t].object_velocity[0], tracks[t].object_velocity[1]
        if not 0 < (box[0] - origin[0]) * x + (box[1] - origin[1]) * y < distance or box[HEIGHT] <= 1.0:
            continue
        margin = FRAGMENT_MARGIN_M + ADJACENT_RAD * np.hypot(box[0] - origin[0], box[1] - origin[1])
        across, along = abs(np.sin(box[2]) * x - np.cos(box[2]) * y), abs(np.cos(box[2]) * x + np.sin(box[2]) * y)
        half_width = (box[LENGTH] * across + box[WIDTH] * along) / 2 + (0.0 if is_new else margin)
        is_occluder = abs((box[1] - origin[1]) * x - (box[0] - origin[0]) * y) < half_width
        offset = abs((track.box[1] - box[1]) * vx - (track.box[0] - box[0]) * vy)
        is_in_lane = offset < SAME_LANE_OFFSET_M * np.hypot(vx, vy)
        is_leader = is_occluder and is_receding(vx, vy, x, y) and _has_confirmed_motion(tracks[t], grid.time)
        if is_leader and (is_in_lane or not is_new):
            return t
    return -1
