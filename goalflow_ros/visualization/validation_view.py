"""A BGR bird's-eye view of a validation result, scaled to fit one candidate."""

import cv2
import numpy as np

from goalflow_ros.common.state import STEP_S, Bools, Bytes, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.transforms import compute_box_corners, to_local_frame
from goalflow_ros.safety.check import ValidationResult
from goalflow_ros.scene import Kind, Layer, Obstacles, World
from goalflow_ros.visualization.canvas import BirdsEyeCanvas, compute_ego_footprints, create_image, draw_text

WIDTH_PX = 1280
VIEW_HEIGHT_PX, CAPTION_HEIGHT_PX = 720, 64
ROLLOUT_MARGIN_M = 12.0
SCALE_BAR_LENGTH_M = 5

BACKGROUND_COLOR = (222, 232, 226)
CAPTION_BACKGROUND_COLOR = (255, 255, 255)
FOREGROUND_COLOR = (40, 40, 40)
ROAD_COLOR = (252, 252, 252)
LANE_COLOR = (215, 215, 215)
ROUTE_COLOR = (200, 160, 110)
RED_LIGHT_COLOR = (200, 200, 255)
VALID_COLOR, OTHER_VALID_COLOR = (60, 140, 30), (170, 215, 160)
REJECTED_COLOR, OTHER_REJECTED_COLOR = (40, 40, 210), (185, 185, 240)
VIOLATING_OBJECT_COLOR = (0, 140, 255)
OBJECT_COLORS = {Kind.VEHICLE: (175, 130, 90), Kind.PEDESTRIAN: (170, 70, 160), Kind.BICYCLE: (150, 150, 20)}
DEFAULT_OBJECT_COLOR = (120, 120, 120)


def draw_validation_result(world: World, result: ValidationResult, index: int, vehicle: VehicleSettings) -> Bytes:
    """Return an image of all rollouts, with the footprints of candidate `index` every 0.5 s and at its violation."""
    states, obstacles = result.states[index], world.obstacles
    canvas = _create_canvas(world.ego, states)
    _draw_map(canvas, world)
    canvas.draw_polylines(result.states[~result.safe], OTHER_REJECTED_COLOR)
    canvas.draw_polylines(result.states[result.safe], OTHER_VALID_COLOR)
    _draw_obstacles(canvas, obstacles)

    footprints, color = compute_ego_footprints(states, vehicle), VALID_COLOR if result.safe[index] else REJECTED_COLOR
    canvas.draw_polylines(footprints[::5], color, closed=True)
    canvas.draw_polylines([states], color, thickness=2)
    canvas.fill_polygon([footprints[0]], FOREGROUND_COLOR)
    violation = result.veto(index) or result.contact(index)
    if violation:
        step = round(violation.time / STEP_S)
        is_violating = (obstacles.id == violation.object_id) & obstacles.valid[:, step]
        corners = compute_box_corners(obstacles.pose[is_violating, step], obstacles.size[is_violating])
        canvas.draw_polylines([footprints[step]], color, thickness=3, closed=True)
        canvas.draw_polylines(corners, VIOLATING_OBJECT_COLOR, thickness=3, closed=True)
    _draw_scale_bar(canvas)

    title = (
        f"candidate {index}: {'safe' if result.safe[index] else 'vetoed'}, score {result.scores.score[index]:.3f}"
        f"    ({result.safe.sum()} of {len(result.safe)} are safe)"
    )
    return np.vstack([canvas.image, _draw_caption(title, str(violation or ""))])


def _create_canvas(ego_state: Floats, states: Floats) -> BirdsEyeCanvas:
    """Return a canvas that is centered on `states` (N, 11) and shows ROLLOUT_MARGIN_M around them."""
    points, size_px = to_local_frame(states[:, :2], ego_state), np.array([WIDTH_PX, VIEW_HEIGHT_PX])
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    pixels_per_m = float(np.min(size_px / (np.ptp(points, axis=0) + 2 * ROLLOUT_MARGIN_M)))
    ego_pixel = size_px / 2 - center * [pixels_per_m, -pixels_per_m]
    return BirdsEyeCanvas(create_image(WIDTH_PX, VIEW_HEIGHT_PX, BACKGROUND_COLOR), ego_pixel, pixels_per_m, ego_state)


def _draw_map(canvas: BirdsEyeCanvas, world: World) -> None:
    if road := world.road:
        for rings in _select_polygon_rings(road.polygons, road.layer < Layer.LANE):
            canvas.fill_polygon(rings, ROAD_COLOR)
        for rings in _select_polygon_rings(road.polygons, road.layer >= Layer.LANE):
            canvas.draw_polylines(rings, LANE_COLOR, closed=True)
    if lights := world.lights:
        for rings in _select_polygon_rings(lights.polygons, np.max(lights.red, axis=1)):
            canvas.fill_polygon(rings, RED_LIGHT_COLOR)
    if world.centerline is not None:
        canvas.draw_polylines([world.centerline], ROUTE_COLOR)


def _draw_obstacles(canvas: BirdsEyeCanvas, obstacles: Obstacles) -> None:
    for index in np.flatnonzero(obstacles.valid.any(axis=1)):
        color = OBJECT_COLORS.get(Kind(obstacles.kind[index]), DEFAULT_OBJECT_COLOR)
        poses = obstacles.pose[index, obstacles.valid[index]]
        canvas.draw_polylines([poses], color)
        canvas.fill_polygon([compute_box_corners(poses[0], obstacles.size[index])], color)


def _draw_scale_bar(canvas: BirdsEyeCanvas) -> None:
    row, length_px = VIEW_HEIGHT_PX - 12, round(SCALE_BAR_LENGTH_M * canvas.pixels_per_m)
    cv2.line(canvas.image, (12, row), (12 + length_px, row), FOREGROUND_COLOR, 2)
    draw_text(canvas.image, f"{SCALE_BAR_LENGTH_M} m", (12, row - 8), FOREGROUND_COLOR, 0.5)


def _draw_caption(*lines: str) -> Bytes:
    image = create_image(WIDTH_PX, CAPTION_HEIGHT_PX, CAPTION_BACKGROUND_COLOR)
    for line_number, line in enumerate(lines, 1):
        draw_text(image, line, (12, 26 * line_number), FOREGROUND_COLOR, 0.55)
    return image


def _select_polygon_rings(polygons: Polygons, mask: Bools) -> list[list[Floats]]:
    """Return the rings of each polygon for which `mask` is true."""
    rings = polygons.get_rings()
    return [
        [rings[ring_index] for ring_index in np.flatnonzero(polygons.ring_polygon == polygon_index)]
        for polygon_index in np.flatnonzero(mask)
    ]
