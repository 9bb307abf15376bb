"""Settings of the inputs and of their supervision."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from goalflow_ros.config.base import SettingsGroup
from goalflow_ros.config.number_lists import normalize_number_list


def _normalize_extrinsics(value: Any) -> str:
    return normalize_number_list(value, [math.inf] * 6, "a mount is six numbers: x y z roll pitch yaw")


Extrinsics = Annotated[str, BeforeValidator(_normalize_extrinsics)]


class ExtrinsicsSettings(SettingsGroup):
    points: Extrinsics = ""
    """The LiDAR in the base frame as `x y z roll pitch yaw`, m and rad. If empty, it is read from TF."""
    front: Extrinsics = ""
    """The same for the front camera's body: with all angles 0 it looks forward, upright."""
    left: Extrinsics = ""
    """The same for the left camera."""
    right: Extrinsics = ""
    """The same for the right camera."""


class BaseFrameSettings(SettingsGroup):
    x: float = Field(0.0, ge=-20, le=20)
    """Offset of the odometry's child frame ahead of the rear axle, m."""
    y: float = Field(0.0, ge=-5, le=5)
    """Its offset to the left of the vehicle's centerline, m."""
    z: float = Field(0.0, ge=-5, le=10)
    """Its height above the road, m."""


class InputSettings(SettingsGroup):
    timeout: float = Field(0.5, gt=0, le=10)
    """A sensor or the odometry is stale when its newest stamp is older than this, s."""
    frozen_camera_timeout: float = Field(3.0, gt=0, le=600)
    """A camera is frozen when it has repeated one image for this long while the vehicle moved, s."""
    light_timeout: float = Field(1.0, gt=0, le=60)
    """Autoware's traffic light states expire when their stamp is older than this. The lights then count as red, s."""
    sync_wait: float = Field(0.1, ge=0, le=1)
    """Maximum wait for the images and odometry that match a cloud; after it, older ones are used, s."""
    stop_without_optional: bool = True
    """Stop when a side camera, extra cloud or object list fails after first use. If false, continue degraded."""
    extra_clouds: int = Field(0, ge=0, le=7)
    """Number of additional LiDARs, on `points2`, `points3` and so on, which are merged into `points`."""
    sweep_time: float = Field(0.0, ge=0, le=0.5)
    """Rotation period of a LiDAR that publishes partial sweeps, s. 0 treats each message as a complete sweep."""
    deskew: Literal["auto", "always", "never"] = "auto"
    """Whether clouds with a time field are deskewed. `auto` stops once they prove to be deskewed by their driver."""
    cycle_period: float = Field(0.0, ge=0, le=1)
    """Minimum interval between planning cycles, s; clouds in between trigger none. 0 plans on every cloud."""
    filter_time: float = Field(0.1, ge=0, le=2)
    """Time constant of the filter that estimates the acceleration and the steering angle from odometry, s."""
    reliability: Literal["auto", "reliable", "best_effort"] = "auto"
    """QoS of the subscriptions. `auto` is reliable unless a publisher offers only best effort."""
    image_geometry: Literal["auto", "raw", "rectified"] = "auto"
    """`raw` uses CameraInfo's K and D, `rectified` its R and P. `auto` is rectified on topics such as `image_rect`."""
    grid_is_costmap: bool = False
    """An OccupancyGrid on `drivable_area` has Nav2's costs, so that only 100 is an obstacle, instead of 50 to 100."""
    grid_unknown_drivable: bool = False
    """Unknown cells of `drivable_area`, and the space outside it, are drivable."""
    base: BaseFrameSettings = BaseFrameSettings()
    mounts: ExtrinsicsSettings = ExtrinsicsSettings()


class SupervisionSettings(SettingsGroup):
    timeout: float = Field(0.5, gt=0, le=10)
    """The watchdog publishes a stop when a planning cycle takes longer than this, s."""
    deceleration: float = Field(4.0, gt=0, le=12)
    """Deceleration of the watchdog's stop, m/s^2. It is higher where that of the last validated plan was."""
    stuck_time: float = Field(15.0, gt=0, le=3600)
    """The vehicle is reported as stuck after this long at standstill before its destination, s."""
    scene_folder: str = ""
    """Directory for the scene file of each new stop and each call of `~/save_scene`. If empty, none is saved."""
    max_scenes: int = Field(20, ge=1, le=10000)
    """The oldest scene files in that directory are deleted beyond this number."""
