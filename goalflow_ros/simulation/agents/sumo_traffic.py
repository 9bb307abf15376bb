"""Reactive traffic, simulated by SUMO. The ego pose is written to SUMO at every step."""

import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from goalflow_ros.common.state import HEADING, SPEED, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import advance_poses, compute_left_normals, to_local_frame, wrap_angle
from goalflow_ros.scene import Boxes, Kind
from goalflow_ros.simulation.road.routes import NetworkRoute, sample_edge_ids
from goalflow_ros.simulation.road.sumo_network import NETWORK_FILE_NAME, add_traffic_lights
from goalflow_ros.simulation.road.town import Town
from goalflow_ros.simulation.road.traffic_lights import TrafficLight

# On import, libsumo prints a notice about any other version of pyarrow, which would corrupt the output of `--json`.
with redirect_stdout(None):
    import libsumo

EGO_ID = "ego"
REPORTING_RANGE_M = 110.0  # from the ego
SPAWN_RANGE_M = 150.0  # from the route
# Length, width and height, from a bicycle to a truck.
VEHICLE_SIZES_M = np.array(
    [[1.8, 0.6, 1.7], [4.0, 1.7, 1.45], [4.6, 1.85, 1.5], [4.9, 1.95, 1.8], [5.8, 2.05, 2.4], [8.5, 2.3, 3.0]]
)
VEHICLE_SIZE_PROBABILITIES = [0.03, 0.25, 0.33, 0.24, 0.1, 0.05]
MAX_BICYCLE_WIDTH_M = 1.0
BICYCLE_SPEED_MPS = 6.0
TRAINING_MAX_DENSITY_FACTOR = 2.5
TRAINING_MAX_OSCILLATION_M = 0.4  # amplitude of the lateral oscillation within a lane
RANDOM_BRAKING_RATE_HZ = 0.01  # braking events per vehicle


