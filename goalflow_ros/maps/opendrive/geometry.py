"""Evaluates a road's reference line and its piecewise cubic polynomials. A *station* is OpenDRIVE's coordinate `s`."""

from collections.abc import Sequence
from typing import Final
from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import polynomial

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import HEADING, Floats
from goalflow_ros.geometry.polyline import compute_arc_lengths
from goalflow_ros.geometry.transforms import to_parent_frame
from goalflow_ros.maps.xml_document import read_float

TABLE_SPACING_M: Final = 0.2  # linear interpolation then deviates by 1 mm from an arc of 5 m radius
MIN_TABLE_ROW_COUNT: Final = 8
SHAPE_TAGS: Final = ("line", "arc", "spiral", "poly3", "paramPoly3")


class ReferenceLine:
    """The plan view of a road as a table of poses by station."""

    def __init__(self, road: Element) -> None:
        geometries = sorted(road.iterfind("planView/geometry"), key=lambda geometry: read_float(geometry, "s"))
        tables = [_tabulate_geometry(geometry) for geometry in geometries if read_float(geometry, "length") > 0]
        if not tables:
            raise GoalflowError("<planView> has no <geometry> of positive length, which OpenDRIVE requires")
        table = np.concatenate(tables)
        self._stations, self._poses = np.maximum.accumulate(table[:, 0]), table[:, 1:]
        self._poses[:, HEADING] = np.unwrap(self._poses[:, HEADING])

    def interpolate_poses(self, stations: Floats) -> Floats:
        """Return the poses (K, 3) in the map frame. The heading is not wrapped."""
        return np.column_stack([np.interp(stations, self._stations, column) for column in self._poses.T])


class PiecewiseCubic:
    """Records with the coefficients a to d, each valid from its start to the next. The value before the first is 0."""

    def __init__(self, records: Sequence[Element], start_attribute: str) -> None:
        rows = [[read_float(record, name, 0.0) for name in (start_attribute, *"abcd")] for record in records]
        rows.sort(key=lambda row: row[0])
        self._table = np.array([[0.0] * 5, *rows])

    def compute_values(self, stations: Floats) -> Floats:
        start, a, b, c, d = self._table[self._table[1:, 0].searchsorted(stations, side="right")].T
        distances = stations - start
        return a + distances * (b + distances * (c + distances * d))


def _tabulate_geometry(geometry: Element) -> Floats:
    """Return rows (K, 4) of station, x, y and heading."""
    start, length, *origin = (read_float(geometry, name) for name in ("s", "length", "x", "y", "hdg"))
    shape = next((child for child in geometry if child.tag in SHAPE_TAGS), None)
    if shape is None:
        raise GoalflowError(f"<geometry> at s={start:g} has none of the shapes {', '.join(SHAPE_TAGS)}")
    if shape.tag == "line":
        distances, poses = np.array([0.0, length]), np.array([[0.0, 0.0, 0.0], [length, 0.0, 0.0]])
    else:
        distances = np.linspace(0.0, length, int(length / TABLE_SPACING_M) + MIN_TABLE_ROW_COUNT)
        poses = (_sample_clothoid if shape.tag in ("arc", "spiral") else _sample_cubic_curve)(shape, distances)
    return np.column_stack([start + distances, to_parent_frame(poses, np.array(origin))])


def _sample_clothoid(shape: Element, distances: Floats) -> Floats:
    """Return local poses (K, 3), integrated as one arc per step. Fresnel integrals are unstable near an arc."""
    names = ("curvature", "curvature") if shape.tag == "arc" else ("curvStart", "curvEnd")
    start_curvature, end_curvature = (read_float(shape, name) for name in names)
    headings = distances * (start_curvature + (end_curvature - start_curvature) * distances / (2 * distances[-1]))
    turns = np.diff(headings)
    chords = np.diff(distances) * np.sinc(turns / (2 * np.pi)) * np.exp(1j * (headings[:-1] + turns / 2))
    points = np.concatenate([[0], np.cumsum(chords)])
    return np.column_stack([points.real, points.imag, headings])


def _sample_cubic_curve(shape: Element, distances: Floats) -> Floats:
    """Return local poses (K, 3) of a poly3 or paramPoly3, whose parameter is not the arc length."""
    is_parametric = shape.tag == "paramPoly3"
    if is_parametric:
        coefficients = np.array([[read_float(shape, name + axis) for axis in "UV"] for name in "abcd"])
    else:
        coefficients = np.column_stack([[0, 1, 0, 0], [read_float(shape, name) for name in "abcd"]])
    parameters = distances / distances[-1] if is_parametric and shape.get("pRange") != "arcLength" else distances
    arc_lengths = compute_arc_lengths(polynomial.polyval(parameters, coefficients).T)
    # A paramPoly3 ends with its parameter range, and a poly3 at its declared length.
    targets = distances * arc_lengths[-1] / distances[-1] if is_parametric else distances
    parameters = np.interp(targets, arc_lengths, parameters)
    u_rate, v_rate = polynomial.polyval(parameters, polynomial.polyder(coefficients))
    return np.column_stack([*polynomial.polyval(parameters, coefficients), np.arctan2(v_rate, u_rate)])
