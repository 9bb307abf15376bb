"""A kernel that is compiled or loaded inside a cycle would trip the node's watchdog."""

import subprocess
import sys

# It needs a process of its own, in which no other test has loaded kernels.
SCRIPT = """
import gc
from itertools import islice

from numba.core.dispatcher import Dispatcher

import goalflow_ros
from goalflow_ros.benchmarks.frame_sources import create_rig, open_frame_source

def get_signatures():
    kernels = (item for item in gc.get_objects() if issubclass(type(item), Dispatcher))
    return {(kernel.py_func.__qualname__, str(signature)) for kernel in kernels for signature in kernel.signatures}

settings = goalflow_ros.load_settings()
with open_frame_source("synthetic street", 0, create_rig(320, 30_000), settings) as source:
    frames = list(islice(source.frames, 25))
planner = goalflow_ros.create_planner(settings)
planner.warm_up()
warm_signatures = get_signatures()
assert warm_signatures
for frame in frames:
    planner.compute_plan(frame)
print(*sorted(name for name, _ in get_signatures() - warm_signatures))
"""


def test_no_kernel_is_loaded_after_warm_up():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == []
