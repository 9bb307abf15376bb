"""Autoware's input messages, from their bytes to the frame."""

import numpy as np
import pytest
import street
from autoware_messages import (
    AMBER,
    CIRCLE,
    GREEN,
    LEFT_ARROW,
    PEDESTRIAN,
    RED,
    RIGHT_ARROW,
    ROUTE_ARRIVED,
    ROUTE_CHANGING,
    ROUTE_SET,
    ROUTE_UNSET,
    SOLID_OFF,
    AutowareEpisode,
    build_lights,
    build_object,
    build_objects,
    build_route,
    build_route_state,
    build_steering,
)
from lanelet_town import NORTH, WEST, get_light_id, get_route_ids, write_lanelet_town

from goalflow_ros.common.state import STATE_TIMES_S, STEERING
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import load_settings
from goalflow_ros.inputs.decoders.autoware_objects import read_autoware_objects, read_predicted_paths
from goalflow_ros.inputs.decoders.autoware_route import read_light_groups
from goalflow_ros.inputs.errors import InvalidMessageError
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.maps.lanes import Turn
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.messages.inputs import build_goal
from goalflow_ros.messages.message_builder import deserialize_message
from goalflow_ros.messages.primitives import build_vector
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.scene import Kind
from goalflow_ros.world.builder import WorldBuilder

GOAL_POSE = (1.75, 40.0, np.pi / 2)
ORIGIN = np.zeros(3)


def round_trip(spec):
    return deserialize_message(spec.to_cdr(), spec.type)


def decode_object(origin=ORIGIN, age_s=0.0, **arguments):
    message = round_trip(build_objects(0, [build_object(**arguments)], "TrackedObjects"))
    return read_autoware_objects(message, np.array(origin), age_s)


def decode_paths(paths, origin=ORIGIN, age_s=0.0, shape=None):
    items = [build_object((9, 9, 0), label=10, paths=paths), build_object((0, 0, 0), 2.0, shape=shape, paths=paths)]
    message, origin = round_trip(build_objects(0, items)), np.array(origin)
    return read_predicted_paths(message, read_autoware_objects(message, origin, age_s), origin, age_s)


class Session:
    """A synchronizer on the test town that has received the route of a left turn."""

    def __init__(self, map_path, route=None):
        self.settings = load_settings(None, [], {"map.file": map_path})
        self.inputs, self.episode = InputSynchronizer(self.settings), AutowareEpisode(-40.0, -1.75)
        self.inputs.wait_for_map()
        route = route or build_route(get_route_ids(WEST, NORTH), GOAL_POSE)
        self.receive_messages({"/tf_static": self.episode.build_static_transforms(), "route": route})

    def receive_messages(self, messages):
        for topic, spec in messages.items():
            if spec:
                self.inputs.receive_message(topic, round_trip(spec), self.episode.stamp_ns)

    def run_step(self, replacements=None):
        """Return the routed frame of the next tick, or None. A replacement of None omits that message."""
        self.episode.tick += 1
        self.receive_messages(self.episode.build_messages() | (replacements or {}))
        snapshot = self.inputs.take_snapshot(self.episode.stamp_ns)
        return snapshot and RoutePlanner().route_frame(snapshot.decode_frame(), snapshot.map_input, self.settings)

    def describe_errors(self):
        return self.inputs.describe_critical_errors(self.episode.stamp_ns)


@pytest.fixture
def session(tmp_path):
    return Session(write_lanelet_town(tmp_path))


def test_object_twist_is_along_its_own_heading():
    objects = decode_object((100, 0, np.pi / 2), 0.5, pose=(10, 0, np.pi / 2), speed=4.0)
    assert objects.velocity[0] == pytest.approx([-4, 0])
    assert objects.pose[0, :2] == pytest.approx([98, 10])
    assert objects.id[0] >= 0


