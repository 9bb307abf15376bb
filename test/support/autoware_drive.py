"""Drives a running planner node over DDS, on Autoware's topics and with its QoS, through a signalized left turn."""

from copy import copy

import numpy as np
from autoware_messages import (
    CIRCLE,
    GREEN,
    LEFT_ARROW,
    PEDESTRIAN,
    RED,
    ROUTE_SET,
    ROUTE_UNSET,
    VEHICLE_INFO,
    AutowareEpisode,
    build_object,
    build_route,
    build_route_state,
)
from autoware_rules import ReferencePath, find_violations
from lanelet_town import NORTH, STOP_LINE_M, WEST, get_light_id, get_route_ids, write_lanelet_town
from ros_probe import STARTUP_TIMEOUT_S, find_status

from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.messages import inputs
from goalflow_ros.messages.primitives import build_vector

AUTOWARE_TOPICS = {
    "odom": "/localization/kinematic_state",
    "acceleration": "/localization/acceleration",
    "steering": "/vehicle/status/steering_status",
    "objects": "/perception/object_recognition/objects",
    "traffic_lights/status": "/perception/traffic_light_recognition/traffic_signals",
    "route": "/planning/mission_planning/route",
    "route_state": "/api/routing/state",
    "points": "/sensing/lidar/concatenated/pointcloud",
    "camera/front/camera_info": "/sensing/camera/camera0/camera_info",
    "camera/front/image/compressed": "/sensing/camera/camera0/image_rect_color/compressed",
    "~/autoware/trajectory": "/planning/trajectory_generator/trajectory",
    "~/autoware/candidate_trajectories": "/planning/generator/goalflow/candidate_trajectories",
    "~/autoware/turn_indicators": "/planning/turn_indicators_cmd",
}
START_POSE, GOAL_POSE = (-23.0, -1.75, 0.0), (1.75, 16.0, np.pi / 2)
FRONT_M = 3.79
DISABLE, ENABLE_LEFT = 1, 2
MAX_PHASE_TICK_COUNT = 300
REPUBLISH_PERIOD_S = 3.0  # a best-effort message may be lost


def write_autoware_files(directory):
    """Return the paths of the map and of the vehicle_info file."""
    vehicle_info_path = directory / "vehicle_info.param.yaml"
    vehicle_info_path.write_text(VEHICLE_INFO)
    return write_lanelet_town(directory), vehicle_info_path


