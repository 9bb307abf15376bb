"""Adapts the CARLA bridge's vehicle description, goals and waypoints. Sensor data bypasses this node."""

from typing import Any

import numpy as np
from carla_msgs.msg import CarlaEgoVehicleInfo
from derived_object_msgs.msg import ObjectArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.client import Client
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool

from goalflow_ros.carla.vehicle_info import compute_vehicle_parameters
from goalflow_ros.carla.waypoints import convert_waypoints_to_route
from goalflow_ros.common.state import Floats
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.inputs.decoders.environment import read_goal
from goalflow_ros.inputs.decoders.map import MAP_FRAME
from goalflow_ros.inputs.decoders.primitives import normalize_frame_id
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.messages import inputs
from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import LATCHED_QOS
from goalflow_ros.ros.service_call import RetryingServiceCall

FOLLOWER_NODE_NAME = "goalflow_follower"
POLL_PERIOD_S = 0.1
LOG_THROTTLE_S = 10.0


class CarlaAdapter(SettingsNode):
    """Engages the follower, sets the vehicle geometry on planner and follower, and forwards goals and routes."""

    def __init__(self) -> None:
        super().__init__("goalflow_adapter")
        engage_client: Client = self.create_client(SetBool, f"{FOLLOWER_NODE_NAME}/engage")
        self._engage_call = RetryingServiceCall(engage_client, SetBool.Request(data=True))
        self._parameter_calls = [
            RetryingServiceCall(self.create_client(SetParametersAtomically, f"{node_name}/set_parameters_atomically"))
            for node_name in (NODE_NAME, FOLLOWER_NODE_NAME)
        ]
        self._vehicle_info: CarlaEgoVehicleInfo | None = None
        self._object_subscription: Any = None  # exists only until the ego's bounding box has been received
        self._pending_goal: PoseStamped | None = None
        self._goal: Floats | None = None
        self._planner_goal_publisher = self.create_publisher(PoseStamped, "goal_pose", LATCHED_QOS)
        self._route_publisher = self.create_publisher(Path, "route", LATCHED_QOS)
        self._bridge_goal_publisher = self.create_publisher(PoseStamped, "goal", 10)
        self.create_subscription(CarlaEgoVehicleInfo, "vehicle_info", self._on_vehicle_info, LATCHED_QOS)
        self.create_subscription(Path, "waypoints", self._on_waypoints, LATCHED_QOS)
        for topic in ("clicked_goal", "/goal_pose"):  # from the launch file's RViz, and from any other instance
            self.create_subscription(PoseStamped, topic, self._on_goal, 10)
        self.create_steady_timer(POLL_PERIOD_S, self._on_timer)

    def _on_timer(self) -> None:
        """Poll the service calls, and forward a pending goal once both nodes have accepted the vehicle geometry."""
        for call in (self._engage_call, *self._parameter_calls):
            call.send_request_if_due()
        results = [call.response and call.response.result for call in self._parameter_calls]
        logger = self.get_logger()
        if reasons := [result.reason for result in results if result and not result.successful]:
            logger.error(f"the vehicle parameters were rejected: {reasons[0]}", throttle_duration_sec=LOG_THROTTLE_S)
        elif self._pending_goal and all(results):
            self._forward_goal(self._pending_goal)
        elif self._pending_goal:
            awaited = "the planner and the follower" if self._vehicle_info else self.resolve_topic_name("vehicle_info")
            logger.info(f"the goal is pending: waiting for {awaited}", throttle_duration_sec=LOG_THROTTLE_S)

    def _on_vehicle_info(self, message: CarlaEgoVehicleInfo) -> None:
        self._vehicle_info = message
        if self._object_subscription is None:
            self._object_subscription = self.create_subscription(ObjectArray, "all_objects", self._on_objects, 1)
        self._request_vehicle_parameters(None)

    def _on_objects(self, message: ObjectArray) -> None:
        ego_id = self._vehicle_info.id if self._vehicle_info else None
        if ego_object := next((entry for entry in message.objects if entry.id == ego_id), None):
            self.destroy_subscription(self._object_subscription)
            self._object_subscription = None
            self._request_vehicle_parameters(ego_object)

    def _on_goal(self, message: PoseStamped) -> None:
        try:
            read_goal(message)
            if normalize_frame_id(message.header.frame_id) not in (MAP_FRAME, ""):
                raise InvalidMessageError(
                    f"header.frame_id is '{message.header.frame_id}'; set RViz's fixed frame to '{MAP_FRAME}'"
                )
            self._pending_goal = message
        except InvalidMessageError as error:
            self.get_logger().warning(f"the goal is ignored: {error}")

    def _on_waypoints(self, waypoints: Path) -> None:
        try:
            self._publish_route(None if self._goal is None else convert_waypoints_to_route(self._goal, waypoints))
        except InvalidMessageError as error:
            self._publish_route(None)
            self.get_logger().warning(f"the waypoints are ignored: {error}")

    def _request_vehicle_parameters(self, ego_object: Any) -> None:
        try:
            values = compute_vehicle_parameters(self._vehicle_info, ego_object, self.settings.vehicle)
            parameters = [Parameter(key, value=value).to_parameter_msg() for key, value in values.items()]
            request = SetParametersAtomically.Request(parameters=parameters)
        except InvalidMessageError as error:
            self.get_logger().error(f"vehicle_info: {error}")
            self._vehicle_info = request = None
        for call in self._parameter_calls:
            call.request = request

    def _forward_goal(self, goal: PoseStamped) -> None:
        """Clear the route and publish `goal`. The planner uses its own route until new waypoints arrive."""
        self._pending_goal, self._goal = None, read_goal(goal)[0]
        self._publish_route(None)
        self._planner_goal_publisher.publish(goal)
        self._bridge_goal_publisher.publish(goal)

    def _publish_route(self, points: Floats | None) -> None:
        """Publish `points` (K, 2) in the map frame, or an empty route for None."""
        route = inputs.build_route(0, np.zeros((0, 2)) if points is None else points, MAP_FRAME)
        self._route_publisher.publish(route.to_cdr())


def main() -> None:
    run_node(CarlaAdapter)


if __name__ == "__main__":
    main()