@pytest.mark.parametrize(
    ("label", "speed", "expected_types"),
    [
        (3, 0, [Kind.VEHICLE]),
        (5, 0, [Kind.BICYCLE]),
        (7, 0, [Kind.PEDESTRIAN]),
        (0, 0, [Kind.GENERIC]),
        (0, 3, [Kind.VEHICLE]),
        (200, 0, [Kind.GENERIC]),
        (11, 0, []),
    ],
)
def test_object_type_follows_most_probable_label(label, speed, expected_types):
    assert list(decode_object(pose=(10, 0, 0), speed=speed, label=label).kind) == expected_types


def test_shapes_become_enclosing_boxes():
    cylinder = {"type": 1, "dimensions": build_vector(0.8, 0.8, 1.7)}
    assert decode_object(pose=ORIGIN, shape=cylinder).size[0] == pytest.approx([0.8, 0.8, 1.7])
    vertices = [build_vector(*vertex) for vertex in [(1, 0), (7, 0), (7, 1), (4, 2), (1, 2)]]
    polygon = {"type": 2, "footprint": {"points": vertices}, "dimensions": build_vector(0, 0, 3)}
    objects = decode_object(pose=(10, 0, np.pi / 2), shape=polygon)
    assert objects.size[0] == pytest.approx([6, 2, 3], abs=1e-5)
    assert objects.pose[0] == pytest.approx([9, 4, np.pi / 2], abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"pose": (np.nan, 0, 0)}, "NaN .* in a pose"),
        ({"pose": ORIGIN, "speed": np.inf}, "in a twist"),
        ({"pose": ORIGIN, "shape": {"type": 7}}, "type 7"),
        ({"pose": ORIGIN, "shape": {"dimensions": build_vector(1, -1, 1)}}, "no usable shape"),
    ],
)
def test_invalid_object_is_rejected(arguments, expected_message):
    with pytest.raises(InvalidMessageError, match=expected_message):
        decode_object(**arguments)


def test_path_is_shifted_by_age_transformed_and_extrapolated():
    predictions = decode_paths([(1.0, [(0, 0, 0), (1, 0, 0), (3, 0, 0)])], (50, 0, np.pi / 2), 0.25)
    assert predictions.pose[0, [0, 5, 40], 1] == pytest.approx([0.5, 2.0, 16.0])
    assert predictions.pose[0, :, 0] == pytest.approx(50)
    assert predictions.velocity[0, [0, 40]] == pytest.approx(np.array([[0, 2], [0, 4]]))


def test_only_confident_paths_are_used():
    paths = [(confidence, [(0, 0, 0), (1, y, 0)]) for confidence, y in [(0.1, 1), (0.3, 2), (0.5, 3)]]
    assert decode_paths([*paths, (0.9, [(0, 0, 0)])]).pose[:, 5, 1] == pytest.approx([3, 2])
    assert decode_paths([]).pose.shape == (0, 41, 3)
    with pytest.raises(InvalidMessageError, match="in a predicted path"):
        decode_paths([(1.0, [(0, 0, 0), (np.nan, 0, 0)])])


def test_world_uses_supplied_path_and_otherwise_constant_velocity(session):
    crossing_path = [(-25, -6 + 0.75 * index, np.pi / 2) for index in range(12)]
    session.episode.objects = [
        build_object(crossing_path[0], 0.0, PEDESTRIAN, paths=[(1.0, crossing_path)]),
        build_object((0, 1.75, np.pi), 5.0, paths=[], number=2),
    ]
    obstacles = WorldBuilder(Settings()).update(session.run_step()).obstacles
    (pedestrian,), (vehicle,) = (obstacles.pose[obstacles.kind == kind] for kind in (Kind.PEDESTRIAN, Kind.VEHICLE))
    assert pedestrian[:, 1] == pytest.approx(-4.25 + 1.5 * STATE_TIMES_S)
    assert vehicle[:, 0] == pytest.approx(40 - 5 * STATE_TIMES_S)


