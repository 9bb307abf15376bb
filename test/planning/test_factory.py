import subprocess
import sys


def test_factory_and_planner_do_not_import_torch():
    script = "import sys, goalflow_ros.planning.factory; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
