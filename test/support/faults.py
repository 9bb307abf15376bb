"""Input faults, each as a modification of the messages of one tick of `street`."""

from typing import Literal, NamedTuple

import numpy as np
import street

from goalflow_ros.common.state import STATE_SIZE
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import build_header, build_pose, build_vector

TIMEOUT_TICKS = 5  # of every input, with SETTING_OVERRIDES
SETTING_OVERRIDES = ["inputs.frozen_camera_timeout=0.5"]
FRONT_IMAGE_TOPIC = "camera/front/image"
LEFT_IMAGE_TOPIC = "camera/left/image"
FRONT_INFO_TOPIC = "camera/front/camera_info"
# An invalid calibration or transform is reported on the topic of its sensor.
REPORTED_TOPICS = {"/tf_static": "points", FRONT_INFO_TOPIC: FRONT_IMAGE_TOPIC}


def build_objects(stamp_ns, rows, frame_id="odom"):
    """Return an ObjectArray of cars. Each of `rows` is x, y, heading, x velocity and y velocity."""
    objects = [
        {
            "id": index,
            "pose": build_pose(row[:3]),
            "twist": {"linear": build_vector(*row[3:])},
            "shape": {"type": 1, "dimensions": [4.0, 2.0, 1.5]},
            "classification": 6,
        }
        for index, row in enumerate(rows)
    ]
    fields = {"header": build_header(stamp_ns, frame_id), "objects": objects}
    return MessageSpec("derived_object_msgs/msg/ObjectArray", fields)


def build_valid_messages(tick):
    """Return the specs by topic. The objects and the latched messages are in every tick, so that they can recover."""
    frame = street.create_frame(tick)
    objects = [("objects", build_objects(frame.stamp_ns, [[0.0, 0.0, 0.0, 0.0, 0.0]]))]
    return dict(inputs.build_latched_messages(frame) + objects + inputs.build_sensor_messages(frame))


class InputFault(NamedTuple):
    topic: str
    # `repeated` resends an old message. `frozen` resends its data under a new stamp.
    mode: Literal["dropped", "repeated", "frozen", "invalid"]
    expected_message: str = ""  # a substring of the diagnostic message

    def __str__(self):
        return f"{self.topic}-{self.mode}"

    def build_messages(self, tick, last_valid_tick):
        messages = build_valid_messages(tick)
        valid, last_valid = messages[self.topic], build_valid_messages(last_valid_tick)[self.topic]
        if self.mode == "dropped":
            del messages[self.topic]
        elif self.mode == "repeated":
            messages[self.topic] = last_valid
        elif self.mode == "frozen":
            messages[self.topic] = street.replace_fields(last_valid, header=valid.fields["header"])
        else:
            messages[self.topic] = _build_invalid_message(self.topic, valid, street.get_stamp_ns(tick))
        return messages


def _build_invalid_message(topic, valid_spec, stamp_ns):
    nan_translation = np.where(np.eye(4, k=3), np.nan, np.eye(4))
    builders = {
        "odom": lambda: inputs.build_odometry(stamp_ns, np.full(STATE_SIZE, np.nan)),
        "points": lambda: inputs.build_point_cloud(stamp_ns, "lidar", np.full((5000, 3), np.nan)),
        "goal_pose": lambda: inputs.build_goal(stamp_ns, np.full(2, np.nan)),
        "objects": lambda: build_objects(stamp_ns, [[np.nan, np.nan, 0.0, 0.0, 0.0]]),
        "/tf_static": lambda: inputs.build_transforms(stamp_ns, {"lidar": nan_translation}),
        FRONT_INFO_TOPIC: lambda: street.replace_fields(valid_spec, k=np.full(9, np.nan)),
        FRONT_IMAGE_TOPIC: lambda: street.replace_fields(valid_spec, data=np.zeros(10)),
    }
    return builders[topic]()


INPUT_FAULTS = [
    *(
        InputFault(topic, "dropped", "stale")
        for topic in ("odom", "points", FRONT_IMAGE_TOPIC, LEFT_IMAGE_TOPIC, "objects")
    ),
    *(InputFault(topic, "repeated", "frozen") for topic in ("odom", "points", FRONT_IMAGE_TOPIC, "objects")),
    *(InputFault(topic, "frozen", "frozen") for topic in ("odom", "points", FRONT_IMAGE_TOPIC, LEFT_IMAGE_TOPIC)),
    *(
        InputFault(topic, "invalid", "NaN")
        for topic in ("odom", "points", "goal_pose", "objects", "/tf_static", FRONT_INFO_TOPIC)
    ),
    InputFault(FRONT_IMAGE_TOPIC, "invalid", "too few"),
]
