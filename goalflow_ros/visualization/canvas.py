"""Drawing primitives for bird's-eye views. Colors are in the channel order of the image."""

from collections.abc import Iterable

import cv2
import numpy as np

from goalflow_ros.common.state import Bytes, Floats, Integers
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame

Color = tuple[int, int, int]

SUBPIXEL_BITS = 4  # fractional bits of OpenCV's fixed-point coordinates
MAX_FIXED_POINT_COORDINATE = 2**26  # keeps OpenCV's int32 arithmetic from overflowing
FONT = cv2.FONT_HERSHEY_SIMPLEX


class BirdsEyeCanvas:
    """Draws on `image` in metric coordinates, with the ego heading to the right and its rear axle at `ego_pixel`.

    Points (..., 2 or more) are in the frame in which the ego has `ego_pose`, or in the axle frame if that is None.
    """

    def __init__(
        self, image: Bytes, ego_pixel: Floats | Integers, pixels_per_m: float, ego_pose: Floats | None = None
    ) -> None:
        self.image, self.pixels_per_m = image, pixels_per_m
        self._ego_pixel, self._ego_pose = ego_pixel, ego_pose

    def draw_polylines(self, lines: Iterable[Floats], color: Color, thickness: int = 1, closed: bool = False) -> None:
        pixels = [self._to_fixed_point(line) for line in lines]
        cv2.polylines(self.image, pixels, closed, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)

    def fill_polygon(self, rings: Iterable[Floats], color: Color, antialiased: bool = True) -> None:
        """Fill the polygon whose exterior and holes are `rings`."""
        pixels = [self._to_fixed_point(ring) for ring in rings]
        cv2.fillPoly(self.image, pixels, color, cv2.LINE_AA if antialiased else cv2.LINE_8, SUBPIXEL_BITS)

    def draw_circle(self, center: Floats, radius_px: int, color: Color, thickness: int) -> None:
        pixel = self._to_fixed_point(center).tolist()
        cv2.circle(self.image, pixel, radius_px << SUBPIXEL_BITS, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)

    def draw_points(self, points: Floats, color: Color) -> None:
        """Set one pixel for each of `points` (N, 2 or more)."""
        columns, rows = (self._to_fixed_point(points) >> SUBPIXEL_BITS).T
        height, width = self.image.shape[:2]
        is_visible = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
        self.image[rows[is_visible], columns[is_visible]] = color

    def _to_fixed_point(self, points: Floats) -> np.ndarray:
        """Return the columns and rows (..., 2) of `points`, with SUBPIXEL_BITS fractional bits."""
        xy = points[..., :2] if self._ego_pose is None else to_local_frame(points[..., :2], self._ego_pose)
        pixels = (self._ego_pixel + xy * [self.pixels_per_m, -self.pixels_per_m]) * 2**SUBPIXEL_BITS
        return np.clip(pixels, -MAX_FIXED_POINT_COORDINATE, MAX_FIXED_POINT_COORDINATE).astype(np.int32)


def create_image(width: int, height: int, color: Color) -> Bytes:
    # Tiling whole rows is faster than broadcasting along the channel axis.
    return np.tile(np.array(color * width, np.uint8), (height, 1)).reshape(height, width, 3)


def draw_text(image: Bytes, text: str, origin_px: tuple[int, int], color: Color, font_scale: float) -> int:
    """Draw `text` with its lower left corner at `origin_px`, and return its width in pixels."""
    cv2.putText(image, text, origin_px, FONT, font_scale, color, 1, cv2.LINE_AA)
    return cv2.getTextSize(text, FONT, font_scale, 1)[0][0]


def compute_ego_footprints(poses: Floats, vehicle: VehicleSettings) -> Floats:
    """Return the vehicle's corners (..., 4, 2) at the rear-axle `poses` (..., 3 or more)."""
    return compute_box_corners(advance_poses(poses, vehicle.center), np.array([vehicle.length, vehicle.width]))
