"""Builders of Autoware's messages, and a closed-loop episode on the Lanelet2 test town that uses them."""

import numpy as np
import street
from autoware_rules import FollowerVehicle, ReferencePath, find_violations

from goalflow_ros.common.state import STATE_SIZE, YAW_RATE
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import build_header, build_pose, build_time, build_twist, build_vector

RED, AMBER, GREEN = 1, 2, 3
CIRCLE, LEFT_ARROW, RIGHT_ARROW = 1, 2, 3
SOLID_OFF, SOLID_ON = 1, 2
ROUTE_UNSET, ROUTE_SET, ROUTE_ARRIVED, ROUTE_CHANGING = 1, 2, 3, 4
CAR, PEDESTRIAN = 1, 7
# The sample vehicle of Autoware.
VEHICLE_INFO = """/**:
  ros__parameters:
    wheel_radius: 0.39
    wheel_base: 2.79 # between the axles
    wheel_tread: 1.64
    front_overhang: 1.0
    rear_overhang: 1.1
    left_overhang: 0.128
    right_overhang: 0.128
    vehicle_height: 2.5
    max_steer_angle: 0.70
"""


def build_route(lanelet_ids, goal_pose, frame_id="map"):
    primitives = [{"id": lanelet_id, "primitive_type": "lane"} for lanelet_id in lanelet_ids]
    fields = {
        "header": build_header(street.START_NS, frame_id),
        "goal_pose": build_pose(goal_pose),
        "segments": [{"preferred_primitive": primitive, "primitives": [primitive]} for primitive in primitives],
    }
    return MessageSpec("autoware_planning_msgs/msg/LaneletRoute", fields)


def build_route_state(state):
    return MessageSpec("autoware_adapi_v1_msgs/msg/RouteState", {"stamp": build_time(street.START_NS), "state": state})


def build_lights(stamp_ns, lamps_by_id):
    """Each lamp is (color, shape), optionally followed by its status."""
    groups = [
        {
            "traffic_light_group_id": light_id,
            "elements": [dict(zip(("color", "shape", "status"), (*lamp, SOLID_ON), strict=False)) for lamp in lamps],
        }
        for light_id, lamps in lamps_by_id.items()
    ]
    fields = {"stamp": build_time(stamp_ns), "traffic_light_groups": groups}
    return MessageSpec("autoware_perception_msgs/msg/TrafficLightGroupArray", fields)


def build_object(pose, speed=0.0, label=CAR, shape=None, paths=None, number=1):
    """Return a TrackedObject or, with `paths` of (confidence, poses 0.5 s apart), a PredictedObject."""
    prefix = "" if paths is None else "initial_"
    kinematics = {
        f"{prefix}pose_with_covariance": {"pose": build_pose(pose)},
        f"{prefix}twist_with_covariance": {"twist": build_twist(speed, 0.0, 0.0)},
    }
    if paths is not None:
        kinematics["predicted_paths"] = [
            {"confidence": confidence, "time_step": build_time(5 * 10**8), "path": list(map(build_pose, poses))}
            for confidence, poses in paths
        ]
    return {
        "object_id": {"uuid": [255] * 15 + [number]},
        "classification": [{"label": 0, "probability": 0.1}, {"label": label, "probability": 0.9}],
        "kinematics": kinematics,
        "shape": shape or {"dimensions": build_vector(4.5, 1.8, 1.5)},
    }


def build_objects(stamp_ns, objects, type_name="PredictedObjects", frame_id="map"):
    fields = {"header": build_header(stamp_ns, frame_id), "objects": objects}
    return MessageSpec(f"autoware_perception_msgs/msg/{type_name}", fields)


def build_steering(stamp_ns, angle):
    fields = {"stamp": build_time(stamp_ns), "steering_tire_angle": angle}
    return MessageSpec("autoware_vehicle_msgs/msg/SteeringReport", fields)


def create_ground_cloud(tick):
    """Return the points (N, 3) of level ground in `base_link`, with noise seeded by `tick`."""
    azimuths, radii = np.meshgrid(np.linspace(-np.pi, np.pi, 360, endpoint=False), np.geomspace(4.5, 80, 28))
    points = np.stack([1.35 + radii * np.cos(azimuths), radii * np.sin(azimuths), 0 * radii], axis=-1).reshape(-1, 3)
    return points + np.random.default_rng(tick).normal(0, 0.005, points.shape)


class AutowareEpisode:
    """A `FollowerVehicle`, its messages by input name, and the violations of the trajectories that it receives."""

    def __init__(self, *vehicle_arguments):
        self.vehicle, self.tick = FollowerVehicle(*vehicle_arguments), 0
        self.lamps_by_id, self.objects = {}, []
        self.path, self.violations, self.trajectory_count = None, [], 0

    @property
    def stamp_ns(self):
        return street.get_stamp_ns(self.tick)

    def build_static_transforms(self):
        return inputs.build_transforms(street.START_NS, {"camera": street.create_camera(0.0, 0).calibration.mount})

    def build_messages(self):
        vehicle, stamp_ns, camera = self.vehicle, self.stamp_ns, street.create_camera(0.0, self.tick)
        state = np.zeros(STATE_SIZE)
        state[:4], state[YAW_RATE] = (
            (vehicle.position.real, vehicle.position.imag, vehicle.yaw, vehicle.speed),
            vehicle.yaw_rate,
        )
        acceleration_fields = {
            "header": build_header(stamp_ns, "base_link"),
            "accel": {"accel": build_twist(vehicle.acceleration, vehicle.speed * vehicle.yaw_rate, 0.0)},
        }
        return {
            "odom": inputs.build_odometry(stamp_ns, state, "map"),
            "acceleration": MessageSpec("geometry_msgs/msg/AccelWithCovarianceStamped", acceleration_fields),
            "steering": build_steering(stamp_ns, vehicle.steering),
            "objects": build_objects(stamp_ns, self.objects),
            "traffic_lights/status": build_lights(stamp_ns, self.lamps_by_id),
            "camera/front/camera_info": inputs.build_camera_info(stamp_ns, "camera", camera.calibration),
            "camera/front/image/compressed": inputs.build_compressed_image(stamp_ns, "camera", camera),
            "points": inputs.build_point_cloud(stamp_ns, "base_link", create_ground_cloud(self.tick)),
        }

    def advance_tick(self, trajectories):
        """Follow the previous trajectory for one tick, which models the latency, and then take `trajectories`."""
        if self.path:
            self.vehicle.follow_path(self.path, street.TICK_NS / 1e9)
        self.tick += 1
        for message in trajectories:
            self.receive_trajectory(message, self.stamp_ns)

    def receive_trajectory(self, message, now_ns):
        path = ReferencePath(message)
        violations = find_violations(path, self.path, self.vehicle, now_ns / 1e9)
        self.violations += [f"tick {self.tick}: {violation}" for violation in violations]
        self.path, self.trajectory_count = path, self.trajectory_count + 1
