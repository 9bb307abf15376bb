"""QoS constants, and a reader for ROS's `qos_overrides` parameters.

rclpy's own reader declares the parameters read-only, so a subscription could not be recreated with another QoS.
"""

from typing import Any, Literal

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile, ReliabilityPolicy

from goalflow_ros.common.errors import GoalflowError

RELIABLE, BEST_EFFORT = ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT
VOLATILE, TRANSIENT_LOCAL = DurabilityPolicy.VOLATILE, DurabilityPolicy.TRANSIENT_LOCAL
LATCHED_QOS = QoSProfile(depth=1, durability=TRANSIENT_LOCAL)
ACKNOWLEDGMENT_TIMEOUT = Duration(seconds=0.2)  # for the last message of a publisher
POLICY_VALUES: dict[str, dict[str, Any]] = {
    "reliability": {"reliable": RELIABLE, "best_effort": BEST_EFFORT},
    "durability": {"volatile": VOLATILE, "transient_local": TRANSIENT_LOCAL},
    "history": {"keep_last": HistoryPolicy.KEEP_LAST},
}


def read_qos_overrides(node: Node, topic: str, endpoint: Literal["publisher", "subscription"]) -> dict[str, Any]:
    """Return keyword arguments for `QoSProfile` from the parameters `qos_overrides./TOPIC.ENDPOINT.POLICY`."""
    prefix = f"qos_overrides.{node.resolve_topic_name(topic)}.{endpoint}"
    overrides: dict[str, Any] = {}
    for policy, parameter in node.get_parameters_by_prefix(prefix).items():
        value = str(parameter.value)
        if policy == "depth" and value.isdecimal() and int(value) > 0:
            overrides[policy] = int(value)
        elif value in POLICY_VALUES.get(policy, ()):
            overrides[policy] = POLICY_VALUES[policy][value]
        else:
            allowed = "; ".join(f"{name}: {' or '.join(values)}" for name, values in POLICY_VALUES.items())
            raise GoalflowError(f"'{prefix}.{policy}' is '{value}'; allowed are {allowed}; depth: 1 or more")
    return overrides
