"""Fitting a route to the vehicle's footprint."""

import numpy as np
import pytest
import shapely

from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.maps.route_fitting import fit_route
from goalflow_ros.visualization.canvas import compute_ego_footprints


def create_turn(radius_m, sign):
    arc = radius_m * (np.exp(1j * np.linspace(-np.pi / 2, 0, 30)) + 1j)
    points = np.r_[-30, arc, arc[-1] + 30j]
    return np.c_[points.real, sign * points.imag]


def compute_max_overhang(points, road):
    line = Polyline(points)
    corners = compute_ego_footprints(line.interpolate_poses(np.arange(5, line.length - 5, 0.25)), VehicleSettings())
    return shapely.distance(road, shapely.points(corners)).max()


@pytest.mark.parametrize("sign", [1, -1])
def test_fit_route_keeps_footprint_inside_narrow_turn(sign):
    points = create_turn(9.0, sign)
    road = shapely.LineString(points).buffer(1.7, cap_style="flat")
    fitted = fit_route(points, road, VehicleSettings())
    assert compute_max_overhang(points, road) > 0.2
    assert compute_max_overhang(fitted, road) == 0
    assert fitted[[0, -1]] == pytest.approx(points[[0, -1]], abs=0.05)


def test_fit_route_widens_turn_below_turning_radius():
    points = create_turn(4.0, 1)
    line = Polyline(fit_route(points, shapely.box(-50, -50, 50, 50), VehicleSettings()))
    headings = line.interpolate_poses(np.arange(line.length))[:, 2]
    assert np.abs(np.diff(headings)).max() < 1 / 5.5


def test_fit_route_returns_feasible_route_unchanged():
    points = create_turn(20.0, 1)
    assert fit_route(points, shapely.LineString(points).buffer(3), VehicleSettings()) is points


@pytest.mark.parametrize("sign", [1, -1])
def test_fit_route_leaves_clearance_for_cutting_corner(sign):
    corner = np.array([[-40.0, 0.0], [0.0, 0.0], [40 * np.cos(0.4), sign * 40 * np.sin(0.4)]])
    line = shapely.LineString(corner)
    road = line.buffer(sign * 1.6, single_sided=True) | line.buffer(-sign * 5, single_sided=True).buffer(0.01)
    fitted = fit_route(shapely.get_coordinates(line.segmentize(1.0)), road, VehicleSettings())
    smoothed = np.mean(np.lib.stride_tricks.sliding_window_view(fitted, 13, axis=0), axis=-1)
    assert compute_max_overhang(smoothed, road) == 0
