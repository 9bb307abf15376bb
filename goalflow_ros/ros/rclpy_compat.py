"""Workarounds for rclpy defects. This is the only module that accesses private members of rclpy."""

from typing import Any

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.lifecycle import LifecycleNodeMixin

RCLError = rclpy_implementation.RCLError
RCLInvalidROSArgsError = rclpy_implementation.RCLInvalidROSArgsError


def reject_invalid_transitions(node: LifecycleNodeMixin) -> None:
    """Make `~/change_state` respond with `success=False` to an invalid transition.

    Before Kilted, rclpy raises RCLError out of the executor instead, which terminates the process.
    """
    change_state = node._service_change_state.callback

    def try_change_state(request: Any, response: Any) -> Any:
        try:
            return change_state(request, response)
        except RCLError:
            response.success = False
            return response

    node._service_change_state.callback = try_change_state


def destroy_state_machine(node: LifecycleNodeMixin) -> None:
    """Destroy the lifecycle state machine, which rclpy's `destroy_node` leaves to the garbage collector.

    A surviving state machine keeps the DDS participant alive, which leaks its segment in /dev/shm.
    """
    if hasattr(node, "_state_machine"):  # Kilted also calls `destroy_node` if the constructor raised before creating it
        node._state_machine.destroy_when_not_in_use()
