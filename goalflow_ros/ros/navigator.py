"""The life cycle of the planner's goal: its sources, its path from Nav2, cancellation and completion."""

import threading
from typing import Any

from std_srvs.srv import Trigger

from goalflow_ros.inputs.decoders.environment import read_goal
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.ros.navigate_action import NavigateActionServer
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.path_client import PathClient
from goalflow_ros.supervision.goal_monitor import GoalMonitor, GoalOutcome, GoalStatus
from goalflow_ros.supervision.supervisor import Supervisor

UPDATE_PERIOD_S = 0.1


class Navigator:
    """Passes goals to `supervisor`, and withdraws them when they end. All methods run on the executor thread.

    A goal from the action, and every goal with `nav2.request_paths`, is *monitored*: it ends with a `GoalOutcome`.
    Any other goal holds until it is replaced or canceled. `lock` guards `supervisor`; callers must not hold it.
    """

    def __init__(self, node: SettingsNode, supervisor: Supervisor, lock: threading.Lock) -> None:
        self._node, self._supervisor, self._lock = node, supervisor, lock
        self._is_active = False
        self._goal: Any = None  # the monitored PoseStamped
        self._monitor: GoalMonitor | None = None  # None until the supervisor has received `_goal`
        settings = node.settings.nav2
        self._path_client = PathClient(node, self._on_path) if settings.request_paths else None
        self._action: NavigateActionServer | None = None
        if settings.action:
            self._action = NavigateActionServer(node, self._check_goal, self._start_goal, self._cancel_goal)
        self._service = node.create_service(Trigger, "~/cancel_goal", self._on_cancel_goal)
        is_monitoring = settings.action or settings.request_paths
        self._timer = node.create_steady_timer(UPDATE_PERIOD_S, self._on_timer) if is_monitoring else None

    def enable_goals(self) -> None:
        self._is_active = True

    def disable_goals(self, reason: str) -> None:
        self._is_active = False
        if self._goal is not None:
            self._finish_goal(GoalOutcome(GoalStatus.ABORTED, reason))

    def close(self) -> None:
        for endpoint in filter(None, [self._action, self._path_client]):
            endpoint.close()
        if self._timer:
            self._node.destroy_timer(self._timer)
        self._node.destroy_service(self._service)

    def handle_goal_message(self, goal: Any) -> bool:
        """Handle a message on `goal_pose`. Return False if the caller must pass it to the supervisor."""
        if self._path_client and not self._is_active:  # it would take effect on activation, without a path
            self._node.get_logger().warning("goal_pose: ignored a goal: the planner is not active")
            return True
        if self._path_client is None or not hasattr(goal, "pose") or self._check_goal(goal):
            self._end_monitoring(GoalOutcome(GoalStatus.ABORTED, "preempted by a message on goal_pose"))
            return False
        if self._goal is None or (goal.header.frame_id, goal.pose) != (self._goal.header.frame_id, self._goal.pose):
            self._start_goal(goal)
        return True

    def _check_goal(self, goal: Any) -> str:
        if not self._is_active:
            return "the planner is not active"
        if self._node.settings.goal.mode == "direct":
            return "goal.mode is 'direct', which has no destination"
        try:
            read_goal(goal)
        except InvalidMessageError as error:
            return str(error)
        return ""

    def _start_goal(self, goal: Any) -> None:
        """As in Nav2, the previous goal stays in effect until the path to `goal` has arrived."""
        self._end_monitoring(GoalOutcome(GoalStatus.ABORTED, "preempted by a new goal"))
        self._goal = goal
        if self._path_client:
            self._path_client.set_goal(goal)
            self._path_client.request_path_if_due()
        else:
            self._pass_inputs(goal_pose=goal)

    def _on_path(self, path: Any) -> None:
        self._pass_inputs(route=path, **({} if self._monitor else {"goal_pose": self._goal}))

    def _pass_inputs(self, **messages: Any) -> None:
        """Pass `messages`, by topic, under one lock, so that no cycle sees only some of them."""
        with self._lock:
            now_ns = self._node.get_time_ns()
            for topic, message in messages.items():
                self._supervisor.receive_message(topic, message, now_ns)
            if self._goal is not None and self._monitor is None:
                self._monitor = GoalMonitor(self._supervisor, now_ns)

    def _on_timer(self) -> None:
        if self._path_client and (reason := self._path_client.request_path_if_due()):
            self._finish_goal(GoalOutcome(GoalStatus.TIMED_OUT, reason))
        if self._monitor is None:
            return
        with self._lock:
            now_ns, odometry = self._node.get_time_ns(), self._supervisor.inputs.latest_odometry
            outcome, progress = self._monitor.update_outcome(now_ns), self._monitor.get_progress(now_ns)
        if outcome:
            self._finish_goal(outcome)
        elif progress and odometry and self._action and self._action.has_active_goal:
            self._action.publish_feedback(progress, odometry)

    def _on_cancel_goal(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        response.success, response.message = True, self._cancel_goal().reason
        return response

    def _cancel_goal(self) -> GoalOutcome:
        outcome = GoalOutcome(GoalStatus.CANCELED, "the goal was canceled")
        self._finish_goal(outcome)
        return outcome

    def _finish_goal(self, outcome: GoalOutcome) -> None:
        """Withdraw the goal, for which the watchdog stops the vehicle."""
        with self._lock:
            self._supervisor.inputs.end_goal(outcome.reason)
        self._end_monitoring(outcome)

    def _end_monitoring(self, outcome: GoalOutcome) -> None:
        if self._goal is None:
            return
        self._goal = self._monitor = None
        self._node.get_logger().info(f"goal {outcome.status.name.lower().replace('_', ' ')}: {outcome.reason}")
        if self._path_client:
            self._path_client.set_goal(None)
        if self._action:
            self._action.finish_goal(outcome)
