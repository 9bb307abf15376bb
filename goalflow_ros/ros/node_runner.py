"""Process startup, signal handling and shutdown, shared by all nodes."""

import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import rclpy
from rclpy.action import ActionServer
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.rclpy_compat import RCLError, RCLInvalidROSArgsError

SHUTDOWN_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
    SHUTDOWN_SIGNALS.append(signal.SIGHUP)
PLANNING_THREAD_NAME = "planning"
SPIN_TIMEOUT_S = 0.1
ACTION_SHUTDOWN_TIMEOUT_S = 2.0


def import_message_class(type_name: str) -> Any:
    """Return the class for an interface name such as "nav_msgs/msg/Path"."""
    module_name, _, class_name = type_name.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module_name), class_name)


def run_node(create_node: Callable[[], SettingsNode]) -> None:
    """Create a node and spin it until it sets `is_done` or a shutdown signal arrives.

    Repeated signals are ignored, because `ros2 launch` delivers one Ctrl-C twice.
    """
    node: SettingsNode | None = None
    is_shutdown_requested = False

    def on_signal(*_: object) -> None:
        nonlocal is_shutdown_requested
        is_first_signal, is_shutdown_requested = not is_shutdown_requested, True
        if is_first_signal and node is None:  # interrupts a slow constructor
            raise KeyboardInterrupt

    for signal_number in SHUTDOWN_SIGNALS:
        signal.signal(signal_number, on_signal)
    try:
        with suppress(KeyboardInterrupt):
            _initialize_rclpy()
            node = create_node()
            executor = SingleThreadedExecutor()
            executor.add_node(node)
            while not (is_shutdown_requested or node.is_done):
                executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)
    except (GoalflowError, OSError) as error:
        sys.exit(f"error: {error}")
    except ImportError as error:
        if not is_shutdown_requested:
            sys.exit(f"error: {error}; the interpreter is {sys.executable}")
    finally:
        is_shutdown_requested = True
        if node:
            node.close()
            _deliver_action_results(node)
            node.destroy_node()
        rclpy.try_shutdown()
        for signal_number in SHUTDOWN_SIGNALS:  # interpreter finalization resets Python handlers, but keeps SIG_IGN
            signal.signal(signal_number, signal.SIG_IGN)
    if any(thread.name == PLANNING_THREAD_NAME for thread in threading.enumerate()):
        os._exit(0)  # finalization is unsafe while a thread is blocked in native code


def _deliver_action_results(node: SettingsNode) -> None:
    """Spin until the closed `node` has destroyed its action servers, so that their clients receive a result."""
    executor, deadline_s = node.executor, time.monotonic() + ACTION_SHUTDOWN_TIMEOUT_S
    while executor and time.monotonic() < deadline_s and any(isinstance(item, ActionServer) for item in node.waitables):
        executor.spin_once(timeout_sec=SPIN_TIMEOUT_S)


def _initialize_rclpy() -> None:
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except (RCLError, RCLInvalidROSArgsError) as error:
        message = str(error).split(", at ")[0]  # without rcl's source location
        raise GoalflowError(" ".join(message.split())) from None
