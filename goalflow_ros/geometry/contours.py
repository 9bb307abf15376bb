"""Vectorization of a binary mask into polygons with holes, by border following (Suzuki and Abe)."""

from typing import Final, NamedTuple

import cv2
import numpy as np

from goalflow_ros.common.state import Bools, Integers

MIN_RING_VERTEX_COUNT: Final = 3


class MaskRings(NamedTuple):
    """Rings in the layout of `Polygons`: each exterior ring is followed by its holes."""

    vertices: Integers  # (V, 2) column and row of border cells
    ring_start: Integers  # (R + 1,) int32 offsets into `vertices`
    ring_polygon: Integers  # (R,) int32 polygon index of each ring
    polygon_count: int


def trace_mask_rings(mask: Bools, tolerance_cells: float = 0.0) -> MaskRings:
    """Return the borders of the 8-connected true regions of `mask` (rows, columns), without degenerate regions.

    A positive `tolerance_cells` simplifies each ring with the Douglas-Peucker algorithm, unless it would degenerate.
    """
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parents = hierarchy[0, :, 3] if contours else np.zeros(0, int)
    polygons: dict[int, list[np.ndarray]] = {}  # by the contour index of the exterior ring
    for index in np.argsort(parents, kind="stable"):  # exterior rings have the parent -1, so they precede holes
        ring = contours[index][:, 0]
        if tolerance_cells > 0:
            simplified = cv2.approxPolyDP(contours[index], tolerance_cells, closed=True)[:, 0]
            ring = simplified if len(simplified) >= MIN_RING_VERTEX_COUNT else ring
        if parents[index] in polygons:
            polygons[parents[index]].append(ring)
        elif parents[index] < 0 and len(ring) >= MIN_RING_VERTEX_COUNT:
            polygons[index] = [ring]
    rings = [ring for polygon in polygons.values() for ring in polygon]
    return MaskRings(
        np.concatenate(rings) if rings else np.zeros((0, 2), np.int32),
        np.cumsum([0, *map(len, rings)], dtype=np.int32),
        np.array([index for index, polygon in enumerate(polygons.values()) for _ in polygon], dtype=np.int32),
        len(polygons),
    )
