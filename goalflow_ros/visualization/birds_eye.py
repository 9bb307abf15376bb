"""RGB bird's-eye views of a planning cycle and of the simulator's ground truth, at a fixed scale."""

import cv2
import numpy as np

from goalflow_ros.common.state import SPEED, Bytes, Floats
from goalflow_ros.config import Settings
from goalflow_ros.frame import Camera, Frame
from goalflow_ros.geometry.transforms import compute_box_corners, to_local_frame
from goalflow_ros.planning.types import Plan, PlannerDebugInfo
from goalflow_ros.scene import Boxes, RoadMap, World
from goalflow_ros.visualization.canvas import BirdsEyeCanvas, compute_ego_footprints, create_image, draw_text

WIDTH_PX = 768
CAMERA_HEIGHT_PX, VIEW_HEIGHT_PX, CAPTION_HEIGHT_PX = 144, 330, 46
PIXELS_PER_M = 8.5
EGO_PIXEL = np.array([170, VIEW_HEIGHT_PX // 2])
FONT_SCALE = 0.45
DRAWN_GOAL_COUNT = 80  # the goal points with the highest scores
MAX_POINT_HEIGHT_M = 2.5

BACKGROUND_COLOR = (16, 19, 26)
FOREGROUND_COLOR = (228, 233, 242)
ROAD_COLOR = (36, 41, 52)
ROUTE_COLOR = (96, 110, 190)
DYNAMIC_OBJECT_COLOR = (255, 170, 60)
VALID_COLOR = (70, 200, 120)
REJECTED_COLOR = (240, 80, 80)
EGO_COLOR = (80, 215, 255)
HIGH_SCORE_COLOR = (255, 235, 90)
LOW_SCORE_COLOR = (110, 60, 150)
DESTINATION_COLOR = (255, 110, 210)
# The minimum and maximum height in m, and the color, of ground, curb and obstacle points.
POINT_HEIGHT_BANDS = ((-np.inf, 0.07, (70, 78, 96)), (0.07, 0.3, (112, 124, 146)), (0.3, np.inf, FOREGROUND_COLOR))
LEGEND = {
    "cloud": FOREGROUND_COLOR,
    "moving": DYNAMIC_OBJECT_COLOR,
    "goal scores": HIGH_SCORE_COLOR,
    "safe": VALID_COLOR,
    "vetoed": REJECTED_COLOR,
    "chosen path": EGO_COLOR,
    "route": ROUTE_COLOR,
    "destination": DESTINATION_COLOR,
}


def draw_cycle(frame: Frame, plan: Plan, settings: Settings) -> Bytes:
    """Return the three camera images, the bird's-eye view and a caption, stacked vertically."""
    thumbnails = np.hstack([_create_thumbnail(frame.cameras.get(name)) for name in ("left", "front", "right")])
    return np.vstack([thumbnails, _draw_plan(frame, plan, settings), _draw_caption(frame, plan)])


def draw_ground_truth(
    ego_state: Floats, boxes: Boxes, road: RoadMap, route: Floats, planned_states: Floats | None, caption: str
) -> Bytes:
    """Return a view of the simulator's state. All inputs are in the odometry frame, and the first box is the ego."""
    canvas = _create_canvas(ego_state)
    _draw_road(canvas, road)
    canvas.draw_polylines([route], ROUTE_COLOR)
    ego_footprint, *footprints = compute_box_corners(boxes.pose, boxes.size)
    for footprint, speed in zip(footprints, np.hypot(*boxes.velocity[1:].T), strict=True):
        canvas.draw_polylines([footprint], DYNAMIC_OBJECT_COLOR if speed > 0 else FOREGROUND_COLOR, closed=True)
    canvas.draw_polylines([ego_footprint], EGO_COLOR, closed=True)
    if planned_states is not None:
        canvas.draw_polylines([planned_states], EGO_COLOR, thickness=2)
    _draw_status_line(canvas.image, ego_state, caption)
    return canvas.image


def _create_canvas(ego_pose: Floats | None = None) -> BirdsEyeCanvas:
    return BirdsEyeCanvas(create_image(WIDTH_PX, VIEW_HEIGHT_PX, BACKGROUND_COLOR), EGO_PIXEL, PIXELS_PER_M, ego_pose)


def _draw_plan(frame: Frame, plan: Plan, settings: Settings) -> Bytes:
    canvas = _create_canvas()
    if plan.debug_info is None:
        _draw_cloud(canvas, frame.points)
    else:
        _draw_world(canvas, plan.debug_info.world)
        _draw_candidates(canvas, plan.debug_info)
    canvas.draw_polylines([to_local_frame(plan.trajectory.states, frame.state)], EGO_COLOR, thickness=2)
    canvas.draw_polylines([compute_ego_footprints(np.zeros(3), settings.vehicle)], EGO_COLOR, closed=True)
    canvas.draw_circle(to_local_frame(frame.destination, frame.state), 7, DESTINATION_COLOR, thickness=2)
    return canvas.image


def _draw_road(canvas: BirdsEyeCanvas, road: RoadMap) -> None:
    for rings in road.get_drivable_outlines():
        canvas.fill_polygon(rings, ROAD_COLOR, antialiased=False)


def _draw_world(canvas: BirdsEyeCanvas, world: World) -> None:
    if world.road is not None:
        _draw_road(canvas, world.road)
    if world.cloud is not None:
        _draw_cloud(canvas, world.cloud)
    if world.centerline is not None:
        canvas.draw_polylines([world.centerline], ROUTE_COLOR)
    is_dynamic = world.obstacles.velocity[:, 0].any(axis=1)
    poses, sizes = world.obstacles.pose[is_dynamic], world.obstacles.size[is_dynamic]
    canvas.draw_polylines(compute_box_corners(poses[:, 0], sizes), DYNAMIC_OBJECT_COLOR, closed=True)
    canvas.draw_polylines(poses[:, [0, 10]], DYNAMIC_OBJECT_COLOR)  # the predicted displacement in 1 s


def _draw_cloud(canvas: BirdsEyeCanvas, points: Floats) -> None:
    heights = points[:, 2]
    for min_height, max_height, color in POINT_HEIGHT_BANDS:
        is_in_band = (heights > min_height) & (heights <= max_height) & (heights < MAX_POINT_HEIGHT_M)
        canvas.draw_points(points.compress(is_in_band, axis=0), color)


def _draw_candidates(canvas: BirdsEyeCanvas, debug_info: PlannerDebugInfo) -> None:
    if debug_info.detected_lane is not None:
        canvas.draw_polylines([debug_info.detected_lane], ROUTE_COLOR)
    goal_points = debug_info.vocabulary[np.argsort(debug_info.goal_scores)[-DRAWN_GOAL_COUNT:]]
    for weight, point in zip(np.linspace(0, 1, len(goal_points)) ** 3, goal_points, strict=True):
        channels = zip(LOW_SCORE_COLOR, HIGH_SCORE_COLOR, strict=True)
        red, green, blue = (round(low + weight * (high - low)) for low, high in channels)
        canvas.draw_circle(point, 2, (red, green, blue), cv2.FILLED)
    is_finite = np.isfinite(debug_info.rollouts).all(axis=(1, 2))
    for mask, color, thickness in ((~debug_info.safe, REJECTED_COLOR, 2), (debug_info.safe, VALID_COLOR, 5)):
        # The candidates of one goal point nearly coincide, so a subset is drawn, wider than the selected trajectory.
        rollouts = debug_info.rollouts[mask & is_finite, ::4]
        canvas.draw_polylines([*rollouts[:-24:16], *rollouts[-24:]], color, thickness)
    canvas.draw_circle(debug_info.goal_point, 6, HIGH_SCORE_COLOR, thickness=1)


def _create_thumbnail(camera: Camera | None) -> Bytes:
    size = WIDTH_PX // 3, CAMERA_HEIGHT_PX
    if camera is None:
        return create_image(*size, BACKGROUND_COLOR)
    stride = max(1, len(camera.image) // (2 * CAMERA_HEIGHT_PX))
    thumbnail = cv2.resize(camera.image[::stride, ::stride], size, interpolation=cv2.INTER_AREA)
    return np.asarray(thumbnail[..., :3] if camera.order == "rgb" else thumbnail[..., 2::-1], dtype=np.uint8)


def _draw_caption(frame: Frame, plan: Plan) -> Bytes:
    image = create_image(WIDTH_PX, CAPTION_HEIGHT_PX, BACKGROUND_COLOR)
    _draw_status_line(image, frame.state, f"plan: {plan.source.value}   {plan.reason}")
    column = 8
    for label, color in LEGEND.items():
        column += draw_text(image, label, (column, 37), color, FONT_SCALE) + 22
    return image


def _draw_status_line(image: Bytes, ego_state: Floats, text: str) -> None:
    draw_text(image, f"{ego_state[SPEED]:4.1f} m/s   {text}", (8, 17), FOREGROUND_COLOR, FONT_SCALE)
