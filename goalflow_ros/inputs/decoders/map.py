"""Decoders for the OpenDRIVE map and the traffic lights. These messages have no header and are in the frame `map`."""

import threading
from typing import Any, Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.map import MapSettings
from goalflow_ros.inputs.decoders.primitives import matrix_to_planar_pose, pose_to_matrix, read_pose, require_finite
from goalflow_ros.inputs.errors import InputError, InputErrorType, InvalidMessageError
from goalflow_ros.maps.lane_graph import LaneGraph
from goalflow_ros.maps.loading import load_hd_map, load_map
from goalflow_ros.maps.map_input import HdMap
from goalflow_ros.maps.stop_lines import LightState, TriggerVolume

MAP_FRAME: Final = "map"
MAP_LOADING_ERROR: Final = InputError(InputErrorType.LOADING, "loading")
MAX_LIGHT_COUNT: Final = 5_000
MAX_TRIGGER_SIZE_M: Final = 100.0


def read_trigger_volumes(message: Any) -> list[TriggerVolume]:
    """Decode a CarlaTrafficLightInfoList."""
    lights = message.traffic_lights
    if len(lights) > MAX_LIGHT_COUNT:
        raise InvalidMessageError(f"there are {len(lights):,} lights; the limit is {MAX_LIGHT_COUNT:,}")
    return [_read_trigger_volume(light) for light in lights]


def read_light_states(message: Any) -> dict[int, LightState]:
    """Decode a CarlaTrafficLightStatusList into the state of each light id."""
    return {light.id: LightState(min(light.state, LightState.UNKNOWN)) for light in message.traffic_lights}


def _read_trigger_volume(light: Any) -> TriggerVolume:
    pose = read_pose(light.transform.position, light.transform.orientation, f"the pose of light {light.id}")
    center, size = light.trigger_volume.center, light.trigger_volume.size
    values = require_finite([center.x, center.y, center.z, size.x, size.y], f"the trigger volume of light {light.id}")
    offset_m, size_m = values[:3], np.abs(values[3:])
    if size_m.max() > MAX_TRIGGER_SIZE_M:
        raise InvalidMessageError(
            f"the trigger volume of light {light.id} is {size_m.max():.0f} m long; "
            f"the limit is {MAX_TRIGGER_SIZE_M:.0f} m"
        )
    transform = pose_to_matrix(pose)
    transform[:3, 3] += transform[:3, :3] @ offset_m
    return TriggerVolume(light.id, matrix_to_planar_pose(transform), size_m)


class MapLoader:
    """Parses a map on a background thread. `hd_map` is set once `error` is None."""

    def __init__(self, source: Any) -> None:
        """`source` is a String message with OpenDRIVE text, or `MapSettings` that name a file."""
        self._settings = source if isinstance(source, MapSettings) else None
        self.text: str = "" if self._settings else source.data
        self.hd_map: HdMap | None = None
        self.error: InputError | None = MAP_LOADING_ERROR
        self._thread = threading.Thread(target=self._load_map, name="map", daemon=True)
        self._thread.start()

    def wait_until_loaded(self) -> None:
        self._thread.join()

    def _load_map(self) -> None:
        try:
            if self._settings:
                self.hd_map = load_hd_map(self._settings)
            else:
                lanes, surfaces = load_map(self.text)
                self.hd_map = HdMap(LaneGraph(lanes), surfaces)
            self.error = None
        except (GoalflowError, OSError) as error:
            self.error = InputError(InputErrorType.INVALID, str(error))
        except Exception as error:  # the state LOADING must not persist: it does not stop a moving vehicle
            self.error = InputError(InputErrorType.INVALID, f"reading the map raised {type(error).__name__}: {error}")
