"""Settings of the objects' predicted motion."""

from typing import Literal

from goalflow_ros.config.base import SettingsGroup

PredictionModel = Literal["constant_velocity", "kinematic", "lanes"]


class PredictionSettings(SettingsGroup):
    model: PredictionModel = "constant_velocity"
    """`kinematic` adds the turn rate and acceleration of vehicles and bicycles; `lanes` also follows a map's lanes."""
