"""The lattice generator: a grid of maneuvers, ranked on validated rollouts and refined by local random search."""

from dataclasses import dataclass
from itertools import product
from typing import Final

import numpy as np

from goalflow_ros.baselines.lattice.costs import CostFunction, LaneOptions
from goalflow_ros.baselines.lattice.lanes import find_route_lane_offsets
from goalflow_ros.baselines.lattice.maneuvers import (
    MANEUVER_SIZE,
    SWITCH_TIME,
    TRANSITION_LENGTH,
    ManeuverSampler,
)
from goalflow_ros.common.state import HORIZON_S, POSE_INTERVAL_S, SPEED, Floats
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.config import Settings
from goalflow_ros.frame import Frame
from goalflow_ros.geometry.polyline import Polyline, compute_arc_lengths
from goalflow_ros.geometry.transforms import to_local_frame, to_parent_frame
from goalflow_ros.model.navigation_target import NavigationTarget
from goalflow_ros.planning.constraints.destination import create_arc_path
from goalflow_ros.planning.constraints.providers import PlanningConstraints
from goalflow_ros.planning.generator import CandidateSet, TrajectoryGenerator
from goalflow_ros.planning.passing.decision import (
    MAX_IN_LANE_OFFSET_WIDTHS,
    PULL_OUT_GAP_LENGTHS,
    PassingDecision,
    PassingPlanner,
    compute_waiting_offset,
)
from goalflow_ros.planning.passing.frenet import FrenetFrame, project_obstacles
from goalflow_ros.safety.check import check
from goalflow_ros.scene import World
from goalflow_ros.world.ego_history import MAX_FRAME_GAP_S

MAX_ACCELERATION_MPS2: Final = 2.3  # below the comfort bound of the PDM score
# First acceleration, second acceleration and switch time. Accelerations are clipped to the vehicle's limits.
SPEED_PROFILES: Final = np.array(
    [
        *product([-3.5, -2.2, -1.2, -0.5, 0.0, 0.6, 1.2, 2.0], [-1.5, 0.0, 1.0], [1.5]),
        *[(-3.5, -3.5, 2.0), (-2.2, -2.2, 2.0), (2.0, 2.0, 2.0)],
    ]
)
COARSE_SPEED_PROFILES: Final = np.array([(a, a / 2, 2.0) for a in (-3.5, -2.0, -0.8, 0.0, 0.8, 1.8)])
IN_LANE_OFFSET_FRACTIONS: Final = (-1.0, -0.5, 0.5, 1.0)  # of MAX_IN_LANE_OFFSET_WIDTHS
# A transition takes this time at the present speed, and is at least this many ego lengths long.
TRANSITION_TIMES_S, TRANSITION_LENGTHS = np.array([2.5, 1.5, 4.0]), np.array([2.2, 1.2, 3.2])
MIN_TRANSITION_LENGTHS: Final = 0.8

OTHER_LANE_COST: Final = 5.0
BLOCKED_LANE_COST: Final = 15.0
STANDSTILL_GAP_LENGTHS: Final = 0.45  # in addition to `gate.standoff`

REFINEMENT_ROUND_COUNT: Final = 2
ELITE_COUNT, SAMPLES_PER_ELITE = 3, 12
# Standard deviations in the first round: in ego widths, relative, m/s^2, m/s^2 and s.
REFINEMENT_DEVIATIONS: Final = np.array([0.08, 0.25, 0.35, 0.5, 0.5])
REFINEMENT_DECAY: Final = 0.4
OUTPUT_COUNT: Final = 8


