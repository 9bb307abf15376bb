import pytest

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.isolation import isolate_environment
from goalflow_ros.config import Settings
from goalflow_ros.node_launcher import open_isolated_launcher

pytestmark = pytest.mark.ros


def test_isolated_launcher_uses_unused_domain_without_static_peers(launcher, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(launcher.domain_id + 1))
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.1")
    with open_isolated_launcher() as second_launcher:
        assert second_launcher.domain_id not in (launcher.domain_id, launcher.domain_id + 1)
        assert "ROS_STATIC_PEERS" not in second_launcher.environment
        assert second_launcher.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


@pytest.mark.usefixtures("launcher")
def test_launcher_raises_error_of_failed_node_and_stops_other_nodes():
    with open_isolated_launcher() as launcher:
        follower = launcher.start_node("goalflow_ros.ros.follower_node", Settings())
        launcher.start_node("goalflow_ros.ros.planner_node", Settings(model="/no/such/model"))
        with pytest.raises(GoalflowError, match="/no/such/model"):
            list(launcher.read_output_lines(follower))
    assert follower.process.poll() is not None


def test_isolated_environment_drops_other_middleware_and_its_peers():
    autoware = {"ROS_DISTRO": "humble", "RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp", "CYCLONEDDS_URI": "file:///c.xml"}
    environment = isolate_environment(autoware | {"ZENOH_SESSION_CONFIG_URI": "/z.json5", "HOME": "/home/a"}, "59")
    assert not {"CYCLONEDDS_URI", "ZENOH_SESSION_CONFIG_URI"} & environment.keys()
    expected = {"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp", "ROS_LOCALHOST_ONLY": "1", "HOME": "/home/a"}
    assert expected.items() <= environment.items()
