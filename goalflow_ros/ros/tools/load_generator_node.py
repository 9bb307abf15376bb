"""The load generator of the live benchmark: publishes a clip at a fixed rate and measures the latency of each path.

It prints one line of JSON at startup, one per second after the first path, and one with the result.
"""

import gc
import json
import sys
import time
from typing import Any

from goalflow_ros.bags.writer import resolve_bag_topic
from goalflow_ros.benchmarks.clip import MessageClip, SensorLoad, read_stamp_ns
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import TYPESTORE
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.ros.node_runner import import_message_class, run_node
from goalflow_ros.ros.parameters import SettingsNode
from goalflow_ros.ros.qos import LATCHED_QOS

DRAIN_TIMEOUT_S = 1.0  # for paths that arrive after the last frame


class LoadGeneratorNode(SettingsNode):
    """Frames are 0.1 s apart in simulated time at any `rate` in Hz, so that object velocities stay consistent."""

    def __init__(self, sensors: dict[str, Any], seed: int, rate: float, frames: int) -> None:
        super().__init__("goalflow_load")
        self._clip = MessageClip(SensorLoad(**sensors), seed, self.settings)
        self._rate_hz, self._frame_count = rate, frames
        for topic, message_type, data in self._clip.latched_messages:
            self.create_publisher(import_message_class(message_type), topic, LATCHED_QOS).publish(data)
        message_types = {"/clock": inputs.build_clock(0).type}
        message_types |= {topic: message_type for topic, message_type, _ in self._clip.get_messages(0)}
        self._input_publishers = {
            topic: self.create_publisher(import_message_class(message_type), topic, 5)
            for topic, message_type in message_types.items()
        }
        for topic, callback in (("~/path", self._on_path), ("/diagnostics", self._on_diagnostics)):
            message_class = import_message_class(OUTPUT_TYPES[topic])
            self.create_subscription(message_class, resolve_bag_topic(topic), callback, 100, raw=True)
        self._frame_index = 0
        self._publish_times_s: dict[int, float] = {}  # by stamp in ns, for the frames after the first path
        self._latencies_ms: dict[int, float] = {}  # by stamp in ns
        self._first_path_time_s = self._last_publish_time_s = 0.0
        self._serialized_diagnostics = b""
        gc.freeze()
        self.create_steady_timer(1 / rate, self._on_timer)
        _print_json(share=0.0)

    def _on_timer(self) -> None:
        if len(self._publish_times_s) < self._frame_count:
            self._publish_frame()
        elif time.monotonic() > self._last_publish_time_s + DRAIN_TIMEOUT_S:
            self._print_result()
            self.is_done = True

    def _on_path(self, data: bytes) -> None:
        now_s, stamp_ns = time.monotonic(), read_stamp_ns(data)
        self._first_path_time_s = self._first_path_time_s or now_s
        if stamp_ns in self._publish_times_s:
            self._latencies_ms.setdefault(stamp_ns, (now_s - self._publish_times_s[stamp_ns]) * 1e3)

    def _on_diagnostics(self, data: bytes) -> None:
        self._serialized_diagnostics = data

    def _publish_frame(self) -> None:
        stamp_ns, messages = self._clip.get_stamp_ns(self._frame_index), self._clip.get_messages(self._frame_index)
        self._input_publishers["/clock"].publish(inputs.build_clock(stamp_ns).to_cdr())
        for topic, _, data in messages:
            self._last_publish_time_s = time.monotonic()
            self._input_publishers[topic].publish(data)
        self._frame_index += 1
        if self._first_path_time_s:
            self._publish_times_s[stamp_ns] = self._last_publish_time_s
            if len(self._publish_times_s) % round(self._rate_hz) == 0:
                _print_json(share=len(self._publish_times_s) / self._frame_count)

    def _print_result(self) -> None:
        diagnostics: Any = TYPESTORE.deserialize_cdr(self._serialized_diagnostics, OUTPUT_TYPES["/diagnostics"])
        statuses = {status.name.partition(": ")[2]: status for status in diagnostics.status}
        _print_json(
            share=1.0,
            first_path=self._first_path_time_s,
            rate=len(self._publish_times_s) / (self._last_publish_time_s - self._first_path_time_s),
            latency_ms=list(self._latencies_ms.values()),
            says=statuses["timing"].message,
            values={name: {entry.key: entry.value for entry in status.values} for name, status in statuses.items()},
        )


def _print_json(**content: Any) -> None:
    print(json.dumps(content), flush=True)


if __name__ == "__main__":
    run_node(lambda: LoadGeneratorNode(**json.loads(sys.argv[1])))