class SumoTraffic:
    """libsumo has one simulation per process, so only one instance can be open at a time."""

    def __init__(
        self,
        town: Town,
        route: NetworkRoute,
        ego_state: Floats,
        vehicle: VehicleSettings,
        traffic_lights: list[TrafficLight],
        time_step_s: float,
        rng: np.random.Generator,
    ) -> None:
        _start_sumo(town, traffic_lights, time_step_s, int(rng.integers(2**31)))
        self._town, self._route, self._vehicle = town, route, vehicle
        self._time_step_s, self._rng = time_step_s, rng
        light_by_edge = {light.edge.getID(): light for light in traffic_lights}
        self._lights_by_controller = {
            controller_id: [
                light_by_edge.get(libsumo.lane.getEdgeID(link[0][0]))
                for link in libsumo.trafficlight.getControlledLinks(controller_id)
            ]
            for controller_id in libsumo.trafficlight.getIDList()
        }
        # Both lists are indexed by vehicle ID.
        self._sizes: list[Floats] = []
        self._lateral_motions: list[tuple[float, ...]] = []  # mean offset in m, amplitude in m, period in s
        self._previous_poses: dict[int, Floats] = {}
        _add_vehicle(EGO_ID, route.edge_ids, np.array([vehicle.length, vehicle.width]), departSpeed="0")
        libsumo.vehicle.setLaneChangeMode(EGO_ID, 0)
        self.step(ego_state, 0.0)

    def close(self) -> None:
        libsumo.close()

    def step(self, ego_state: Floats, time: float) -> Boxes:
        """Advance by one step that ends at `time` s in `ego_state` (11,), and return the vehicles near the ego."""
        for controller_id, lights in self._lights_by_controller.items():
            link_states = "".join("g" if light is None else light.get_color(time)[0] for light in lights)
            libsumo.trafficlight.setRedYellowGreenState(controller_id, link_states)
        x, y, _ = advance_poses(ego_state, self._vehicle.front)
        # keepRoute=1 maps the ego to the nearest lane of its route. SUMO can crash if a vehicle leaves the network.
        libsumo.vehicle.moveToXY(EGO_ID, "", -1, x, y, 90 - np.degrees(ego_state[HEADING]), keepRoute=1)
        libsumo.simulationStep()
        libsumo.vehicle.setPreviousSpeed(EGO_ID, ego_state[SPEED])

        vehicle_ids = [vehicle_id for vehicle_id in libsumo.vehicle.getIDList() if vehicle_id != EGO_ID]
        self._apply_random_braking(vehicle_ids)
        return self._read_boxes(vehicle_ids, time).select_within(ego_state, REPORTING_RANGE_M)

    def spawn_traffic(self, ego_state: Floats, is_training_scenario: bool) -> None:
        """Spawn vehicles near the route, as a Poisson process along each lane.

        With `is_training_scenario`, urban traffic is denser and vehicles oscillate within their lanes.
        """
        rng, is_highway = self._rng, self._town.is_highway
        route_line = shapely.LineString(self._route.centerline.xy).simplify(5)
        density_factor = rng.uniform(1, TRAINING_MAX_DENSITY_FACTOR) if is_training_scenario else 1.0
        max_oscillation = TRAINING_MAX_OSCILLATION_M if is_training_scenario else 0.0
        vehicles_per_m = rng.uniform(0.008, 0.045) if is_highway else density_factor * rng.uniform(0.002, 0.014)
        max_speed_factor = rng.uniform(0.6, 1.05) if is_highway else 1.05
        depart_speed = "max" if is_highway else "random"
        min_ego_distance = 12 + (1.0 if is_highway else 2.5) * ego_state[SPEED]
        for lane in self._town.lanes:
            edge_id = lane.getEdge().getID()
            count = rng.poisson(vehicles_per_m * max(lane.getLength() - 16, 0))
            for arc in np.sort(rng.uniform(8, max(lane.getLength() - 8, 8), count))[::-1]:
                position = libsumo.simulation.convert2D(edge_id, arc, lane.getIndex())
                x, y = to_local_frame(np.array(position), ego_state)
                is_in_other_lane = is_highway and abs(y) > 2.5 + abs(x) / 30
                is_clear_of_ego = is_in_other_lane or np.hypot(x, y) > min_ego_distance
                if is_clear_of_ego and route_line.dwithin(shapely.Point(position), SPAWN_RANGE_M):
                    is_on_route = edge_id in self._route.edge_ids
                    self._spawn_vehicle(lane, float(arc), max_speed_factor, max_oscillation, depart_speed, is_on_route)
        self.step(ego_state, 0.0)

    def spawn_traffic_jam(self, ego_state: Floats, ego_arc: float) -> None:
        """Spawn a stationary queue in each lane of the route's first edge, on which the ego is at `ego_arc` m.

        The first vehicle of each queue departs after a random delay.
        """
        rng, vehicle, edge = self._rng, self._vehicle, self._town.network.getEdge(self._route.edge_ids[0])
        for lane in edge.getLanes():
            is_ego_lane = shapely.LineString(lane.getShape()).distance(shapely.Point(ego_state[:2])) < 1.0
            arc, max_speed_factor = ego_arc + rng.uniform(14, 60), rng.uniform(0.25, 1.0)
            delay_s = rng.uniform(0.1, 3 if is_ego_lane else 20)
            while arc > max(ego_arc - 45, 10):
                if is_ego_lane and -vehicle.rear - 1 < arc - ego_arc < vehicle.front + VEHICLE_SIZES_M[:, 0].max():
                    arc = ego_arc - vehicle.rear - rng.uniform(1.5, 4)
                vehicle_id = self._spawn_vehicle(lane, arc, max_speed_factor, TRAINING_MAX_OSCILLATION_M, "0")
                libsumo.vehicle.setMinGap(vehicle_id, 1.0)
                if rng.random() < 0.9:
                    libsumo.vehicle.setLaneChangeMode(vehicle_id, 0)
                if delay_s:
                    libsumo.vehicle.setStop(vehicle_id, edge.getID(), arc + 1, lane.getIndex(), delay_s)
                arc, delay_s = arc - self._sizes[-1][0] - 1.2 - rng.exponential(1.5), 0.0
        self.step(ego_state, 0.0)

    def _apply_random_braking(self, vehicle_ids: list[str]) -> None:
        for index in np.flatnonzero(self._rng.random(len(vehicle_ids)) < RANDOM_BRAKING_RATE_HZ * self._time_step_s):
            speed, deceleration = libsumo.vehicle.getSpeed(vehicle_ids[index]), self._rng.uniform(1.0, 3.5)
            speed_reduction = self._rng.uniform(0.2, 0.8) * speed
            duration_s = speed_reduction / deceleration + self._time_step_s
            libsumo.vehicle.slowDown(vehicle_ids[index], speed - speed_reduction, duration_s)

    def _read_boxes(self, vehicle_ids: list[str], time: float) -> Boxes:
        """Velocities exclude the lateral oscillation, so that the expert does not predict a lane change from it."""
        ids = np.array(vehicle_ids, dtype=np.int64)
        # SUMO reports the center of the front bumper, and the heading in degrees clockwise from north.
        poses = np.array([(*libsumo.vehicle.getPosition(id_), libsumo.vehicle.getAngle(id_)) for id_ in vehicle_ids])
        poses = poses.reshape(-1, 3)
        poses[:, HEADING] = wrap_angle(np.radians(90 - poses[:, HEADING]))
        sizes = np.reshape(self._sizes, (-1, 3))[ids]
        poses = advance_poses(poses, -sizes[:, 0] / 2)
        mean_offsets, amplitudes, periods = np.reshape(self._lateral_motions, (-1, 3))[ids].T
        normals = np.c_[compute_left_normals(poses), np.zeros(len(ids))]
        poses += mean_offsets[:, None] * normals
        current_poses = dict(zip(ids, poses, strict=True))
        previous = np.reshape([self._previous_poses.get(id_, pose) for id_, pose in current_poses.items()], (-1, 3))
        self._previous_poses = current_poses
        object_types = np.where(sizes[:, 1] < MAX_BICYCLE_WIDTH_M, Kind.BICYCLE, Kind.VEHICLE)
        oscillations = (amplitudes * np.sin(2 * np.pi * time / periods + ids))[:, None] * normals
        return Boxes(ids, object_types, sizes, poses + oscillations, (poses - previous)[:, :2] / self._time_step_s)

    def _spawn_vehicle(
        self,
        lane: Any,
        arc: float,
        max_speed_factor: float,
        max_oscillation: float,
        depart_speed: str,
        is_on_route: bool = False,
    ) -> str:
        """Add a random vehicle at `arc` m on `lane` and return its ID. `max_speed_factor` scales the speed limit."""
        rng, vehicle_id, is_urban = self._rng, str(len(self._sizes)), not self._town.is_highway
        nominal_size = VEHICLE_SIZES_M[rng.choice(len(VEHICLE_SIZES_M), p=VEHICLE_SIZE_PROBABILITIES)]
        is_bicycle = nominal_size[1] < MAX_BICYCLE_WIDTH_M and is_urban
        edge_ids = sample_edge_ids(self._town, rng, 120 if is_bicycle else 1200, lane)
        self._sizes.append(nominal_size * rng.uniform(0.95, 1.05, 3))
        mean_offset = rng.uniform(-0.25, 0.25)
        amplitude, period = rng.uniform([0, 3], [max_oscillation, 8]) if max_oscillation else (0.0, 1.0)
        self._lateral_motions.append((mean_offset, amplitude, period))
        departure = {"departSpeed": depart_speed, "departLane": str(lane.getIndex()), "departPos": f"{arc:.1f}"}
        _add_vehicle(vehicle_id, edge_ids, self._sizes[-1], **departure)
        libsumo.vehicle.setTau(vehicle_id, rng.uniform(0.8, 1.4))
        libsumo.vehicle.setParameter(vehicle_id, "laneChangeModel.lcAssertive", f"{rng.uniform(1.0, 1.8):.2f}")
        is_on_urban_route = is_on_route and is_urban
        speed_factor = max_speed_factor * rng.uniform(0.6 if is_on_urban_route else 0.75, 1)
        libsumo.vehicle.setSpeedFactor(vehicle_id, speed_factor)
        if is_bicycle:
            libsumo.vehicle.setMaxSpeed(vehicle_id, BICYCLE_SPEED_MPS * rng.uniform(0.8, 1.1))
        if is_on_urban_route and rng.random() < 0.25 and lane.getLength() > arc + 70:
            stop = {"pos": arc + 60, "laneIndex": lane.getIndex(), "duration": rng.uniform(2, 7)}
            libsumo.vehicle.setStop(vehicle_id, edge_ids[0], **stop)
        return vehicle_id


