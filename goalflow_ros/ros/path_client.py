"""A client of Nav2's ComputePathToPose action. Nav2's planner server computes a path only on request."""

from collections.abc import Callable
from functools import partial
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient

from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.ros.navigate_action import import_nav2_action
from goalflow_ros.ros.parameters import SettingsNode

ACTION_NAME = "compute_path_to_pose"


class PathClient:
    """Requests a path from the vehicle's pose to the goal every `nav2.path_period`, and passes it to `on_path`."""

    def __init__(self, node: SettingsNode, on_path: Callable[[Any], None]) -> None:
        self._node, self._on_path = node, on_path
        self._action_class = import_nav2_action("ComputePathToPose", "nav2.request_paths")
        self._name = node.resolve_topic_name(ACTION_NAME)
        self._client: Any = ActionClient(node, self._action_class, self._name)
        self._goal: Any = None
        self._pending_request: Any = None  # the response to any other request is discarded
        self._request_ns: int | None = None
        self._path_ns = 0  # when the last path, or else the goal, arrived
        self._failure = ""  # why there is no later path

    def set_goal(self, goal: Any) -> None:
        """Request paths to the PoseStamped `goal`. None ends the requests."""
        self._goal, self._pending_request, self._request_ns = goal, None, None
        self._path_ns, self._failure = self._node.get_time_ns(), ""

    def request_path_if_due(self) -> str:
        """Send a request if one is due. Return the reason if `nav2.path_timeout` has expired, or an empty string."""
        if self._goal is None:
            return ""
        now_ns, settings = self._node.get_time_ns(), self._node.settings.nav2
        self._path_ns = min(self._path_ns, now_ns)  # a time jump
        if now_ns - self._path_ns > (settings.path_period + settings.path_timeout) * NS_PER_S:
            return f"no path from {self._name}: {self._failure or 'no response'}"
        # A new request would preempt a slow one. It is repeated only in case that the response was lost.
        interval_s = settings.path_period if self._pending_request is None else settings.path_timeout
        if self._request_ns is not None and 0 <= now_ns - self._request_ns < interval_s * NS_PER_S:
            return ""
        if not self._client.server_is_ready():
            self._failure = "its server is not running"
            return ""
        request = self._action_class.Goal(goal=self._goal, planner_id=settings.planner_id)
        self._pending_request, self._request_ns = request, now_ns
        self._client.send_goal_async(request).add_done_callback(partial(self._on_response, request))
        return ""

    def close(self) -> None:
        self.set_goal(None)
        self._client.destroy()

    def _on_response(self, request: Any, future: Any) -> None:
        if request is not self._pending_request:
            return
        if future.result().accepted:
            future.result().get_result_async().add_done_callback(partial(self._on_result, request))
        else:
            self._pending_request, self._failure = None, "the request was rejected; check that the server is active"

    def _on_result(self, request: Any, future: Any) -> None:
        if request is not self._pending_request:
            return
        self._pending_request, result = None, future.result().result
        if future.result().status == GoalStatus.STATUS_SUCCEEDED and result.path.poses:
            self._path_ns, self._failure = self._node.get_time_ns(), ""
            self._on_path(result.path)
        else:  # Humble's result has no error fields
            error_code = getattr(result, "error_code", 0)
            self._failure = getattr(result, "error_msg", "") or "planning failed"
            self._failure += f" (error_code {error_code})" if error_code else ""
