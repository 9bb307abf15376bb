"""Converts field dictionaries to rosbags message objects and to CDR bytes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

Fields = dict[str, Any]

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
for _path in sorted((Path(__file__).parent / "definitions").glob("*/msg/*.msg")):
    TYPESTORE.register(get_types_from_msg(_path.read_text(), f"{_path.parts[-3]}/msg/{_path.stem}"))
# By message type: a nested type, and the last field of that type, which older releases of its package lack.
APPENDED_FIELDS = {
    "autoware_perception_msgs/msg/TrafficLightGroupArray": (
        "autoware_perception_msgs/msg/TrafficLightGroup",
        "predictions",
    ),
    "autoware_internal_planning_msgs/msg/CandidateTrajectories": (
        "autoware_internal_planning_msgs/msg/CandidateTrajectory",
        "turn_indicators_command",
    ),
}


class MessageSpec(NamedTuple):
    type: str  # such as "nav_msgs/msg/Path"
    fields: Fields  # nested messages are dictionaries too; an omitted field is zero or empty

    def to_message(self) -> Any:
        """Return the message object. Arrays that already have the field's dtype are not copied."""
        return _create_message_factory(self.type)(self.fields)

    def to_cdr(self, use_previous_layout: bool = False) -> bytes:
        """Return the CDR bytes. `use_previous_layout` omits the field that APPENDED_FIELDS lists for the type."""
        typestore = _create_previous_typestore() if use_previous_layout else TYPESTORE
        return bytes(typestore.serialize_cdr(self.to_message(), self.type))


def deserialize_message(data: bytes, message_type: str) -> Any:
    """Decode CDR `data` in the current layout or else, for a type in APPENDED_FIELDS, in the previous layout."""
    try:
        return TYPESTORE.deserialize_cdr(data, message_type)
    except Exception:  # the generated deserializers of rosbags raise arbitrary exception types
        if message_type not in APPENDED_FIELDS:
            raise
        return _create_previous_typestore().deserialize_cdr(data, message_type)


def list_nested_types(message_type: str) -> list[str]:
    """Return `message_type` and, depth first, each message type that it contains."""
    names = [message_type]
    for _, (node_type, type_detail) in TYPESTORE.fielddefs[message_type][1]:
        item: Any = (node_type, type_detail) if node_type in (Nodetype.NAME, Nodetype.BASE) else type_detail[0]
        if item[0] == Nodetype.NAME:
            names += list_nested_types(item[1])
    return list(dict.fromkeys(names))


@cache
def _create_previous_typestore() -> Typestore:
    """Return a type store whose definitions lack APPENDED_FIELDS."""
    typestore = get_typestore(Stores.EMPTY)
    typestore.register(
        {
            name: (constants, [field for field in fields if (name, field[0]) not in APPENDED_FIELDS.values()])
            for name, (constants, fields) in TYPESTORE.fielddefs.items()
        }
    )
    return typestore


@cache
def _create_message_factory(message_type: str) -> Callable[[Fields], Any]:
    message_class = TYPESTORE.types[message_type]
    converters, defaults = {}, {}
    for name, (node_type, type_detail) in TYPESTORE.fielddefs[message_type][1]:
        converters[name], default = _create_field_converter(node_type, type_detail)
        defaults[name] = converters[name](default)

    def create_message(fields: Fields) -> Any:
        values = defaults.copy()
        for name, value in fields.items():
            values[name] = converters[name](value)
        return message_class(*values.values())  # `defaults` has the order of the definition

    return create_message


def _create_field_converter(node_type: Nodetype, type_detail: Any) -> tuple[Callable[[Any], Any], Any]:
    """Return a function that converts a value to the field's type, and the field's default before conversion."""
    if node_type == Nodetype.NAME:
        return _create_message_factory(type_detail), {}
    if node_type == Nodetype.BASE:
        scalar_type = {"string": str, "bool": bool, "float32": float, "float64": float}.get(type_detail[0], int)
        return scalar_type, scalar_type()
    (item_node_type, item_detail), length = type_detail
    if item_node_type == Nodetype.NAME or item_detail[0] == "string":
        convert_item, _ = _create_field_converter(item_node_type, item_detail)
        return lambda values: [convert_item(value) for value in values], []
    default = np.zeros(length if node_type == Nodetype.ARRAY else 0)
    return lambda values: np.asarray(values, dtype=item_detail[0]).ravel(), default
