"""The environment that confines ROS 2 processes to loopback.

A launch file imports this under ROS's own interpreter, so it needs nothing beyond the standard library.
"""

from collections.abc import Mapping
from pathlib import Path

DDS_PROFILE_PATH = Path(__file__).with_name("loopback.xml")
# Variables that name peers, routers or interfaces.
NETWORK_VARIABLE_PREFIXES = (
    *("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_SUPER_CLIENT", "ROS2_EASY_MODE"),
    *("FASTDDS_", "FASTRTPS_", "CYCLONEDDS_", "ZENOH_"),
)


def isolate_environment(environment: Mapping[str, str], domain_id: str) -> dict[str, str]:
    """Return `environment` with Fast DDS as the middleware, on loopback and in the ROS domain `domain_id`."""
    inherited = {name: value for name, value in environment.items() if not name.startswith(NETWORK_VARIABLE_PREFIXES)}
    return inherited | {
        "ROS_DOMAIN_ID": domain_id,
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_LOCALHOST_ONLY": "1" if environment.get("ROS_DISTRO") == "humble" else "0",  # Humble has no range
        "RMW_IMPLEMENTATION": "rmw_fastrtps_cpp",
        "FASTDDS_DEFAULT_PROFILES_FILE": str(DDS_PROFILE_PATH),
        "FASTRTPS_DEFAULT_PROFILES_FILE": str(DDS_PROFILE_PATH),
    }
