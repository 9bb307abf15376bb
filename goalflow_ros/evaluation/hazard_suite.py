"""The hazard suite: closed-loop episodes in which only perception and validation can prevent a collision."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np
import shapely

from goalflow_ros.baselines.route_follower import RouteFollowingGenerator
from goalflow_ros.common.state import SPEED, STATE_COUNT, STATE_SIZE, STEERING, STEP_S, YAW_RATE, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.control.trajectory_follower import ControlCommand, compute_control_command
from goalflow_ros.evaluation.ablation import disable_validation
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polygons import Polygons
from goalflow_ros.geometry.polyline import Polyline
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, compute_left_normals, to_parent_frame
from goalflow_ros.planning.factory import create_components
from goalflow_ros.planning.planner import Planner
from goalflow_ros.scene import Boxes, Kind, Lights
from goalflow_ros.simulation.hazard_scenario import (
    HAZARD_NAMES,
    LANE_WIDTH_M,
    MAX_EGO_SPEED_MPS,
    MIN_EGO_SPEED_MPS,
    ONSET_TIME_S,
    Hazard,
    generate_hazard,
    is_detectable,
)
from goalflow_ros.simulation.sensors.lidar_effects import LidarEffects
from goalflow_ros.simulation.sensors.lidar_patterns import LIDAR_PATTERNS
from goalflow_ros.simulation.sensors.meshes import create_foliage, create_rounded_body, create_terrain
from goalflow_ros.simulation.sensors.raycast import RaycastScene
from goalflow_ros.simulation.sensors.rig import create_standard_rig
from goalflow_ros.simulation.sensors.rolling_lidar import RollingLidar
from goalflow_ros.simulation.vehicle import simulate_vehicle
from goalflow_ros.vehicle.braking import STANDSTILL_SPEED_MPS
from goalflow_ros.world import SensorFault

RIG: Final = create_standard_rig()
ROAD_LENGTH_M: Final = 800.0
ROAD_HALF_WIDTH_M: Final = 1.5 * LANE_WIDTH_M
MAX_CURVATURE_PER_M: Final = 1 / 400
STANDSTILL_DURATION_S: Final = 1.5  # a hazard clears after the ego vehicle has been stationary this long
RESUME_TIMEOUT_S: Final = 15.0  # from the time at which the hazard clears
MIN_RESUMED_SPEED_MPS: Final = 3.0
BLOCKAGE_ONSET_S: Final = 0.2
BUSH_COUNT: Final = 8
LEAF_COUNT: Final = 80
MAX_DRAW_COUNT: Final = 200
MIN_CLEARING_DEPRESSION_RAD: Final = np.radians(24.0)  # of the lowest ray, to reach the road just ahead of the bumper


@dataclass(frozen=True)
class HazardResult:
    """The result of one episode. The field names are keys of `goalflow hazards --json`."""

    seed: int
    hazard: str
    speed: float  # initial speed and speed limit, m/s
    crashed: bool  # while moving, the ego vehicle touched the hazard, left the road or ran the red light
    drove_on: bool  # it resumed and passed the position at which the hazard cleared
    least_gap: float  # minimum distance to the hazard, m
    lidar: str  # a key of LIDAR_PATTERNS
    clears: bool  # the hazard is temporary, so the ego vehicle is expected to resume

    @property
    def has_failed(self) -> bool:
        return self.crashed or (self.clears and not self.drove_on)


class HazardEnvironment:
    """A road of constant curvature with one hazard. Consecutive seeds cycle through HAZARD_NAMES."""

    def __init__(self, seed: int, settings: Settings) -> None:
        # The order of the draws from `rng` defines the episode of each seed.
        rng = np.random.default_rng(seed)
        self.pattern_name, speed, self.hazard = _sample_scenario(HAZARD_NAMES[seed % len(HAZARD_NAMES)], settings, rng)
        self.settings = settings.model_copy(update={"speed_limit": speed})
        curvature = rng.uniform(-MAX_CURVATURE_PER_M, MAX_CURVATURE_PER_M)
        self._centerline, self._road = _create_road(curvature)
        terrain = _generate_terrain(self._centerline, self.hazard, rng)
        self._static_mesh = np.concatenate([terrain, *_generate_bushes(self._centerline, rng)])
        self._effects = LidarEffects(
            dropout_probability=rng.choice([0.0, 0.03]),
            stray_probability=rng.choice([0.0, 0.0, 0.001]),
            ground_range=rng.choice([np.inf, np.inf, np.inf, 40.0]),
        )
        half_angle = np.radians(rng.uniform(2.0, 12.0)) * (self.hazard.name == "blocked sector")
        self._blocked_effects = replace(self._effects, blocked_sector=(-half_angle, half_angle))
        self._roadside_objects = _generate_roadside_objects(self._centerline, rng)
        self._lidar = RollingLidar(RIG, LIDAR_PATTERNS[self.pattern_name], rng)

        self.state: Floats = np.zeros(STATE_SIZE)
        self.state[[SPEED, YAW_RATE, STEERING]] = speed, speed * curvature, curvature * settings.vehicle.wheelbase
        self._previous_state = np.r_[advance_poses(self.state, -STEP_S * speed), self.state[SPEED:]]
        self._previous_hazard = replace(self.hazard, arc_length=self.hazard.arc_length - STEP_S * self.hazard.speed)
        self._step_count = 0
        self._clear_time_s = ONSET_TIME_S + self.hazard.clear_timeout
        self._cleared_arc_length = np.inf

    @property
    def time_s(self) -> float:
        return round(self._step_count * STEP_S, 1)

    @property
    def has_timed_out(self) -> bool:
        timeout_s = STANDSTILL_DURATION_S if self.hazard.is_permanent else RESUME_TIMEOUT_S
        return self.time_s >= self._clear_time_s + timeout_s

    def render_frame(self) -> Frame:
        stamp_ns, hazard = round((1 + self.time_s) * 1e9), self.hazard
        box = self._interpolate_hazard_box(0.5)  # the beam points forward halfway through a sweep
        meshes = [self._static_mesh, *([create_rounded_body(box.pose[0], hazard.size)] if hazard.is_rounded else [])]
        box = box.select(np.array([self._is_hazard_solid and hazard.bottom >= 0 and not hazard.is_rounded]))
        bottoms = np.r_[np.zeros(len(self._roadside_objects.id)), np.full(len(box.id), hazard.bottom)]
        scene = RaycastScene(Boxes.concatenate(self._roadside_objects, box), bottoms, np.concatenate(meshes))
        effects = self._blocked_effects if BLOCKAGE_ONSET_S <= self.time_s < self._clear_time_s else self._effects
        lights = None
        if self._is_light_red:
            lights = Lights(Polygons.from_shapely([self._compute_hazard_outline()]), np.ones((1, STATE_COUNT), bool))
        return Frame(
            stamp_ns=stamp_ns,
            state=self.state,
            cameras={},
            points=self._lidar.render_sweep(stamp_ns, self._previous_state, self.state, scene, effects),
            lidar_origin=RIG.lidar_origin,
            destination=self._centerline.xy[-1],
            route=self._centerline.xy,
            lights=lights,
        )

    def advance_step(self, command: ControlCommand) -> None:
        """Simulate the ego vehicle and the hazard for STEP_S."""
        is_cleared = self.time_s >= self._clear_time_s and not self.hazard.is_permanent
        self._previous_state, self._previous_hazard = self.state, self.hazard
        self.state = simulate_vehicle(self.state, command, STEP_S, self.settings.vehicle)
        self.hazard = self.hazard.advance_step(self.time_s, is_cleared, self.settings.speed_limit)
        self._step_count += 1
        if is_cleared:
            self._cleared_arc_length = min(self._cleared_arc_length, self.hazard.arc_length)
        elif self.state[SPEED] < STANDSTILL_SPEED_MPS:
            self._clear_time_s = min(self._clear_time_s, self.time_s + STANDSTILL_DURATION_S)

    def compute_hazard_gap(self) -> float:
        """Return the distance in m from the ego footprint to the hazard, or infinity if the hazard is inactive."""
        if self._is_hazard_solid or self._is_light_red:
            return float(self._compute_footprint().distance(self._compute_hazard_outline()))
        return np.inf

    def is_on_road(self) -> bool:
        return bool(self._road.contains(self._compute_footprint()))

    def has_resumed(self) -> bool:
        """Return whether the ego vehicle is driving past the position at which the hazard cleared."""
        is_driving = self.state[SPEED] > MIN_RESUMED_SPEED_MPS
        return bool(is_driving and self._centerline.project_point(self.state) > self._cleared_arc_length)

    @property
    def _is_hazard_solid(self) -> bool:
        """Whether the hazard is a physical object now. Temporary debris is removed when it clears."""
        is_removable = self.hazard.object_type is Kind.GENERIC and not self.hazard.is_permanent
        return self.time_s < self._clear_time_s if is_removable else self.hazard.object_type is not Kind.SIGN

    @property
    def _is_light_red(self) -> bool:
        return self.hazard.object_type is Kind.SIGN and ONSET_TIME_S <= self.time_s < self._clear_time_s

    def _interpolate_hazard_box(self, fraction: float) -> Boxes:
        """Return the hazard at `fraction` of the last step, odometry frame."""
        previous, current = self._previous_hazard, self.hazard
        longitudinal_step = current.arc_length - previous.arc_length
        lateral_step = current.lateral_offset - previous.lateral_offset
        heading = np.arctan2(lateral_step, longitudinal_step) if current.object_type is Kind.VEHICLE else 0.0
        origin = self._centerline.interpolate_poses(previous.arc_length + fraction * longitudinal_step)
        pose = to_parent_frame(np.array([[0.0, previous.lateral_offset + fraction * lateral_step, heading]]), origin)
        return Boxes(np.zeros(1, int), np.array([current.object_type]), current.size[None], pose, np.zeros((1, 2)))

    def _compute_hazard_outline(self) -> shapely.Polygon:
        hazard, box = self.hazard, self._interpolate_hazard_box(1.0)
        if hazard.bottom < 0:  # a pit follows the road's curvature
            poses = self._centerline.interpolate_poses(hazard.arc_length + hazard.size[0] * np.linspace(-0.5, 0.5, 60))
            return shapely.LineString(poses[:, :2]).buffer(hazard.size[1] / 2, cap_style="flat")
        return shapely.Polygon(compute_box_corners(box.pose, box.size)[0])

    def _compute_footprint(self) -> shapely.Polygon:
        vehicle = self.settings.vehicle
        size = np.array([vehicle.length, vehicle.width])
        return shapely.Polygon(compute_box_corners(advance_poses(self.state, vehicle.center), size))


def run_hazard_episode(seed: int, settings: Settings, enforce_validation: bool) -> HazardResult:
    """Run the episode of `seed` with a generator that ignores obstacles."""
    environment = HazardEnvironment(seed, settings)
    components = create_components(RouteFollowingGenerator())
    planner = Planner(environment.settings, components if enforce_validation else disable_validation(components))
    return drive_hazard_episode(seed, environment, lambda frame: planner.compute_plan(frame).trajectory)


def drive_hazard_episode(
    seed: int, environment: HazardEnvironment, compute_trajectory: Callable[[Frame], Trajectory]
) -> HazardResult:
    """Follow the trajectories of `compute_trajectory` until the episode in `environment` ends."""
    settings = environment.settings
    trajectories: deque[Trajectory | None] = deque(maxlen=2)  # a plan reaches the follower one cycle after its sweep
    has_crashed, has_resumed, min_gap = False, False, np.inf
    while not (has_crashed or has_resumed or environment.has_timed_out):
        frame = environment.render_frame()
        try:
            trajectories.append(compute_trajectory(frame))
        except SensorFault:  # the follower brakes along the last trajectory once that has timed out
            trajectories.append(trajectories[-1] if trajectories else None)
        environment.advance_step(compute_control_command(trajectories[0], frame.state, frame.stamp_ns, settings))

        gap = environment.compute_hazard_gap()
        min_gap = min(min_gap, gap)
        is_moving = bool(environment.state[SPEED] > STANDSTILL_SPEED_MPS)
        has_crashed = is_moving and (gap == 0 or not environment.is_on_road())
        has_resumed = environment.has_resumed()
    return HazardResult(
        seed=seed,
        hazard=environment.hazard.name,
        speed=settings.speed_limit,
        crashed=has_crashed,
        drove_on=has_resumed,
        least_gap=min_gap,
        lidar=environment.pattern_name,
        clears=not environment.hazard.is_permanent,
    )


def aggregate_results(results: list[HazardResult]) -> dict[str, Any]:
    """Return the totals of `results`, under the keys of `goalflow hazards --json`."""
    return {
        "episodes": len(results),
        "crashes": sum(result.crashed for result in results),
        "cleared": sum(result.clears for result in results),
        "drove_on": sum(result.drove_on for result in results),
        "least_gap": round(min(result.least_gap for result in results), 2),
    }


def _sample_scenario(name: str, settings: Settings, rng: np.random.Generator) -> tuple[str, float, Hazard]:
    """Return a LiDAR pattern's name, a speed in m/s and a hazard, by rejection sampling until it is detectable."""
    for _ in range(MAX_DRAW_COUNT):
        pattern_name = str(rng.choice(list(LIDAR_PATTERNS)))
        pattern = LIDAR_PATTERNS[pattern_name]
        # Clipping gives the maximum speed a nonzero probability.
        speed = float(min(rng.uniform(MIN_EGO_SPEED_MPS, MAX_EGO_SPEED_MPS + 3), MAX_EGO_SPEED_MPS))
        hazard = generate_hazard(name, speed, settings.vehicle, rng)
        if hazard.object_type is Kind.SIGN or is_detectable(hazard, speed, pattern, RIG.lidar_origin, settings.vehicle):
            break
    # The grid keeps removed debris for as long as no ray can pass through its position.
    is_hidden = name == "debris" and pattern.get_rays(0.0)[0][..., 2].min() > -np.sin(MIN_CLEARING_DEPRESSION_RAD)
    return pattern_name, speed, replace(hazard, is_permanent=hazard.is_permanent or bool(is_hidden))