@pytest.mark.parametrize(
    ("lamps", "expected_state", "expected_arrows"),
    [
        ([(GREEN, CIRCLE)], LightState.GREEN, set()),
        ([(AMBER, CIRCLE)], LightState.YELLOW, set()),
        ([(RED, CIRCLE), (GREEN, LEFT_ARROW)], LightState.RED, {Turn.LEFT}),
        ([(GREEN, RIGHT_ARROW)], LightState.UNKNOWN, {Turn.RIGHT}),
        ([(GREEN, CIRCLE), (RED, CIRCLE)], LightState.RED, set()),
        ([(GREEN, CIRCLE), (RED, CIRCLE, SOLID_OFF)], LightState.GREEN, set()),
        ([(GREEN, CIRCLE, SOLID_OFF)], LightState.UNKNOWN, set()),
        ([(0, 0, 0)], LightState.UNKNOWN, set()),
    ],
)
@pytest.mark.parametrize("use_previous_layout", [False, True])
def test_light_groups_in_both_layouts(lamps, expected_state, expected_arrows, use_previous_layout):
    spec = build_lights(1, {5: [(RED, CIRCLE)], 2**40: lamps, 6: []})
    message = deserialize_message(spec.to_cdr(use_previous_layout), spec.type)
    assert hasattr(message.traffic_light_groups[0], "predictions") != use_previous_layout
    lights = read_light_groups(message)
    assert lights.states == {5: LightState.RED, 2**40: expected_state, 6: LightState.UNKNOWN}
    assert lights.green_arrows[2**40] == expected_arrows


def test_green_light_expires_without_stopping_planner(session):
    session.episode.lamps_by_id = {get_light_id(WEST): [(GREEN, CIRCLE)]}
    assert not session.run_step().lights.red.any()
    is_red = [session.run_step({"traffic_lights/status": None}).lights.red.all() for _ in range(11)]
    assert is_red == [False] * 10 + [True]


def test_route_sets_goal_and_empty_route_withdraws_it(session):
    frame = session.run_step()
    assert frame.destination == pytest.approx(GOAL_POSE[:2])
    assert np.hypot(*(frame.route - GOAL_POSE[:2]).T).min() < 1
    assert session.run_step({"route": build_route([], ORIGIN)}) is None
    assert session.describe_errors() == "goal_pose: the route has no segments"


def test_route_and_lights_without_map_name_the_setting():
    session = Session("")
    assert session.run_step() is None
    assert session.describe_errors().count("Lanelet2 map; set map.file") == 2


def test_route_in_another_frame_is_rejected(session):
    assert session.run_step({"route": build_route([1], ORIGIN, "base_link")}) is None
    assert "route: header.frame_id is 'base_link'; expected 'map'" in session.describe_errors()


def test_steering_report_gives_angle_at_rest_and_is_not_critical(session):
    assert session.run_step({"steering": build_steering(street.get_stamp_ns(1), 0.3)}).state[STEERING] == pytest.approx(
        0.3
    )
    frames = [
        session.run_step({"steering": build_steering(street.get_stamp_ns(2 + index), np.nan)}) for index in range(7)
    ]
    assert frames[-1].state[STEERING] == 0


def test_cleared_route_stops_planning_in_either_message_order(session):
    route = build_route(get_route_ids(WEST, NORTH), GOAL_POSE)
    for state in (ROUTE_SET, ROUTE_CHANGING, ROUTE_ARRIVED):
        assert session.run_step({"route_state": build_route_state(state)})
    assert session.run_step({"route_state": build_route_state(ROUTE_UNSET)}) is None
    assert session.run_step({"route": route}) is None
    assert session.describe_errors() == "goal_pose: Autoware's route was cleared"
    assert session.run_step({"route_state": build_route_state(ROUTE_SET)})


def test_cleared_route_does_not_affect_goal_from_another_source(session):
    goal = build_goal(session.episode.stamp_ns, np.array(GOAL_POSE[:2]), "map")
    assert session.run_step({"route_state": build_route_state(ROUTE_UNSET), "goal_pose": goal})
