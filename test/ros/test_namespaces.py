"""Two planner nodes in separate namespaces, shared by all tests of this module."""

import os
import re
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import street
from ros_probe import FaultInjectingProcess

from goalflow_ros.config.loading import load_settings
from goalflow_ros.messages import inputs
from goalflow_ros.messages.outputs import OUTPUT_TYPES

pytestmark = pytest.mark.ros
PATH_TOPIC = "goalflow_planner/path"
SPEEDS_MPS = {"a": 3.0, "b": 6.0}
QOS_OVERRIDES = {
    "a": "qos_overrides./a/points.subscription.reliability:=best_effort",
    "b": "qos_overrides./b/goalflow_planner/path.publisher.durability:=transient_local",
}


class PlannerPair:
    def __init__(self, probe, tmp_path_factory):
        self.probe, self.planners, self._tick = probe, {}, 0
        settings = load_settings(None, ["supervision.timeout=5"], {})  # ticks do not wait for the planning thread
        for namespace, override in QOS_OVERRIDES.items():
            directory, arguments = tmp_path_factory.mktemp(namespace), ("-r", f"__ns:=/{namespace}", "-p", override)
            self.planners[namespace] = FaultInjectingProcess(probe.launcher, directory, settings, *arguments)
            for topic, spec in self._build_messages(namespace):
                if topic not in probe.publishers:
                    probe.advertise(topic, spec.type)
        self.paths = {name: probe.subscribe(f"{name}/{PATH_TOPIC}", OUTPUT_TYPES["~/path"]) for name in SPEEDS_MPS}
        self.diagnostics = probe.subscribe("/diagnostics", OUTPUT_TYPES["/diagnostics"])

    def publish_tick(self, *namespaces):
        self._tick += 1
        for namespace in namespaces:
            self.probe.publish_all(self._build_messages(namespace))
        for namespace in namespaces:
            self.probe.flush_node(f"{namespace}/goalflow_planner")

    def _build_messages(self, namespace):
        frame = street.create_frame(self._tick, speed=SPEEDS_MPS[namespace])
        messages = [
            ("/clock", inputs.build_clock(frame.stamp_ns)),
            *inputs.build_latched_messages(frame),
            *inputs.build_sensor_messages(frame),
        ]
        return [(str(PurePosixPath(namespace, topic)), spec) for topic, spec in messages]


@pytest.fixture(scope="module")
def pair(module_probe, tmp_path_factory):
    pair = PlannerPair(module_probe, tmp_path_factory)
    module_probe.wait_for_subscribers()
    module_probe.repeat_until(lambda _: pair.publish_tick(*SPEEDS_MPS), lambda: all(pair.paths.values()))
    return pair


@pytest.mark.parametrize("namespace", SPEEDS_MPS)
def test_planner_uses_inputs_of_its_namespace(pair, namespace):
    first, *_, last = (stamped.pose.position for stamped in pair.paths[namespace][0].poses)
    assert np.hypot(last.x - first.x, last.y - first.y) == pytest.approx(4 * SPEEDS_MPS[namespace], abs=0.5)


def test_qos_overrides_apply_to_their_namespace_only(pair):
    probe = pair.probe
    for namespace, expected_reliability in {"a": "BEST_EFFORT", "b": "RELIABLE"}.items():
        topic = f"/{namespace}/points"
        (subscription,) = probe.wait_until(lambda topic=topic: probe.node.get_subscriptions_info_by_topic(topic))
        assert subscription.qos_profile.reliability.name == expected_reliability
    (publisher,) = probe.wait_until(lambda: probe.node.get_publishers_info_by_topic(f"/b/{PATH_TOPIC}"))
    assert publisher.qos_profile.durability.name == "TRANSIENT_LOCAL"


def test_diagnostic_names_include_namespace(pair):
    def get_names():
        return {message.status[0].name for message in pair.diagnostics}

    pair.probe.wait_until(lambda: len(get_names()) >= 2)
    assert get_names() == {"a/goalflow_planner: state", "b/goalflow_planner: state"}


# This test must come last, because it terminates the shared nodes.
@pytest.mark.parametrize(("namespace", "is_hanging"), [("a", False), ("b", True)], ids=["idle", "hanging"])
def test_shutdown_releases_shared_memory(pair, namespace, is_hanging):
    planner = pair.planners[namespace]
    if is_hanging:
        planner.set_fault("hang")
        pair.probe.repeat_until(lambda _: pair.publish_tick(namespace), planner.is_hanging)
    # Fast DDS keeps a lock file SEGMENT_el open for each segment that it owns.
    open_paths = map(os.path.realpath, Path(f"/proc/{planner.node.process.pid}/fd").iterdir())
    lock_paths = [path for path in open_paths if re.fullmatch(r"/dev/shm/fast\w+_[0-9a-f]+_el", path)]
    segments = [Path(path.removesuffix("_el")) for path in lock_paths]
    assert segments
    assert planner.node.stop() == 0
    assert not [segment for segment in segments if segment.exists()]
