"""Scan patterns of common spinning and solid-state LiDARs, for 10 sweeps per second."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, Protocol

import numpy as np

from goalflow_ros.common.state import STEP_S, Floats
from goalflow_ros.simulation.sensors.rig import compute_ray_directions, create_standard_rig

DENSE_HALF_ANGLE_DEG: Final = 30.0
SIDE_AZIMUTH_STEP_DEG: Final = 1.0  # outside that angle azimuths are subsampled to this step, to reduce the ray count


class LidarPattern(Protocol):
    def get_rays(self, time: float) -> tuple[Floats, Floats]:
        """Return the unit directions (blocks, rays, 3) in the axle frame of the sweep that ends at `time` s, and the
        fraction (blocks,) of the sweep at which each block fires."""


@dataclass(frozen=True)
class RasterPattern:
    """Fixed beams that sweep counter-clockwise over the field of view."""

    elevations_deg: Floats
    azimuth_step_deg: float
    field_of_view_deg: float = 360.0

    @cached_property
    def _rays(self) -> tuple[Floats, Floats]:
        azimuths = np.arange(-self.field_of_view_deg / 2, self.field_of_view_deg / 2, self.azimuth_step_deg)
        stride = max(int(SIDE_AZIMUTH_STEP_DEG / self.azimuth_step_deg), 1)
        azimuths = azimuths[(np.abs(azimuths) < DENSE_HALF_ANGLE_DEG) | (np.arange(len(azimuths)) % stride == 0)]
        directions = compute_ray_directions(np.radians(azimuths)[:, None], np.radians(self.elevations_deg))
        return directions, azimuths / self.field_of_view_deg + 0.5

    def get_rays(self, time: float) -> tuple[Floats, Floats]:
        return self._rays


@dataclass(frozen=True)
class RosettePattern:
    """Two counter-rotating prisms, whose pattern does not repeat from one sweep to the next."""

    field_of_view_deg: float = 70.0
    frequencies_hz: tuple[float, float] = (301.7, -183.3)
    shape: tuple[int, int] = (100, 240)  # blocks, and rays in each

    def get_rays(self, time: float) -> tuple[Floats, Floats]:
        fractions = np.linspace(0, 1, self.shape[0] * self.shape[1], endpoint=False).reshape(self.shape)
        phases = 2j * np.pi * (time + (fractions - 1) * STEP_S)
        angles = sum(np.exp(frequency * phases) for frequency in self.frequencies_hz)
        angles = np.radians(self.field_of_view_deg / 4) * np.asarray(angles)
        return compute_ray_directions(angles.real, angles.imag), fractions.mean(axis=1)


LIDAR_PATTERNS: Final[dict[str, LidarPattern]] = {
    "16 beams": RasterPattern(np.linspace(-15, 15, 16), 0.2),
    "32 beams, uniform": RasterPattern(np.linspace(-30.67, 10.67, 32), 1 / 3),
    "32 beams, dense horizon": RasterPattern(np.degrees(create_standard_rig().elevations), 0.2),
    "64 beams": RasterPattern(np.degrees(create_standard_rig(ray_count=64 * 1800).elevations), 0.2),
    "128 beams": RasterPattern(np.linspace(-22.5, 22.5, 128), 360 / 1024),
    "solid-state raster": RasterPattern(np.linspace(-12.5, 12.5, 84), 0.2, 120.0),
    "solid-state rosette": RosettePattern(),
}
