"""A TF buffer that does not depend on tf2, which bag replay and the ROS wheels lack."""

import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Final

import numpy as np

from goalflow_ros.common.state import Floats
from goalflow_ros.inputs.decoders.primitives import normalize_frame_id, pose_to_matrix, read_pose, read_stamp_ns
from goalflow_ros.inputs.errors import InputErrorType, InvalidMessageError

HISTORY_LENGTH: Final = 500  # transforms kept for each dynamic frame
MAX_FRAME_COUNT: Final = 4096


@dataclass
class _TransformHistory:
    """The transforms from one frame to its parent. Messages are decoded on lookup."""

    child_frame_id: str
    parent_frame_id: str
    is_static: bool
    stamps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))
    messages: deque[Any] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))

    def interpolate_transform(self, stamp_ns: int) -> Floats:
        """Return the transform (4, 4) at `stamp_ns`, interpolated linearly, and clamped to the history's ends."""
        index = min(bisect_left(self.stamps_ns, stamp_ns), len(self.stamps_ns) - 1)
        next_pose = self._read_pose(index)
        if index == 0 or self.stamps_ns[index] <= stamp_ns:
            return pose_to_matrix(next_pose)
        previous_pose = self._read_pose(index - 1)
        if previous_pose[3:] @ next_pose[3:] < 0:  # interpolate the quaternions along the shorter arc
            next_pose[3:] *= -1
        fraction = (stamp_ns - self.stamps_ns[index - 1]) / (self.stamps_ns[index] - self.stamps_ns[index - 1])
        return pose_to_matrix(previous_pose + fraction * (next_pose - previous_pose))

    def _read_pose(self, index: int) -> Floats:
        message = self.messages[index]
        description = f"the transform from '{self.parent_frame_id}' to '{self.child_frame_id}'"
        try:
            return read_pose(message.translation, message.rotation, description)
        except InvalidMessageError as error:
            raise InvalidMessageError(str(error), error_type=InputErrorType.TRANSFORM) from None


class TfBuffer:
    def __init__(self) -> None:
        self._histories: dict[str, _TransformHistory] = {}  # by child frame

    def add_transforms(self, message: Any, is_static: bool) -> None:
        """Store the transforms of a TFMessage. A new parent or a stamp before the history restarts that history."""
        for stamped in message.transforms:
            child, parent = normalize_frame_id(stamped.child_frame_id), normalize_frame_id(stamped.header.frame_id)
            stamp_ns, history = read_stamp_ns(stamped.header.stamp), self._histories.get(child)
            if history is None and len(self._histories) >= MAX_FRAME_COUNT:
                continue
            if history is None or is_static or history.parent_frame_id != parent or stamp_ns < history.stamps_ns[0]:
                history = self._histories[child] = _TransformHistory(child, parent, is_static)
            if not history.stamps_ns or stamp_ns > history.stamps_ns[-1]:
                history.stamps_ns.append(stamp_ns)
                history.messages.append(stamped.transform)

    def clear_dynamic_transforms(self) -> None:
        self._histories = {child: history for child, history in self._histories.items() if history.is_static}

    def get_ancestors(self, frame_id: str) -> list[str]:
        """Return the frames from `frame_id`, inclusive, to the root of its tree."""
        ancestors = [frame_id]
        while (history := self._histories.get(ancestors[-1])) and history.parent_frame_id not in ancestors:
            ancestors.append(history.parent_frame_id)
        return ancestors

    def get_latest_stamp_ns(self, frame_id: str) -> float:
        """Return the latest stamp covered by all dynamic transforms from `frame_id` to the root. May be infinite."""
        histories = [self._histories[child] for child in self.get_ancestors(frame_id) if child in self._histories]
        return min((history.stamps_ns[-1] for history in histories if not history.is_static), default=math.inf)

    def can_transform(self, first_frame_id: str, second_frame_id: str) -> bool:
        return not set(self.get_ancestors(first_frame_id)).isdisjoint(self.get_ancestors(second_frame_id))

    def lookup_transform(self, target_frame_id: str, source_frame_id: str, stamp_ns: int) -> Floats:
        """Return the transform (4, 4) that maps points from `source_frame_id` to `target_frame_id`."""
        source_chain, target_chain = self.get_ancestors(source_frame_id), self.get_ancestors(target_frame_id)
        common_ancestor = next((frame_id for frame_id in source_chain if frame_id in target_chain), None)
        if common_ancestor is None:
            raise InvalidMessageError(
                f"no transform from '{source_frame_id}' to '{target_frame_id}'", error_type=InputErrorType.TRANSFORM
            )

        def compose_to_common_ancestor(chain: list[str]) -> Floats:
            transform = np.eye(4)
            for child in chain[: chain.index(common_ancestor)]:
                transform = self._histories[child].interpolate_transform(stamp_ns) @ transform
            return transform

        return np.linalg.inv(compose_to_common_ancestor(target_chain)) @ compose_to_common_ancestor(source_chain)
