"""Checks the LiDAR by running perception on a short sequence of sweeps."""

from collections.abc import Iterator

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.inputs.snapshot import Snapshot
from goalflow_ros.messages.outputs import Level, Status
from goalflow_ros.perception.lidar.cells import CELL_SIZE_M
from goalflow_ros.world import WorldBuilder


def check_lidar(settings: Settings, snapshots: list[Snapshot]) -> Iterator[Status]:
    """Yield findings of the check `lidar` for consecutive `snapshots`."""
    builder, warning = WorldBuilder(settings), ""
    try:
        for snapshot in snapshots:
            warning = builder.update(snapshot.decode_frame()).sensor_warning
    except GoalflowError as error:
        yield Status("lidar", Level.ERROR, str(error))
        return
    model = builder.perception.sensor_model
    yield Status(
        "lidar",
        Level.OK,
        f"field of view {model.field_of_view.mean() * 360:.0f} degrees; resolution ahead "
        f"{np.degrees(model.azimuth_resolution):.2f} degrees in azimuth and "
        f"{np.degrees(model.elevation_resolution):.2f} in elevation",
    )
    if settings.inputs.deskew == "auto" and not snapshots[-1].clouds[0].deskew_detector.needs_deskew:
        yield Status("lidar", Level.WARN, "the driver has already deskewed the cloud; set inputs.deskew to never")
    if warning:
        yield Status("lidar", Level.WARN, warning)
    if len(positions := builder.perception.attachments.get_positions()):
        yield Status("lidar", Level.WARN, _describe_attachments(positions, settings.vehicle))


def _describe_attachments(positions: Floats, vehicle: VehicleSettings) -> str:
    x, y = positions.T
    overhangs = np.max([x - vehicle.front, -vehicle.rear - x, np.abs(y) - vehicle.width / 2], axis=0)
    index = overhangs.argmax()
    return (
        f"returns travel with the vehicle, the farthest at x = {x[index]:.1f} m, y = {y[index]:.1f} m from the "
        f"rear axle; they are obstacles until it has moved, so set world.body_margin to "
        f"{overhangs[index] + CELL_SIZE_M:.1f}"
    )
