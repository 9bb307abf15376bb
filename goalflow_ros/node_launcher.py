"""Starts and monitors ROS 2 node processes, optionally in an isolated domain. Does not import rclpy."""

import ctypes
import fcntl
import importlib.util
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.isolation import isolate_environment
from goalflow_ros.config import Settings

DOMAIN_IDS = [*range(215, 233), *range(60, 102)]  # their UDP ports are outside Linux's ephemeral range
# The RTPS port mapping. The offsets are those of multicast discovery and of the first 32 participants.
RTPS_PORT_BASE, RTPS_DOMAIN_GAIN, RTPS_DISCOVERY_PORT_OFFSETS = 7400, 250, (0, *range(10, 74, 2))
PR_SET_PDEATHSIG = 1
SHUTDOWN_TIMEOUT_S = 10.0  # between SIGINT and SIGKILL
EXIT_POLL_PERIOD_S = 0.2
ERROR_LOG_LINE_COUNT = 15

ProgressConsumer = Callable[[Iterator[float]], None]  # exhausts an iterator of completed fractions in [0, 1]


@dataclass(frozen=True)
class NodeProcess:
    module: str
    process: "subprocess.Popen[str]"
    log_path: Path  # receives stderr

    def stop(self) -> int:
        """Send SIGINT, then SIGKILL after SHUTDOWN_TIMEOUT_S, and return the exit code."""
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SHUTDOWN_TIMEOUT_S)
        self.process.kill()
        return self.process.wait()

    def create_exit_error(self) -> GoalflowError:
        """Return an error with the node's last `error:` line, or else with its exit code and the end of its log."""
        lines = self.log_path.read_text(errors="replace").splitlines()
        if error_messages := [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]:
            return GoalflowError(error_messages[-1])
        heading = f"{self.module} exited with code {self.process.returncode}:"
        return GoalflowError("\n".join([heading, *lines[-ERROR_LOG_LINE_COUNT:]]))


class NodeLauncher:
    """Starts nodes in one ROS domain. Any other process joins that domain by using `environment`."""

    def __init__(self, directory: Path, environment: dict[str, str]) -> None:
        self.directory, self.environment = directory, environment | {"ROS_LOG_DIR": str(directory)}
        self.processes: list[NodeProcess] = []

    @property
    def domain_id(self) -> int:
        return int(self.environment.get("ROS_DOMAIN_ID") or 0)

    def start_node(self, module: str, settings: Settings, *arguments: str, use_sim_time: bool = True) -> NodeProcess:
        """Run `python -m module arguments...`, passing the explicitly set fields of `settings` as parameters."""
        file_stem = f"{len(self.processes)}-{module}"
        parameter_path, log_path = self.directory / f"{file_stem}.yaml", self.directory / f"{file_stem}.log"
        parameters = settings.model_dump(mode="json", exclude_unset=True) | {"use_sim_time": use_sim_time}
        parameter_path.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}, width=1 << 16))
        prctl = ctypes.CDLL(None).prctl
        with log_path.open("w") as log_file:
            process = subprocess.Popen(
                [sys.executable, "-m", module, *arguments, "--ros-args", "--params-file", str(parameter_path)],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
                preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # terminates the node if this process dies
            )
        self.processes.append(NodeProcess(module, process, log_path))
        return self.processes[-1]

    def read_output_lines(self, node: NodeProcess) -> Iterator[str]:
        """Yield the stdout lines of `node` until it exits. Raise if it fails, or if any other node exits first."""
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def enqueue_lines() -> None:
            for line in node.process.stdout or ():
                lines.put(line.rstrip("\n"))
            lines.put(None)

        threading.Thread(target=enqueue_lines, daemon=True).start()
        while True:
            for other_node in self.processes:
                if other_node is not node and other_node.process.poll() is not None:
                    raise other_node.create_exit_error()
            with suppress(queue.Empty):
                if (line := lines.get(timeout=EXIT_POLL_PERIOD_S)) is None:
                    break
                yield line
        if node.process.wait():
            raise node.create_exit_error()


def format_remap_arguments(remappings: Iterable[tuple[str, str]]) -> list[str]:
    """Return the command-line arguments that apply (source, target) remapping rules to a node."""
    return ["--ros-args", *(argument for rule in remappings for argument in ("-r", ":=".join(rule))), "--"]


@contextmanager
def open_user_domain_launcher() -> Iterator[NodeLauncher]:
    """Yield a launcher for the user's ROS domain, only for nodes that do not publish. Its nodes are stopped on exit."""
    if importlib.util.find_spec("rclpy") is None:
        raise GoalflowError(f"{sys.executable} has no rclpy; source a ROS 2 installation, or run `make setup`")
    with tempfile.TemporaryDirectory(prefix="goalflow-") as directory:
        launcher = NodeLauncher(Path(directory), dict(os.environ))
        try:
            yield launcher
        finally:
            for node in reversed(launcher.processes):
                node.stop()


@contextmanager
def open_isolated_launcher() -> Iterator[NodeLauncher]:
    """Yield a launcher for an unused ROS domain that is restricted to loopback. Its nodes are stopped on exit."""
    with ExitStack() as reservation, open_user_domain_launcher() as launcher:
        launcher.environment = isolate_environment(launcher.environment, str(_reserve_domain(reservation)))
        yield launcher


def _reserve_domain(reservation: ExitStack) -> int:
    """Lock and return a domain ID that differs from ROS_DOMAIN_ID and whose discovery ports are all unbound."""
    for domain_id in DOMAIN_IDS:
        if str(domain_id) == os.environ.get("ROS_DOMAIN_ID"):
            continue
        with suppress(OSError), ExitStack() as attempt:
            lock_path = Path(tempfile.gettempdir()) / f"goalflow-domain-{domain_id}.lock"
            fcntl.flock(attempt.enter_context(lock_path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            for offset in RTPS_DISCOVERY_PORT_OFFSETS:
                with socket.socket(type=socket.SOCK_DGRAM) as probe:
                    probe.bind(("127.0.0.1", RTPS_PORT_BASE + RTPS_DOMAIN_GAIN * domain_id + offset))
            reservation.push(attempt.pop_all())
            return domain_id
    raise GoalflowError("no ROS domain is free on the loopback interface")