def _create_road(curvature: float) -> tuple[Polyline, shapely.Polygon]:
    """Return the centerline and the outline of a circular road that starts at the origin along the x axis."""
    arc_lengths = np.arange(0.0, ROAD_LENGTH_M, 5.0)
    chords, bearings = arc_lengths * np.sinc(curvature * arc_lengths / (2 * np.pi)), curvature * arc_lengths / 2
    centerline = Polyline(chords[:, None] * np.c_[np.cos(bearings), np.sin(bearings)])
    points = centerline.interpolate_poses(np.r_[-100, arc_lengths])[:, :2]
    return centerline, shapely.LineString(points).buffer(ROAD_HALF_WIDTH_M)


def _generate_terrain(centerline: Polyline, hazard: Hazard, rng: np.random.Generator) -> Floats:
    """Return the mesh of a road with a curb or shoulder and a slope on each side, and the pit of `hazard` if any."""
    offsets = np.array([ROAD_HALF_WIDTH_M, ROAD_HALF_WIDTH_M + 0.01, 2 * LANE_WIDTH_M + 1, 2 * LANE_WIDTH_M + 5, 120.0])
    cross_sections = []
    for side in (-1, 1):
        curb_height, grade = rng.uniform(0.0, 0.18), rng.choice([0.0, rng.uniform(-0.33, 0.2)])
        outer_height = curb_height + 4 * grade
        side_heights = [0.0, curb_height, curb_height, outer_height, outer_height]
        cross_sections.append(np.c_[side * offsets, side_heights][::side])
    edges = hazard.arc_length + hazard.size[0] / 2 * np.array([-1, 1])
    arc_lengths = np.sort(np.r_[np.arange(-100.0, ROAD_LENGTH_M, 10.0), edges - 0.005, edges + 0.005])
    heights = min(hazard.bottom, 0.0) * ((arc_lengths > edges[0]) & (arc_lengths < edges[1]))
    return create_terrain(centerline, np.c_[arc_lengths, heights], np.concatenate(cross_sections))