def _start_sumo(town: Town, traffic_lights: list[TrafficLight], time_step_s: float, seed: int) -> None:
    options = (
        f"--step-length {time_step_s} --seed {seed} --no-step-log --no-warnings --xml-validation never "
        "--collision.action none --time-to-teleport -1 --lanechange.duration 3 --max-depart-delay 0 --eager-insert"
    )
    with tempfile.TemporaryDirectory(prefix="goalflow_town_") as directory:
        network_path = Path(directory, NETWORK_FILE_NAME)
        network_path.write_text(town.xml)
        if traffic_lights:
            node_ids = {light.edge.getToNode().getID() for light in traffic_lights}
            network_path = add_traffic_lights(network_path, node_ids)
        libsumo.start(["sumo", "--net-file", str(network_path), *options.split()])


def _add_vehicle(vehicle_id: str, edge_ids: list[str], size: Floats, **departure: str) -> None:
    libsumo.route.add(vehicle_id, edge_ids)
    libsumo.vehicle.add(vehicle_id, vehicle_id, **departure)
    libsumo.vehicle.setLength(vehicle_id, size[0])
    libsumo.vehicle.setWidth(vehicle_id, size[1])
    libsumo.vehicle.setImperfection(vehicle_id, 0.2)
    libsumo.vehicle.setAccel(vehicle_id, 2.0)
    libsumo.vehicle.setDecel(vehicle_id, 3.5)