@dataclass(frozen=True)
class _Evaluation:
    maneuvers: Floats  # (N, 5)
    candidates: Floats  # (N, 8, 3) axle frame
    states: Floats  # (N, 41, 11) axle frame
    costs: Floats  # (N,) infinite if rejected
    rejection_times: Floats  # (N,) s; infinite if valid

    def concatenate(self, other: "_Evaluation") -> "_Evaluation":
        return _Evaluation(**{name: np.concatenate([array, vars(other)[name]]) for name, array in vars(self).items()})

    def select_best(self, count: int) -> "_Evaluation":
        """Return the valid maneuvers by cost, followed by those whose violation is latest."""
        indices = np.lexsort([self.costs, -self.rejection_times])[:count]
        return _Evaluation(**{name: array[indices] for name, array in vars(self).items()})


class LatticeGenerator(TrajectoryGenerator):
    """Searches against `world.obstacles`, which may be predictions or the objects' true futures."""

    def __init__(self, settings: Settings, refinement_round_count: int = REFINEMENT_ROUND_COUNT) -> None:
        self._settings, self._refinement_round_count = settings, refinement_round_count
        self._passing_planner = PassingPlanner()
        self._previous: tuple[Trajectory, Floats] | None = None  # the last cycle's best rollout and its maneuver

    def update_settings(self, settings: Settings) -> None:
        self._settings = settings

    def generate_candidates(self, frame: Frame, world: World, navigation_target: NavigationTarget) -> CandidateSet:
        settings, previous_rollout = self._settings, None
        warm_starts: Floats = np.zeros((0, MANEUVER_SIZE))
        if self._previous and 0 < (age_s := (frame.stamp_ns - self._previous[0].stamp_ns) * 1e-9) <= MAX_FRAME_GAP_S:
            previous_rollout = to_local_frame(self._previous[0].states, frame.state), age_s
            warm_starts = _create_warm_starts(self._previous[1], age_s, float(world.ego[SPEED]))
        else:
            self._passing_planner = PassingPlanner()

        world = PlanningConstraints(stop_distance=navigation_target.distance_to_stop).apply_stop_point(world)
        frenet = FrenetFrame(_get_reference_path(world, navigation_target))
        objects, sampler = project_obstacles(world.obstacles, frenet), ManeuverSampler(frenet, world, settings)
        self._passing_planner.observe_lane(frame, world, settings)
        decision = self._passing_planner.decide_passing(frame, world, frenet, objects, navigation_target, settings)
        lanes = _create_lane_options(find_route_lane_offsets(world.road, frenet), decision, settings)
        cost_function = CostFunction(frenet, sampler, world.obstacles, objects, lanes, settings.vehicle)
        lower_bounds, upper_bounds = _compute_bounds(lanes, frenet.ego_offset, settings)

        def evaluate_maneuvers(maneuvers: Floats) -> _Evaluation:
            maneuvers = np.clip(maneuvers, lower_bounds, upper_bounds)
            candidates = sampler.compute_candidates(maneuvers)
            result = check(candidates, world, settings, previous_rollout, "planner")
            costs = cost_function.compute_costs(maneuvers, result)
            return _Evaluation(maneuvers, candidates, result.states, costs, result.veto_time)

        grid = _create_grid(lanes, frenet.ego_offset, float(world.ego[SPEED]), settings)
        best = evaluate_maneuvers(np.vstack([warm_starts, grid])).select_best(OUTPUT_COUNT)
        rng = np.random.default_rng(abs(frame.stamp_ns))
        for round_index in range(self._refinement_round_count):
            samples = _perturb_maneuvers(best.maneuvers[:ELITE_COUNT], REFINEMENT_DECAY**round_index, settings, rng)
            best = best.concatenate(evaluate_maneuvers(samples)).select_best(OUTPUT_COUNT)

        self._previous = Trajectory(frame.stamp_ns, to_parent_frame(best.states[0], frame.state)), best.maneuvers[0]
        if not (is_valid := np.isfinite(best.costs)).any():
            return CandidateSet(best.candidates, np.arange(len(best.costs)))
        return CandidateSet(best.candidates[is_valid], best.costs[is_valid] - best.costs[0])


def _get_reference_path(world: World, navigation_target: NavigationTarget) -> Polyline:
    if world.centerline is None or compute_arc_lengths(world.centerline)[-1] < world.vehicle.wheelbase:
        return create_arc_path(navigation_target.destination)
    return Polyline(world.centerline)


