"""The map and traffic light inputs with the routing step, on the grid town. Coordinates are in the map frame."""

import threading

import numpy as np
import pytest
import shapely
import street
from grid_town import LANE_WIDTH_M, SPEED_LIMIT_MPS, generate_grid_town

from goalflow_ros.config.loading import load_settings
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.inputs.decoders import map as map_decoders
from goalflow_ros.inputs.decoders.primitives import planar_pose_to_matrix
from goalflow_ros.inputs.synchronizer import InputSynchronizer
from goalflow_ros.maps.lane_graph import NoRouteError
from goalflow_ros.maps.loading import load_map
from goalflow_ros.maps.stop_lines import LightState
from goalflow_ros.messages import inputs
from goalflow_ros.messages.message_builder import MessageSpec
from goalflow_ros.messages.primitives import build_pose, build_vector
from goalflow_ros.planning.routing.route_planner import RoutePlanner
from goalflow_ros.scene import Layer
from goalflow_ros.supervision.faults import FaultType
from goalflow_ros.supervision.supervisor import Supervisor

# The outer lanes of the two streets through the central junction at (120, 120).
EASTBOUND_Y = SOUTHBOUND_X = 120 - 1.5 * LANE_WIDTH_M
NORTHBOUND_X = 120 + 1.5 * LANE_WIDTH_M
STOP_LINE_X = 100.0  # eastbound, before the central junction
MAP_IN_ODOMETRY = np.array([500.0, -70.0, 1.1])
STRAIGHT_GOAL, RIGHT_TURN_GOAL = (200.0, EASTBOUND_Y), (SOUTHBOUND_X, 50.0)
EGO_LIGHT, ONCOMING_LIGHT, CROSSING_LIGHT, OFF_ROAD_LIGHT = 7, 8, 9, 10


def build_light(light_id, pole_pose, volume_center, volume_size):
    return {
        "id": light_id,
        "transform": build_pose(pole_pose),
        "trigger_volume": {"center": build_vector(*volume_center), "size": build_vector(*volume_size)},
    }


LIGHTS = [
    # The pole of the ego light is on the far side of the junction.
    build_light(EGO_LIGHT, (140, 105, np.pi / 2), (120 - LANE_WIDTH_M - 105, 140 - STOP_LINE_X + 1), (6, 2)),
    build_light(ONCOMING_LIGHT, (141, 120 + LANE_WIDTH_M, 0), (0, 0), (2, 6)),
    build_light(CROSSING_LIGHT, (120 + LANE_WIDTH_M, 99, 0), (0, 0), (6, 2)),
    build_light(OFF_ROAD_LIGHT, (60, 60, 0), (0, 0), (2, 2)),
]


@pytest.fixture(scope="module")
def parsed_town():
    return load_map(generate_grid_town())


@pytest.fixture(autouse=True)
def cache_town_parsing(monkeypatch, parsed_town):
    def load_cached_map(text):
        return parsed_town if text.startswith(generate_grid_town()) else load_map(text)

    monkeypatch.setattr(map_decoders, "load_map", load_cached_map)


