"""Draws a whole map from above, with x to the right and y up."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import numpy as np
import shapely
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.maps.lanes import Lanes, StopType
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.visualization.canvas import BirdsEyeCanvas, Color, create_image, draw_text

MAX_SIZE_PX: Final = 2000
MIN_WIDTH_PX: Final = 1000  # for the legend
MARGIN_PX: Final = 60
ARROW_SIZE_PX: Final = 5
ARROW_SPACING_PX: Final = 90
SOFTWARE_NAME: Final = "goalflow map"
BACKGROUND_COLOR: Final = (255, 255, 255)
ROAD_COLOR: Final = (214, 214, 214)
TEXT_COLOR: Final = (30, 30, 30)
COLOR_BY_LABEL: Final[dict[str, Color]] = {
    "lane": (90, 90, 90),
    "junction lane": (70, 130, 200),
    "dead end": (0, 0, 0),
    "light": (220, 30, 30),
    "stop": (150, 40, 170),
    "yield": (235, 150, 0),
    "successful route": (20, 160, 70),
    "failed route": (255, 60, 170),
}


def draw_map(hd_map: HdMap, paths: Sequence[tuple[Floats, bool]] = ()) -> bytes:
    """Return a PNG. `paths` are driven points (K, 2), each with whether its episode was a success."""
    lanes, surfaces = hd_map.graph.lanes, hd_map.surfaces
    points = np.concatenate([surfaces.polygons.xy, lanes.poses[:, :2]])
    lower, upper = points.min(axis=0), points.max(axis=0)
    pixels_per_m = (MAX_SIZE_PX - 2 * MARGIN_PX) / max(*(upper - lower), 1.0)
    width, height = ((upper - lower) * pixels_per_m).astype(int) + 2 * MARGIN_PX
    image = create_image(max(width, MIN_WIDTH_PX), height, BACKGROUND_COLOR)
    canvas = BirdsEyeCanvas(image, np.array([MARGIN_PX, height - MARGIN_PX]), pixels_per_m, np.r_[lower, 0.0])
    for polygon in shapely.get_parts(surfaces.drivable_area):
        canvas.fill_polygon(map(shapely.get_coordinates, shapely.get_rings(polygon)), ROAD_COLOR)
    _draw_lanes(canvas, lanes)
    for path, is_success in paths:
        color = COLOR_BY_LABEL["successful route" if is_success else "failed route"]
        canvas.draw_polylines([path], color, 2)
        canvas.draw_circle(path[-1], 7, color, 2)
    for line in sorted(lanes.stop_lines, key=lambda line: line.type == StopType.LIGHT):
        canvas.draw_polylines([line.get_zone_corners()[[0, 3]]], COLOR_BY_LABEL[line.type.name.lower()], 3)
    column = MARGIN_PX
    for label, color in COLOR_BY_LABEL.items():
        column += draw_text(image, label, (column, 30), color, 0.55) + 24
    extent = f"x from {lower[0]:.0f} to {upper[0]:.0f} m (right), y from {lower[1]:.0f} to {upper[1]:.0f} m (up)"
    draw_text(image, extent, (MARGIN_PX, height - 20), TEXT_COLOR, 0.55)
    metadata, output = PngInfo(), io.BytesIO()
    metadata.add_text("Software", SOFTWARE_NAME)
    Image.fromarray(image).save(output, "PNG", pnginfo=metadata)
    return output.getvalue()


def is_map_drawing(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Software") == SOFTWARE_NAME
    except (OSError, Image.DecompressionBombError):
        return False


def _draw_lanes(canvas: BirdsEyeCanvas, lanes: Lanes) -> None:
    """Draw every link, arrowheads in the driving direction, and a dot on each node without a successor."""
    sources = lanes.links[:, 0]
    for label, is_selected in (("lane", ~lanes.in_junction[sources]), ("junction lane", lanes.in_junction[sources])):
        canvas.draw_polylines(lanes.poses[lanes.links[is_selected]], COLOR_BY_LABEL[label])
    arrowhead = np.array([[-1, 0.6], [0, 0], [-1, -0.6]]) * ARROW_SIZE_PX / canvas.pixels_per_m
    poses = lanes.poses[~lanes.in_junction][:: int(ARROW_SPACING_PX / canvas.pixels_per_m) + 1]
    canvas.draw_polylines((to_parent_frame(arrowhead, pose) for pose in poses), COLOR_BY_LABEL["lane"])
    for pose in np.delete(lanes.poses, sources, axis=0):
        canvas.draw_circle(pose, 3, COLOR_BY_LABEL["dead end"], -1)
