"""NAVSIM interoperability: metric caches, a drop-in `pdm_score` and an agent. See docs/navsim.md.

NAVSIM is not a dependency. Only `pdm_score` and `GoalFlowAgent` import it, and only `GoalFlowAgent` imports torch.
"""

from typing import TYPE_CHECKING, Any

from goalflow_ros.navsim.cache_file import load_metric_cache
from goalflow_ros.navsim.conversion import world_from_metric_cache
from goalflow_ros.navsim.evaluation import pdm_score

if TYPE_CHECKING:
    from goalflow_ros.navsim.agent import GoalFlowAgent

__all__ = ["GoalFlowAgent", "load_metric_cache", "pdm_score", "world_from_metric_cache"]


def __getattr__(name: str) -> Any:
    if name != "GoalFlowAgent":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from goalflow_ros.navsim.agent import GoalFlowAgent

    return GoalFlowAgent
