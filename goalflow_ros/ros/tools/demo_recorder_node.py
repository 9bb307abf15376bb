"""The planner node of the demo, which saves images of its cycles in the directory given as its first argument."""

import sys
from pathlib import Path

from goalflow_ros.config import Settings
from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.planner_node import PlannerNode
from goalflow_ros.supervision.cycle import PlannerInterface
from goalflow_ros.visualization.animation import ImageRecordingPlanner


class DemoRecorderNode(PlannerNode):
    def load_planner(self, settings: Settings) -> PlannerInterface:
        return ImageRecordingPlanner(super().load_planner(settings), Path(sys.argv[1]))


if __name__ == "__main__":
    run_node(DemoRecorderNode)
