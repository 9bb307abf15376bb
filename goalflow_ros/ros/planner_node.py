"""The planner's lifecycle node. It configures and activates itself, unless `autostart` is off."""

import gc
import traceback

from rclpy.lifecycle import LifecycleNodeMixin, LifecycleState, TransitionCallbackReturn

from goalflow_ros.autoware.settings import apply_follower_limits, apply_vehicle_info
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STEP_S
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import NODE_NAME
from goalflow_ros.ros.autoware_publisher import check_message_packages
from goalflow_ros.ros.node_runner import run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.planning_loop import PlanningLoop
from goalflow_ros.ros.rclpy_compat import destroy_state_machine, reject_invalid_transitions
from goalflow_ros.supervision.cycle import PlannerInterface

SUCCESS, FAILURE = TransitionCallbackReturn.SUCCESS, TransitionCallbackReturn.FAILURE


class PlannerNode(LifecycleNodeMixin, SettingsNode):
    def __init__(self) -> None:
        SettingsNode.__init__(self, NODE_NAME)
        LifecycleNodeMixin.__init__(self)
        self.declare_settings(self.settings)
        self._loop: PlanningLoop | None = None
        reject_invalid_transitions(self)
        if not self.settings.autostart:
            self.get_logger().info("unconfigured, since autostart is off")
            return
        try:
            self._create_loop()  # outside the transition, so that an exception terminates the process
        except BaseException:
            self.destroy_node()  # the caller never receives the node
            raise
        self.trigger_configure()
        self.trigger_activate()

    def load_planner(self, settings: Settings) -> PlannerInterface:
        """Create the planner and compile its kernels. Subclasses override this to wrap or replace it."""
        from goalflow_ros.planning.factory import create_planner  # slow import, deferred until signals are handled

        planner = create_planner(settings)
        self.get_logger().info(
            "warming up; unless `goalflow compile` has run, the first start compiles for a few minutes"
        )
        if (model_time_s := planner.warm_up()) > STEP_S:
            self.get_logger().warning(
                f"the model takes {model_time_s:.2f} s per cycle on {planner.model_info['device']}, "
                "too long for 10 Hz; try a GPU, precision bf16 or preset realtime, "
                "or plan offline with `goalflow replay`"
            )
        return planner

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            if self._loop is None:
                self._create_loop()
        except Exception as error:  # rclpy would discard it without logging
            self.get_logger().error(str(error) if isinstance(error, GoalflowError) else traceback.format_exc())
            return FAILURE
        return SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._loop
        self._loop.start_planning()
        return SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._loop
        self._loop.stop_planning("the planner was deactivated")
        return SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        if self._loop:
            self._loop.close()
        self._loop = None
        gc.unfreeze()
        self.update_declared_parameters(self.settings)
        return SUCCESS

    on_shutdown = on_error = on_cleanup

    def check_fixed_parameter_change(self, key: str) -> None:
        if self._loop:
            raise GoalflowError(f"'{key}' is read when the node is configured; deactivate it and clean it up first")

    def update_settings(self, settings: Settings) -> None:
        if self._loop:
            requested_settings, settings = settings, apply_follower_limits(settings)
            if settings.model_dump() != requested_settings.model_dump():
                self.get_logger().warning(
                    f"Autoware's follower restricts vehicle.max_acceleration to {settings.vehicle.max_acceleration}, "
                    f"vehicle.max_deceleration to {settings.vehicle.max_deceleration} and gate.reaction_time to "
                    f"{settings.gate.reaction_time}"
                )
            self._loop.update_settings({name: getattr(settings, name) for name in settings.model_fields_set})

    def close(self) -> None:
        if self._loop:
            self._loop.close()

    def destroy_node(self) -> None:
        destroy_state_machine(self)
        super().destroy_node()

    def _create_loop(self) -> None:
        check_message_packages(self.settings.autoware)
        self.settings = apply_follower_limits(apply_vehicle_info(self.settings))
        planner = self.load_planner(self.settings)
        self._loop = PlanningLoop(self, planner)
        self.update_declared_parameters(planner.settings)
        gc.freeze()  # a full garbage collection of the imported modules would take longer than a cycle
        description = ", ".join(f"{key}: {value}" for key, value in planner.model_info.items() if value)
        self.get_logger().info(f"ready ({description})")


def main() -> None:
    run_node(PlannerNode)


if __name__ == "__main__":
    main()
