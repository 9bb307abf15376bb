"""The world model: perception, prediction and the local map, composed into one `World` per frame."""

from goalflow_ros.perception.lidar.preprocessing import SensorFault
from goalflow_ros.world.builder import WorldBuilder

__all__ = ["SensorFault", "WorldBuilder"]