class TownSession:
    """Publishes the town and `STRAIGHT_GOAL` to its own synchronizer, or to `supervisor`."""

    def __init__(self, *assignments, supervisor=None):
        self.settings = load_settings(None, list(assignments), {})
        self.synchronizer, self.route_planner = InputSynchronizer(self.settings), RoutePlanner()
        self._receiver, self._tick = supervisor or self.synchronizer, 0
        for topic, spec in inputs.build_latched_messages(street.create_frame(0)):
            self.publish_message(topic, spec)
        self.publish_message(
            "/tf_static", inputs.build_transforms(0, {"map": planar_pose_to_matrix(MAP_IN_ODOMETRY)}, "odom")
        )
        self.publish_goal(STRAIGHT_GOAL)
        self.publish_map(generate_grid_town())

    @property
    def now_ns(self):
        return street.get_stamp_ns(self._tick)

    def publish_message(self, topic, spec):
        self._receiver.receive_message(topic, spec.to_message(), self.now_ns)

    def publish_map(self, text):
        self.publish_message("map", MessageSpec("std_msgs/msg/String", {"data": text}))

    def publish_goal(self, goal):
        self.publish_message("goal_pose", inputs.build_goal(0, goal, "map"))

    def publish_lights(self, states_by_id):
        statuses = [{"id": light_id, "state": state} for light_id, state in states_by_id.items()]
        info = MessageSpec("carla_msgs/msg/CarlaTrafficLightInfoList", {"traffic_lights": LIGHTS})
        status = MessageSpec("carla_msgs/msg/CarlaTrafficLightStatusList", {"traffic_lights": statuses})
        self.publish_message("traffic_lights/info", info)
        self.publish_message("traffic_lights/status", status)

    def publish_sensors(self, x, y=EASTBOUND_Y, heading=0.0, speed=5.0):
        """Advance by one tick, with the ego vehicle at the given pose."""
        self._tick += 1
        ego_pose = to_parent_frame(np.array([x, y, heading]), MAP_IN_ODOMETRY)
        start_pose = to_parent_frame(np.array([-speed * self._tick / 10, 0, 0]), ego_pose)
        for topic, spec in street.build_messages(self._tick, speed=speed, origin=start_pose):
            self.publish_message(topic, spec)

    def take_routed_frame(self):
        snapshot = self.synchronizer.take_snapshot(self.now_ns)
        assert snapshot, self.describe_errors()
        return self.route_planner.route_frame(snapshot.decode_frame(), snapshot.map_input, self.settings)

    def route_at(self, *pose, **options):
        self.synchronizer.wait_for_map()
        self.publish_sensors(*pose, **options)
        return self.take_routed_frame()

    def describe_errors(self):
        return self.synchronizer.describe_critical_errors(self.now_ns)


def merge_route_lanes(road):
    rings = road.polygons.to_local_frame(MAP_IN_ODOMETRY).get_rings()
    is_route_lane = (road.on_route & (road.layer == Layer.LANE))[road.polygons.ring_polygon]
    return shapely.union_all([shapely.Polygon(rings[index]) for index in np.flatnonzero(is_route_lane)])


def test_snapshot_decode_does_not_route():
    session = TownSession()
    session.publish_goal((60, 60))  # off the map
    session.publish_lights({EGO_LIGHT: LightState.RED})
    session.synchronizer.wait_for_map()
    session.publish_sensors(30)
    frame = session.synchronizer.take_snapshot(session.now_ns).decode_frame()
    assert (frame.route, frame.road, frame.lights, frame.speed_limit) == (None, None, None, None)


def test_route_planner_adds_route_lanes_and_speed_limit():
    session = TownSession()
    frame = session.route_at(30)
    route = to_local_frame(frame.route, MAP_IN_ODOMETRY)
    assert route[:, 1] == pytest.approx(EASTBOUND_Y, abs=0.05)
    assert route[-1] == pytest.approx(STRAIGHT_GOAL, abs=1)
    assert frame.speed_limit == pytest.approx(SPEED_LIMIT_MPS)
    assert frame.lights is None
    x, y = [50, 50, 180, 50, 122], [EASTBOUND_Y, 119, EASTBOUND_Y, 122, 60]
    assert shapely.contains_xy(merge_route_lanes(frame.road), x, y).tolist() == [True, True, True, False, False]
    assert session.route_at(31).road is frame.road


def test_speed_limit_is_capped_by_vehicle_max_speed():
    assert TownSession("vehicle.max_speed=6").route_at(30).speed_limit == 6


