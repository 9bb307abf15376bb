import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from frames import create_frame_factory
from hypothesis import settings
from hypothesis.internal.conjecture import providers

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")
# Hypothesis also draws constants from the project modules that happen to be imported, which makes even derandomized
# examples depend on the tests that ran earlier in the same process. It has no public setting for this.
providers.is_local_module_file = lambda path: False

TEST_DIRECTORY = Path(__file__).parent
SHARED_DIRECTORY = TEST_DIRECTORY.parent.parent / "shared"
SLOW_FILES = (  # in descending order of run time, among the tests with the marker `ros` and among those without it
    "ros/test_carla.py",
    "cli/test_driving.py",
    "model/test_released.py",
    "model/test_export.py",
    "training/test_training.py",
    "ros/test_live_replay.py",
    "perception/test_tracking.py",
)
RAY_AUTH_TOKEN = secrets.token_hex(32)  # Ray reads the token once per process, so all clusters must share one
RAY_HEAD_SCRIPT = """
import ray
print(ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80 << 20)["gcs_address"], flush=True)
input()
"""


def get_goldens_directory():
    default = SHARED_DIRECTORY / "goldens" if (SHARED_DIRECTORY / "goldens").is_dir() else TEST_DIRECTORY / "goldens"
    return Path(os.environ.get("GOALFLOW_GOLDENS", default))


def pytest_generate_tests(metafunc):
    """A test that takes `pdm_golden` or `network_golden` runs once for each such file."""
    for name, pattern in {"pdm_golden": "pdm/*/*.npz", "network_golden": "network/case_*.npz"}.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, sorted(get_goldens_directory().glob(pattern)), ids=lambda path: path.stem)


def pytest_collection_modifyitems(items):
    """Put SLOW_FILES first, so that the short files balance the xdist workers at the end of the run."""
    priorities = {TEST_DIRECTORY / name: index for index, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: priorities.get(item.path, len(priorities)))


@pytest.fixture(scope="session")
def goldens():
    return get_goldens_directory()


@pytest.fixture(scope="session")
def real_data():
    """Return the directory of third-party recordings, which are not part of the project."""
    directory = Path(os.environ.get("GOALFLOW_DATA", SHARED_DIRECTORY / "data"))
    if not directory.is_dir():
        pytest.skip(f"the real recordings are not at {directory}")
    return directory


@pytest.fixture
def ray_address(monkeypatch):
    """Yield the address of a Ray cluster on loopback, with usage reporting disabled."""
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory() as directory:  # a short path, for Ray's sockets
        # Without this file, Ray queries cloud providers' metadata services, even with usage statistics disabled.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "RAY_AUTH_TOKEN": RAY_AUTH_TOKEN,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": directory,
        }
        for name, value in (environment | {"HOME": directory}).items():
            monkeypatch.setenv(name, value)
        pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", RAY_HEAD_SCRIPT], **pipe_options) as head:
            yield head.stdout.readline().strip()
            head.communicate("\n")


@pytest.fixture(scope="session")
def create_frame():
    return create_frame_factory()


@pytest.fixture(scope="session", params=["navsim", "planner"])
def tracker(request):
    return request.param
