"""Builds the drivable area and the junction and lane polygons from lane segments."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Final

import numpy as np
import shapely

from goalflow_ros.common.state import Floats
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.maps.lanes import NO_INDEX, RoadSurfaces
from goalflow_ros.maps.segments import LaneSegment
from goalflow_ros.scene import Layer

LANE_CLOSING_RADIUS_M: Final = 0.1  # a morphological closing fills gaps of up to twice its radius
SIMPLIFY_TOLERANCE_M: Final = 0.03


def build_surfaces(
    segments: Sequence[LaneSegment], paved_outlines: Iterable[tuple[Floats, int]], junction_closing_radius_m: float
) -> RoadSurfaces:
    """`paved_outlines` are drivable areas that are no driving lanes: a ring (V, 2) and its junction or NO_INDEX."""
    outlines = [*((segment.outline, segment.junction) for segment in segments), *paved_outlines]
    polygons = create_polygons([outline for outline, _ in outlines])
    polygons_by_junction = defaultdict(list)
    for (_, junction), polygon in zip(outlines, polygons, strict=True):
        polygons_by_junction[junction].append(polygon)
    road_polygons = polygons_by_junction.pop(NO_INDEX, [])
    junctions = [
        _close_gaps(shapely.union_all(members), junction_closing_radius_m) for members in polygons_by_junction.values()
    ]
    overlapping = _buffer_geometry(np.array(road_polygons + junctions), LANE_CLOSING_RADIUS_M / 10)
    surfaces = [(_close_gaps(shapely.union_all(overlapping), LANE_CLOSING_RADIUS_M), Layer.DRIVABLE_AREA, NO_INDEX)]
    surfaces += [(junction, Layer.INTERSECTION, NO_INDEX) for junction in junctions]
    surfaces += [
        (polygon, Layer.LANE if segment.junction == NO_INDEX else Layer.LANE_CONNECTOR, segment.carriageway)
        for segment, polygon in zip(segments, polygons, strict=False)
    ]
    geometries, layers, carriageway_ids = map(np.array, zip(*surfaces, strict=True))
    parts, surface_indices = shapely.get_parts(geometries, return_index=True)
    has_area = shapely.area(parts) > 0
    surface_indices = surface_indices[has_area]
    return RoadSurfaces(
        Polygons.from_shapely(parts[has_area]), layers[surface_indices], carriageway_ids[surface_indices]
    )


def create_polygons(outlines: Sequence[Floats]) -> np.ndarray:
    """Return a valid, simplified shapely geometry for each ring (V >= 3, 2)."""
    ring_indices = np.repeat(np.arange(len(outlines)), [len(outline) for outline in outlines])
    polygons = shapely.polygons(shapely.linearrings(np.concatenate(outlines), indices=ring_indices))
    return shapely.buffer(shapely.simplify(polygons, SIMPLIFY_TOLERANCE_M), 0)  # repairs self-intersections


def _close_gaps(geometry: shapely.Geometry, radius_m: float) -> shapely.Geometry:
    """Apply a morphological closing: a dilation by `radius_m`, then an erosion."""
    return _buffer_geometry(_buffer_geometry(geometry, radius_m), -radius_m).simplify(SIMPLIFY_TOLERANCE_M)


def _buffer_geometry(geometry: Any, distance_m: float) -> Any:
    return shapely.buffer(geometry, distance_m, join_style="mitre", mitre_limit=2.0)