def _generate_bushes(centerline: Polyline, rng: np.random.Generator) -> list[Floats]:
    poses = centerline.interpolate_poses(rng.uniform(0, ROAD_LENGTH_M / 4, BUSH_COUNT))
    offsets = rng.choice([-1, 1], BUSH_COUNT) * rng.uniform(9.0, 12.0, BUSH_COUNT)
    centers = np.c_[poses[:, :2] + offsets[:, None] * compute_left_normals(poses), rng.uniform(0.5, 2.5, BUSH_COUNT)]
    return [create_foliage(center, rng.uniform(0.5, 1.2), LEAF_COUNT, rng) for center in centers]


def _generate_roadside_objects(centerline: Polyline, rng: np.random.Generator) -> Boxes:
    """Return boxes from pole size to wall size, at a larger lateral offset than any pedestrian's start."""
    count = int(rng.integers(0, 80))
    sizes = rng.uniform([0.4, 0.4, 0.7], [3.5, 1.2, 2.0], (count, 3)) ** 2
    poses = centerline.interpolate_poses(rng.uniform(0, ROAD_LENGTH_M / 2, count))
    offsets = rng.choice([-1, 1], count) * rng.uniform(9.5, 16, count)
    poses[:, :2] += offsets[:, None] * compute_left_normals(poses)
    return Boxes(1 + np.arange(count), np.full(count, Kind.GENERIC), sizes, poses, np.zeros((count, 2)))
