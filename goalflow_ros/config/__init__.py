"""Settings, declared once for the ROS parameters, the YAML file, `--set` and the reference table."""

from pydantic import Field

from goalflow_ros.config.autoware import AutowareSettings
from goalflow_ros.config.behavior import BehaviorSettings
from goalflow_ros.config.follower import FollowerSettings
from goalflow_ros.config.goal import GoalSettings
from goalflow_ros.config.inputs import InputSettings, SupervisionSettings
from goalflow_ros.config.map import MapSettings
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.config.nav2 import Nav2Settings
from goalflow_ros.config.prediction import PredictionSettings
from goalflow_ros.config.safety import GateSettings, PdmSettings
from goalflow_ros.config.validator import ValidatorSettings
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.config.world import WorldSettings


class Settings(ModelSettings):
    pdm_weight: float = Field(1.0, ge=0, le=100)
    """Valid candidates are ranked by M3's cost plus this weight times (1 - PDM score)."""
    speed_limit: float = Field(14.0, gt=0, le=40)
    """Speed limit where no map provides one, m/s."""
    scene_scale: float = Field(1.0, ge=1, le=20)
    """`compact` and the tracker see the scene enlarged by this factor, for a [small robot](nav2.md#small-robots)."""
    autostart: bool = True
    """The node configures and activates itself. If false, a lifecycle manager must do so."""

    goal: GoalSettings = GoalSettings()
    behavior: BehaviorSettings = BehaviorSettings()
    map: MapSettings = MapSettings()
    vehicle: VehicleSettings = VehicleSettings()
    inputs: InputSettings = InputSettings()
    world: WorldSettings = WorldSettings()
    prediction: PredictionSettings = PredictionSettings()
    pdm: PdmSettings = PdmSettings()
    gate: GateSettings = GateSettings()
    supervision: SupervisionSettings = SupervisionSettings()
    follower: FollowerSettings = FollowerSettings()
    autoware: AutowareSettings = AutowareSettings()
    nav2: Nav2Settings = Nav2Settings()
    validator: ValidatorSettings = ValidatorSettings()
