"""The planner node with a model-free planner. The file given as the first argument names the fault to inject."""

import sys
import time
from pathlib import Path

import street

from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.planner_node import PlannerNode

FAULT_PATH = Path(sys.argv[1])
INJECTORS = {"exception": street.inject_exception, "nan": street.inject_nan}


def inject_fault(plan):
    """Apply "hang", "exception" or "nan". While it hangs, the marker file FAULT_PATH.hanging exists."""
    while (fault := FAULT_PATH.read_text()) == "hang":
        FAULT_PATH.with_suffix(".hanging").touch()
        time.sleep(0.01)
    return INJECTORS[fault](plan) if fault else plan


class FaultInjectingNode(PlannerNode):
    def load_planner(self, settings):
        planner = street.FaultInjectingPlanner(settings)
        planner.warm_up()
        planner.inject_fault = inject_fault
        return planner


run_node(FaultInjectingNode)