def test_speed_limit_decreases_before_turn():
    session = TownSession()
    session.publish_goal(RIGHT_TURN_GOAL)
    distant_limit, approach_limit, turn_limit = (session.route_at(x).speed_limit for x in (30, 95, 106))
    assert distant_limit == pytest.approx(SPEED_LIMIT_MPS)
    assert 5 <= turn_limit < approach_limit < SPEED_LIMIT_MPS - 1


def test_speed_limit_is_anticipated_with_at_most_comfortable_deceleration():
    sessions = TownSession("goal.deceleration=5"), TownSession("goal.deceleration=2")
    for session in sessions:
        session.publish_goal(RIGHT_TURN_GOAL)
    assert sessions[0].route_at(95).speed_limit == sessions[1].route_at(95).speed_limit < SPEED_LIMIT_MPS


def test_route_is_searched_again_after_new_goal_and_after_pose_jump():
    session = TownSession()
    session.route_at(30)
    session.publish_goal(RIGHT_TURN_GOAL)
    assert to_local_frame(session.route_at(31).route[-1], MAP_IN_ODOMETRY) == pytest.approx(RIGHT_TURN_GOAL, abs=1)
    frame = session.route_at(SOUTHBOUND_X, 200, -np.pi / 2)
    assert to_local_frame(frame.route, MAP_IN_ODOMETRY)[:, 0] == pytest.approx(SOUTHBOUND_X, abs=0.05)


@pytest.mark.parametrize(("goal_x", "min_length_m", "max_length_m"), [(58, 15, 30), (35, 400, 600)])
def test_route_loops_back_only_for_goal_far_behind(goal_x, min_length_m, max_length_m):
    session = TownSession()
    session.publish_goal((goal_x, EASTBOUND_Y))
    assert min_length_m < Polyline(session.route_at(60).route).length < max_length_m


def test_published_route_is_kept_unless_ego_is_far_from_it():
    session = TownSession()
    session.publish_message(
        "route", inputs.build_route(0, np.array([[20, EASTBOUND_Y + 1], [200, EASTBOUND_Y + 1]]), "map")
    )
    assert len(session.route_at(30).route) == 2
    assert len(session.route_at(NORTHBOUND_X, 40, np.pi / 2).route) > 100


def test_route_planner_raises_for_goal_off_map():
    session = TownSession()
    session.publish_goal((60, 60))
    with pytest.raises(NoRouteError, match=r"goal_pose: no route: the goal is \d+ m from the nearest lane"):
        session.route_at(30)


def test_only_changed_map_invalidates_goal():
    session = TownSession()
    session.publish_map(generate_grid_town())
    session.route_at(30)
    session.publish_map(generate_grid_town() + "\n")
    assert "goal_pose: no message since the map changed" in session.describe_errors()
    session.publish_goal(STRAIGHT_GOAL)
    assert session.route_at(31).route is not None


def test_invalid_map_is_critical_error():
    session = TownSession()
    session.publish_map("<OpenDRIVE/>")
    session.synchronizer.wait_for_map()
    assert "map: the map has no driving lane" in session.describe_errors()


def test_loading_map_is_critical_error_only_at_standstill(monkeypatch, parsed_town):
    may_finish = threading.Event()
    monkeypatch.setattr(map_decoders, "load_map", lambda _: may_finish.wait(60) and parsed_town)
    session = TownSession()
    session.publish_sensors(30)
    assert session.take_routed_frame().road is None
    session.publish_sensors(30, speed=0)
    assert session.describe_errors() == "map: loading"
    may_finish.set()
    assert session.route_at(30, speed=0).road is not None


