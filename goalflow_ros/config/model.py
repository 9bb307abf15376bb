"""Settings of the GoalFlow algorithm, under the authors' names. A model card may override the defaults."""

from typing import Final, Literal

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup

NUPLAN_ORIGIN_HEIGHT_M: Final = 0.44  # above the road; estimated from nuPlan's point clouds


class ModelSettings(SettingsGroup):
    model: str = "compact"
    """A model directory, or `compact` for the model in the package."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """Floating-point format of the network. `auto` is fp16 for the released model on a GPU, and otherwise fp32."""
    execution_provider: Literal["cuda", "tensorrt"] = "cuda"
    """Exported model: the ONNX Runtime provider that runs it on a GPU."""
    preset: str = "default"
    """A named set of settings from the model card, such as the released model's `realtime`."""
    origin_height: float = Field(NUPLAN_ORIGIN_HEIGHT_M, ge=-2, le=2)
    """Released model: height of nuPlan's origin above the road, which is subtracted from the point cloud, m."""
    heads_as_objects: bool = False
    """Released model: without the `objects` topic, also validate against the vehicles that its agent head detects."""
    heads_as_map: bool = False
    """Released model: without a map, validate against the road that its semantic head predicts within 32 m."""

    theta: float = Field(4.5, ge=0, le=100)
    """M1: weight of the drivable-area score."""
    ep_point_weight: float = Field(0.5, ge=0, le=100)
    """M1: weight of a goal point's distance from the ego vehicle."""
    topk: int = Field(15, ge=1, le=1024)
    """M1: the goal point is the mean of this many top-scoring entries of the vocabulary."""

    anchor_size: int = Field(128, ge=1, le=4096)
    """M0: candidates per cycle."""
    infer_steps: int = Field(5, ge=1, le=100)
    """M0: Euler steps."""
    alpha: float = Field(3.0, gt=0, le=100)
    """M0: shift of the time schedule; 1 gives equal steps."""
    test_scale: float = Field(0.1, ge=0, le=1)
    """M0: standard deviation of the initial noise."""
    seed: int = Field(0, ge=0, lt=2**31)
    """M0: seed of the initial noise, which is the same in every cycle."""

    use_nearest: bool = True
    """M3: select the candidate of minimum cost; false selects the mean of the candidates."""
    ep_score_weight: float = Field(0.2, ge=0, le=1)
    """M3: weight of progress against distance to the goal point."""
    fusion: Literal["none", "threshold", "blend", "both"] = "threshold"
    """M3: how the shadow trajectory, which is sampled without a goal point, is used."""
    cond_threshold: float = Field(1.0, ge=0, le=100)
    """M3: with `threshold` or `both`, the shadow trajectory is selected when its deviation ratio exceeds this."""
    beta: float = Field(0.5, ge=0, le=1)
    """M3: with `blend` or `both`, the weight of the main trajectory in the blend."""
