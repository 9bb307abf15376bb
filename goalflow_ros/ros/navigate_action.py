"""The server of Nav2's NavigateToPose action. Its result differs between releases, so absent fields are skipped."""

from collections.abc import Callable
from typing import Any

from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.serialization import deserialize_message
from rclpy.task import Future

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.inputs.decoders.odometry import OdometrySample, shift_states
from goalflow_ros.messages import primitives
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.ros.node_runner import import_message_class
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.supervision.goal_monitor import GoalOutcome, GoalProgress, GoalStatus

ACTION_NAME = "navigate_to_pose"
# Kilted's UNKNOWN and TIMEOUT. Jazzy has `error_code`, but no constant for a failure.
ERROR_CODES = {GoalStatus.ABORTED: 9000, GoalStatus.TIMED_OUT: 9003}
RESULT_DELIVERY_S = 0.2  # between `close` and the destruction of the server


def import_nav2_action(name: str, parameter: str) -> Any:
    """Return the class of the action `name`. The error for a missing package names `parameter`."""
    try:
        return import_message_class(f"nav2_msgs/action/{name}")
    except ModuleNotFoundError:
        raise GoalflowError(f"'{parameter}' is true, but the package nav2_msgs is not installed") from None


def fill_result(result: Any, outcome: GoalOutcome) -> Any:
    """Set the error fields of `result`, which Humble lacks, and return it."""
    if outcome.status in ERROR_CODES:
        for name, value in (("error_code", ERROR_CODES[outcome.status]), ("error_msg", outcome.reason)):
            if hasattr(result, name):
                setattr(result, name, value)
    return result


class NavigateActionServer:
    """Has at most one active goal, which lasts until `finish_goal`. All methods run on the executor thread.

    `check_goal` returns the reason to reject a PoseStamped, or an empty string. `on_goal` must finish the active goal.
    """

    def __init__(
        self,
        node: SettingsNode,
        check_goal: Callable[[Any], str],
        on_goal: Callable[[Any], None],
        on_cancel: Callable[[], object],
    ) -> None:
        self._node, self._check_goal, self._on_goal, self._on_cancel = node, check_goal, on_goal, on_cancel
        self._action_class = import_nav2_action("NavigateToPose", "nav2.action")
        self._active_goal: tuple[Any, Future] | None = None  # the goal handle, and the future of its outcome
        self._server = ActionServer(
            node,
            self._action_class,
            node.resolve_topic_name(ACTION_NAME),  # older releases do not remap action names
            lambda _: self._action_class.Result(),  # unused: `_on_accepted` passes a callback for each goal
            goal_callback=self._on_goal_request,
            handle_accepted_callback=self._on_accepted,
            cancel_callback=self._on_cancel_request,
        )

    @property
    def has_active_goal(self) -> bool:
        return self._active_goal is not None

    def publish_feedback(self, progress: GoalProgress, odometry: OdometrySample) -> None:
        assert self._active_goal
        feedback, base_frame = self._action_class.Feedback(), odometry.base_frame
        pose_fields = {
            "header": primitives.build_header(odometry.stamp_ns, base_frame.odometry_frame_id),
            "pose": primitives.build_pose(shift_states(odometry.state, base_frame.offset), base_frame.z),
        }
        pose_data = MessageSpec("geometry_msgs/msg/PoseStamped", pose_fields).to_cdr()
        feedback.current_pose = deserialize_message(pose_data, type(feedback.current_pose))
        duration_class = type(feedback.navigation_time)
        feedback.navigation_time = duration_class(**primitives.build_time(progress.elapsed_ns))
        feedback.estimated_time_remaining = duration_class(**primitives.build_time(progress.remaining_time_ns))
        feedback.distance_remaining = float(progress.remaining_distance_m)
        self._active_goal[0].publish_feedback(feedback)

    def finish_goal(self, outcome: GoalOutcome) -> None:
        if self._active_goal:
            self._active_goal[1].set_result(outcome)
            self._active_goal = None

    def close(self) -> None:
        """Destroy the server after RESULT_DELIVERY_S, because only the executor can send the last result."""

        def destroy_server() -> None:
            self._node.destroy_timer(timer)
            self._server.destroy()

        timer = self._node.create_steady_timer(RESULT_DELIVERY_S, destroy_server)

    def _on_goal_request(self, request: Any) -> GoalResponse:
        if rejection_reason := self._check_goal(request.pose):
            self._node.get_logger().warning(f"{ACTION_NAME}: rejected a goal: {rejection_reason}")
            return GoalResponse.REJECT
        if request.behavior_tree:
            self._node.get_logger().warning(f"{ACTION_NAME}: behavior_tree '{request.behavior_tree}' is ignored")
        return GoalResponse.ACCEPT

    def _on_accepted(self, goal_handle: Any) -> None:
        outcome_future: Any = Future(executor=self._node.executor)

        async def await_result(_: Any) -> Any:
            outcome = await outcome_future
            if outcome.status is GoalStatus.SUCCEEDED:
                goal_handle.succeed()
            elif goal_handle.is_cancel_requested:
                goal_handle.canceled()
            else:  # the action protocol permits the state CANCELED only after a client's request
                goal_handle.abort()
                outcome = outcome if outcome.status in ERROR_CODES else GoalOutcome(GoalStatus.ABORTED, outcome.reason)
            return fill_result(self._action_class.Result(), outcome)

        self._on_goal(goal_handle.request.pose)
        self._active_goal = goal_handle, outcome_future
        goal_handle.execute(await_result)

    def _on_cancel_request(self, goal_handle: Any) -> CancelResponse:
        if self._active_goal is None or self._active_goal[0] is not goal_handle:
            return CancelResponse.REJECT
        self._on_cancel()
        return CancelResponse.ACCEPT
