"""A Lanelet2 map in local coordinates: one signalized four-way junction at (0, 0), right-hand traffic.

The arms are numbered counterclockwise from the west: 0 west, 1 south, 2 east, 3 north. Each has one lane per direction.
The inbound lane of arm 0 runs east along y = -1.75 from x = -100 to its stop line at x = -12.
"""

from pathlib import Path

import numpy as np

LANE_WIDTH_M, ARM_END_M, STOP_LINE_M, SPEED_LIMIT_KMH = 3.5, 100.0, 12.0, 30
WEST, SOUTH, EAST, NORTH = range(4)
TURN_BY_ARM_OFFSET = {1: "right", 2: "straight", 3: "left"}


def get_inbound_id(arm):
    return 100 + arm


def get_outbound_id(arm):
    return 200 + arm


def get_connector_id(from_arm, to_arm):
    return 300 + 10 * from_arm + to_arm


def get_light_id(arm):
    return 900 + arm


def get_route_ids(from_arm, to_arm):
    return [get_inbound_id(from_arm), get_connector_id(from_arm, to_arm), get_outbound_id(to_arm)]


class OsmBuilder:
    """Collects elements. Nodes at the same position are shared."""

    def __init__(self):
        self._node_ids, self._elements = {}, []

    def add_way(self, points, **tags):
        """`points` are complex numbers or pairs. Returns the way's id."""
        pairs = [(point.real, point.imag) if isinstance(point, complex) else point for point in points]
        keys = [(round(float(x), 4), round(float(y), 4)) for x, y in pairs]
        references = "".join(f'<nd ref="{self._node_ids.setdefault(key, len(self._node_ids) + 1)}"/>' for key in keys)
        way_id = 10_000 + len(self._elements)
        self._elements.append(f'<way id="{way_id}">{references}{_format_tags(tags)}</way>')
        return way_id

    def add_relation(self, relation_id, members, **tags):
        """`members` are (type, id, role)."""
        text = "".join(f'<member type="{name}" ref="{key}" role="{role}"/>' for name, key, role in members)
        self._elements.append(f'<relation id="{relation_id}">{text}{_format_tags(tags)}</relation>')

    def add_lanelet(self, lanelet_id, left, right, element_ids=(), **tags):
        members = [("way", left, "left"), ("way", right, "right")]
        members += [("relation", element_id, "regulatory_element") for element_id in element_ids]
        self.add_relation(lanelet_id, members, **{"type": "lanelet", "subtype": "road"} | tags)

    def build_text(self):
        nodes = [
            f'<node id="{node_id}" lat="" lon="">{_format_tags({"local_x": x, "local_y": y})}</node>'
            for (x, y), node_id in self._node_ids.items()
        ]
        return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', "<osm>", *nodes, *self._elements, "</osm>"])


def generate_lanelet_town() -> str:
    builder, speed = OsmBuilder(), {"speed_limit": SPEED_LIMIT_KMH}
    for arm in range(4):
        rotation, axis = 1j**arm, np.array([-ARM_END_M, -STOP_LINE_M], complex)
        center = builder.add_way(axis * rotation, type="line_thin", subtype="solid")
        right, left = (builder.add_way((axis + side * LANE_WIDTH_M) * rotation, type="curbstone") for side in (-1j, 1j))
        builder.add_lanelet(get_inbound_id(arm), center, right, **speed)
        builder.add_lanelet(get_outbound_id(arm), center, left, **speed)  # both of its ways are stored backward
        stop_line = builder.add_way((axis[1] + np.array([0, -1j * LANE_WIDTH_M])) * rotation, type="stop_line")
        builder.add_relation(
            get_light_id(arm), [("way", stop_line, "ref_line")], type="regulatory_element", subtype="traffic_light"
        )
        for offset, turn in TURN_BY_ARM_OFFSET.items():
            bounds = [builder.add_way(_sample_bound(turn, y) * rotation, type="virtual") for y in (0, -LANE_WIDTH_M)]
            connector_id = get_connector_id(arm, (arm + offset) % 4)
            builder.add_lanelet(connector_id, *bounds, [get_light_id(arm)], turn_direction=turn, **speed)
    return builder.build_text()


def write_lanelet_town(directory: Path) -> Path:
    path = directory / "lanelet2_map.osm"
    path.write_text(generate_lanelet_town())
    return path


def _sample_bound(turn, y):
    """Return the bound of a connector of arm 0 that starts at (-STOP_LINE_M, y), as complex numbers."""
    start = -STOP_LINE_M + 1j * y
    if turn == "straight":
        return np.array([start, start + 2 * STOP_LINE_M])
    sign = 1 if turn == "left" else -1
    center = -STOP_LINE_M + 1j * sign * STOP_LINE_M
    return center + (start - center) * np.exp(1j * sign * np.linspace(0, np.pi / 2, 20))


def _format_tags(tags):
    return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items())
