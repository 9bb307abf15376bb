import os
from contextlib import closing
from pathlib import Path

import pytest
from ros_probe import Probe

from goalflow_ros.node_launcher import open_isolated_launcher

SUPPORT_DIRECTORY = Path(__file__).parents[1] / "support"


@pytest.fixture(scope="session")
def launcher():
    """One isolated domain for all tests, because Fast DDS reads its profile only once per process."""
    pytest.importorskip("rclpy")
    with open_isolated_launcher() as launcher:
        python_path = os.pathsep.join(filter(None, [str(SUPPORT_DIRECTORY), os.environ.get("PYTHONPATH")]))
        launcher.environment |= {"PYTHONPATH": python_path, "OMP_NUM_THREADS": "1"}
        yield launcher


def create_probe(launcher):
    """Teardown stops every launched node, so a module must not use both `probe` and `module_probe`."""
    with closing(Probe(launcher)) as probe:
        yield probe


probe = pytest.fixture(create_probe, name="probe")
module_probe = pytest.fixture(create_probe, name="module_probe", scope="module")