def _create_lane_options(
    route_offsets: list[float], decision: PassingDecision | None, settings: Settings
) -> LaneOptions:
    offsets, costs = [0.0, *route_offsets], [0.0] + [OTHER_LANE_COST] * len(route_offsets)
    gap = settings.gate.standoff + STANDSTILL_GAP_LENGTHS * settings.vehicle.length
    if decision and decision.may_pass:
        offsets, costs = [*offsets, decision.offset], [BLOCKED_LANE_COST, *costs[1:], 0.0]
    elif decision:
        offsets[0], gap = (
            compute_waiting_offset(decision.offset, settings.vehicle),
            PULL_OUT_GAP_LENGTHS * settings.vehicle.length,
        )
    return LaneOptions(np.array(offsets), np.array(costs), gap)


def _compute_bounds(lanes: LaneOptions, ego_offset: float, settings: Settings) -> tuple[Floats, Floats]:
    """Return the lower and the upper bounds (5,) of a maneuver."""
    vehicle = settings.vehicle
    margin = MAX_IN_LANE_OFFSET_WIDTHS * vehicle.width
    offsets = np.r_[lanes.offsets - margin, lanes.offsets + margin, ego_offset]
    braking = -min(settings.gate.firm_deceleration, vehicle.max_deceleration)
    acceleration = min(MAX_ACCELERATION_MPS2, vehicle.max_acceleration)
    return (
        np.array([offsets.min(), MIN_TRANSITION_LENGTHS * vehicle.length, braking, braking, POSE_INTERVAL_S]),
        np.array([offsets.max(), np.inf, acceleration, acceleration, HORIZON_S]),
    )


def _create_grid(lanes: LaneOptions, ego_offset: float, speed: float, settings: Settings) -> Floats:
    """Return maneuvers (N, 5): every speed profile to each lane's center, and coarse profiles for the other paths."""
    nominal_length, *other_lengths = np.maximum(
        TRANSITION_TIMES_S * speed, TRANSITION_LENGTHS * settings.vehicle.length
    )
    shifts = np.multiply(IN_LANE_OFFSET_FRACTIONS, MAX_IN_LANE_OFFSET_WIDTHS * settings.vehicle.width)
    center_paths = [(offset, nominal_length) for offset in lanes.offsets]
    other_paths = [
        (ego_offset, nominal_length),
        *product(lanes.offsets, other_lengths),
        *((offset + shift, nominal_length) for offset, shift in product(lanes.offsets, shifts)),
    ]
    combinations = [
        *product(center_paths, SPEED_PROFILES.tolist()),
        *product(other_paths, COARSE_SPEED_PROFILES.tolist()),
    ]
    return np.array([(*path, *profile) for path, profile in combinations])


def _create_warm_starts(maneuver: Floats, age_s: float, speed: float) -> Floats:
    """Return (2, 5) the previous `maneuver` restarted, and continued after `age_s`."""
    maneuvers = np.array([maneuver, maneuver])
    maneuvers[1, [TRANSITION_LENGTH, SWITCH_TIME]] -= speed * age_s, age_s
    return maneuvers


def _perturb_maneuvers(elites: Floats, scale: float, settings: Settings, rng: np.random.Generator) -> Floats:
    """Return SAMPLES_PER_ELITE variants of each of `elites` (E, 5). Each changes about half of the columns."""
    maneuvers = elites.repeat(SAMPLES_PER_ELITE, axis=0)
    units = np.ones_like(maneuvers)
    units[:, :2] = np.c_[np.full(len(maneuvers), settings.vehicle.width), maneuvers[:, TRANSITION_LENGTH]]
    noise = rng.standard_normal(maneuvers.shape) * rng.integers(2, size=maneuvers.shape)
    return maneuvers + scale * REFINEMENT_DEVIATIONS * units * noise