class LiveDrive:
    """Runs in lockstep on simulated time. Create it before the node, which must then receive the latched route."""

    def __init__(self, probe):
        from rclpy.qos import qos_profile_sensor_data

        from goalflow_ros.ros.qos import LATCHED_QOS

        self.probe, self.episode = probe, AutowareEpisode(*START_POSE)
        self.episode.lamps_by_id = {get_light_id(WEST): [(RED, CIRCLE)]}
        pose, shape = (-20.0, -7.0, 0.0), {"type": 1, "dimensions": build_vector(0.6, 0.6, 1.7)}
        self.episode.objects = [build_object(pose, 0.0, PEDESTRIAN, shape, [(1.0, [pose] * 10)])]
        for name, spec in self._build_messages().items():
            is_sensor = name.startswith(("points", "camera"))
            probe.advertise(name, spec.type, qos_profile_sensor_data if is_sensor else 1, AUTOWARE_TOPICS.get(name))
        route = build_route(get_route_ids(WEST, NORTH), GOAL_POSE)
        latched_messages = {"route": route, "route_state": build_route_state(ROUTE_SET)}
        for name, spec in (latched_messages | {"/tf_static": self.episode.build_static_transforms()}).items():
            probe.advertise(name, spec.type, LATCHED_QOS, AUTOWARE_TOPICS.get(name))
            probe.publish(name, spec)
        self.trajectories, self.candidates, self.turn_indicators = (
            probe.subscribe(AUTOWARE_TOPICS[f"~/autoware/{name}"], message_type)
            for name, message_type in [
                ("trajectory", "autoware_planning_msgs/msg/Trajectory"),
                ("candidate_trajectories", "autoware_internal_planning_msgs/msg/CandidateTrajectories"),
                ("turn_indicators", "autoware_vehicle_msgs/msg/TurnIndicatorsCommand"),
            ]
        )
        self.diagnostics = probe.subscribe("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
        self._vehicles_by_stamp = {}

    def run_and_check(self):
        episode, vehicle = self.episode, self.episode.vehicle
        self._wait_for_first_trajectory()
        self._drive_until(lambda: vehicle.speed > 0.5)
        self.probe.publish("route_state", build_route_state(ROUTE_UNSET))
        self._drive_until(lambda: vehicle.mode == "stopped")
        assert vehicle.position.real < START_POSE[0] + 3
        self.probe.wait_until(lambda: "route was cleared" in find_status(self.diagnostics, "state").message)
        self.probe.publish("route_state", build_route_state(ROUTE_SET))
        self._drive_until(lambda: vehicle.speed > 0.5)
        self._drive_until(lambda: vehicle.mode == "stopped" or vehicle.position.real + FRONT_M > -STOP_LINE_M)
        assert 0 < -STOP_LINE_M - vehicle.position.real - FRONT_M < 4
        red_position, green_tick = vehicle.position, episode.tick + 5
        self._drive_until(lambda: episode.tick == green_tick)
        assert abs(vehicle.position - red_position) < 0.1
        assert self.probe.wait_until(lambda: self.turn_indicators)[-1].command == ENABLE_LEFT

        episode.lamps_by_id[get_light_id(WEST)].append((GREEN, LEFT_ARROW))
        self._drive_until(
            lambda: vehicle.mode == "stopped" and find_status(self.diagnostics, "state").message.startswith("arrived")
        )
        assert abs(vehicle.position - complex(*GOAL_POSE[:2])) < 1.2
        self.probe.wait_until(lambda: self.turn_indicators[-1].command == DISABLE)
        assert episode.violations == []
        assert {message.header.frame_id for message in self.trajectories} == {"map"}
        self._check_candidates()
        assert find_status(self.diagnostics, "connections").message == "ok"

    def _build_messages(self):
        return {"/clock": inputs.build_clock(self.episode.stamp_ns), **self.episode.build_messages()}

    def _wait_for_first_trajectory(self):
        def publish_next_tick(_):
            self.episode.tick += 1
            self.probe.publish_all(self._build_messages().items())

        self.probe.wait_for_subscribers()
        self.probe.repeat_until(publish_next_tick, lambda: self.trajectories, 0.3, STARTUP_TIMEOUT_S)
        for message in self.trajectories:  # until now the clock was not in lockstep, so their age is arbitrary
            self.episode.receive_trajectory(message, read_stamp_ns(message.header.stamp))
        self.episode.tick += 1

    def _drive_until(self, condition):
        episode = self.episode
        for _ in range(MAX_PHASE_TICK_COUNT):
            self.probe.repeat_until(
                lambda _: self.probe.publish_all(self._build_messages().items()),
                lambda: read_stamp_ns(self.trajectories[-1].header.stamp) == episode.stamp_ns,
                REPUBLISH_PERIOD_S,
            )
            self._vehicles_by_stamp[episode.stamp_ns] = copy(episode.vehicle)
            episode.advance_tick(self.trajectories[episode.trajectory_count :])
            if condition():
                return
        state = find_status(self.diagnostics, "state").message
        raise AssertionError(f"the vehicle is at {episode.vehicle.position:.1f}; state: {state}")

    def _check_candidates(self):
        """Each first candidate is the trajectory of its stamp, and every candidate passes the same rules."""
        self.probe.wait_until(
            lambda: (
                self.candidates and self.candidates[-1].candidate_trajectories[0].header == self.trajectories[-1].header
            )
        )
        messages_by_stamp = {
            read_stamp_ns(message.candidate_trajectories[0].header.stamp): message for message in self.candidates
        }
        trajectories_by_stamp = {read_stamp_ns(message.header.stamp): message for message in self.trajectories}
        stamps_ns = messages_by_stamp.keys() & self._vehicles_by_stamp.keys()
        assert stamps_ns
        for stamp_ns in stamps_ns:
            message, vehicle = messages_by_stamp[stamp_ns], self._vehicles_by_stamp[stamp_ns]
            paths = [ReferencePath(candidate) for candidate in message.candidate_trajectories]
            assert np.array_equal(paths[0].positions, ReferencePath(trajectories_by_stamp[stamp_ns]).positions)
            assert not any(find_violations(path, None, vehicle, stamp_ns / 1e9) for path in paths)
            assert message.candidate_trajectories[0].generator_id == message.generator_info[0].generator_id