@pytest.mark.parametrize("goal_mode", ["destination", "direct"])
def test_only_light_of_ego_approach_applies(goal_mode):
    session = TownSession(f"goal.mode={goal_mode}")
    session.publish_lights(
        {EGO_LIGHT: LightState.RED, ONCOMING_LIGHT: LightState.GREEN, CROSSING_LIGHT: LightState.GREEN}
    )
    lights = session.route_at(30).lights
    assert lights.red.all(axis=1).tolist() == [True]
    bounds = shapely.Polygon(lights.polygons.to_local_frame(MAP_IN_ODOMETRY).xy).bounds
    assert bounds == pytest.approx((STOP_LINE_X, 120 - 2 * LANE_WIDTH_M, STOP_LINE_X + 3, 120), abs=0.15)
    session.publish_lights(
        {EGO_LIGHT: LightState.GREEN, ONCOMING_LIGHT: LightState.RED, CROSSING_LIGHT: LightState.RED}
    )
    assert not session.route_at(31).lights.red.any()
    session.publish_lights({EGO_LIGHT: LightState.RED})
    assert len(session.route_at(STOP_LINE_X).lights.red) == 0


@pytest.mark.parametrize(
    ("states", "expects_red"),
    [({EGO_LIGHT: LightState.OFF}, False), ({EGO_LIGHT: LightState.UNKNOWN}, True), ({}, True)],
    ids=["off", "unknown", "missing"],
)
def test_light_with_unknown_state_is_red(states, expects_red):
    session = TownSession()
    session.publish_lights(states)
    assert session.route_at(30).lights.red.all() == expects_red


def test_yellow_light_latches_stop_if_stopping_distance_suffices():
    early_session, late_session = TownSession(), TownSession()
    for session in (early_session, late_session):
        session.publish_lights({EGO_LIGHT: LightState.YELLOW})
    assert early_session.route_at(70, speed=10).lights.red.all()
    assert early_session.route_at(85, speed=10).lights.red.all()
    assert not late_session.route_at(85, speed=10).lights.red.any()


def test_supervisor_evaluates_all_nine_metrics_with_map_and_lights():
    supervisor = Supervisor(street.FaultInjectingPlanner())
    session = TownSession(supervisor=supervisor)
    session.publish_lights({EGO_LIGHT: LightState.GREEN})
    for step in range(3):
        session.publish_sensors(30 + step / 2)
        scores = supervisor.run_step(session.now_ns).plan.scores
    assert [scores[name] for name in ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec")] == [1] * 9


def test_supervisor_searches_map_and_warns_for_new_goal_off_published_route():
    supervisor = Supervisor(street.FaultInjectingPlanner())
    session = TownSession(supervisor=supervisor)
    session.publish_message("route", inputs.build_route(0, np.array([[20, EASTBOUND_Y], STRAIGHT_GOAL]), "map"))
    session.publish_sensors(30)
    assert len(supervisor.run_step(session.now_ns).frame.route) == 2
    session.publish_goal(RIGHT_TURN_GOAL)
    session.publish_sensors(30.5)
    route_end = supervisor.run_step(session.now_ns).frame.route[-1]
    assert to_local_frame(route_end, MAP_IN_ODOMETRY) == pytest.approx(RIGHT_TURN_GOAL, abs=1)
    assert "route dropped: the new goal is 65 m from it" in supervisor.build_diagnostics(session.now_ns)[0].message


def test_supervisor_stops_with_no_route_fault_for_goal_off_map():
    supervisor = Supervisor(street.FaultInjectingPlanner())
    session = TownSession(supervisor=supervisor)
    session.publish_goal((60, 60))
    session.publish_sensors(30)
    result = supervisor.run_step(session.now_ns)
    assert result.fault.type is FaultType.NO_ROUTE
    assert result.plan.reason.startswith("goal_pose: no route: ")


def test_supervisor_routes_with_updated_settings():
    supervisor = Supervisor(street.FaultInjectingPlanner())
    session = TownSession(supervisor=supervisor)
    session.publish_sensors(30)
    assert supervisor.run_step(session.now_ns).frame.route is not None
    supervisor.update_settings(load_settings(None, ["goal.mode=direct"], {}))
    session.publish_sensors(30.5)
    assert supervisor.run_step(session.now_ns).frame.route is None
