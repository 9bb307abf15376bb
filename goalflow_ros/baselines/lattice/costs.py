"""The cost of validated rollouts. Its unit is one meter of progress within the horizon."""

from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.special import huber

from goalflow_ros.baselines.lattice.maneuvers import TARGET_OFFSET, ManeuverSampler
from goalflow_ros.common.state import ACCELERATION, POSE_INTERVAL_S, SPEED, STATE_COUNT, STEP_S, YAW_RATE, Floats
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.geometry.transforms import advance_poses, compute_box_corners, to_local_frame
from goalflow_ros.planning.passing.frenet import POSE_STEPS, FrenetFrame, FrenetObjects
from goalflow_ros.safety.check import ValidationResult
from goalflow_ros.scene import Kind, Obstacles

# Weights of time integrals. On a free road, ACCELERATION_WEIGHT gives an initial acceleration of about 1.8 m/s^2.
ACCELERATION_WEIGHT: Final = 0.9
JERK_WEIGHT: Final = 0.1
LATERAL_ACCELERATION_WEIGHT: Final = 0.5  # of the part that the path's curvature does not require
OFFSET_WEIGHT, OFFSET_HUBER_WIDTHS = 4.0, 0.25
HEADWAY_WEIGHT, HEADWAY_HUBER_M = 0.8, 1.5
CLEARANCE_WEIGHT: Final = 4.0
# Costs of failing a PDM metric. Those of a collision and of TTC fall linearly to zero at the end of the horizon.
METRIC_COSTS: Final = {"dac": 30.0, "tlc": 30.0, "hc": 4.0, "ec": 0.3}
LANE_KEEPING_COST: Final = 1.5
COLLISION_COST: Final = 25.0
TTC_COST: Final = 15.0
ADJACENT_CONTACT_COST: Final = 5.0
# The validator accepts a distant conflict while full braking could still avoid it. No progress is worth planning one.
DEFERRED_CONFLICT_COST: Final = 60.0
# A rollout should not end at low speed where an oncoming object passes within this time after the horizon.
EXPOSURE_COST, EXPOSURE_TIME_S, MAX_EXPOSED_SPEED_MPS = 20.0, 6.0, 3.0
EXPOSURE_CLEARANCE_WIDTHS: Final = 0.15

TIME_GAP_S: Final = 0.8
APPROACH_DECELERATION_MPS2: Final = 2.2
CORRIDOR_MARGIN_WIDTHS: Final = 0.06
MIN_ONCOMING_SPEED_MPS: Final = 2.0
# The desired lateral clearance is a constant, plus a time times the ego speed, plus a margin for a vulnerable object.
CLEARANCE_WIDTHS, CLEARANCE_TIME_S, VULNERABLE_CLEARANCE_M = 0.2, 0.02, 0.5
FULL_CLEARANCE_SPEED_MPS: Final = 5.0  # below this speed, the clearance cost is proportional to the speed
MIN_CROSSING_SPEED_MPS: Final = 1.0
CROSSING_TIME_MARGIN_S: Final = 1.0  # a crossing object also occupies the space that it reaches within this time


@dataclass(frozen=True)
class LaneOptions:
    """The L lanes that candidates may end in."""

    offsets: Floats  # (L,) of their centers, m; the first is the lane of the reference path
    costs: Floats  # (L,)
    standstill_gap: float  # to a leader, m


class CostFunction:
    """`obstacles` are in the axle frame, and `objects` are their projections into `frame`."""

    def __init__(
        self,
        frame: FrenetFrame,
        sampler: ManeuverSampler,
        obstacles: Obstacles,
        objects: FrenetObjects,
        lanes: LaneOptions,
        vehicle: VehicleSettings,
    ) -> None:
        self._frame, self._sampler, self._lanes, self._vehicle = frame, sampler, lanes, vehicle
        self._obstacles = obstacles
        offsets = np.r_[lanes.offsets, frame.ego_offset]
        distances = np.abs(objects.offset - np.clip(objects.offset, offsets.min(), offsets.max())) - objects.half_width
        is_near = (distances < vehicle.width + CROSSING_TIME_MARGIN_S * np.abs(objects.lateral_speed)).any(axis=1)
        is_following = (objects.arc[:, 0] < 0) & (
            np.abs(objects.offset[:, 0] - frame.ego_offset) < objects.half_width[:, 0] + vehicle.width / 2
        )
        self._objects = objects.select(is_near & ~is_following & (objects.arc > -vehicle.length).any(axis=1))

    def compute_costs(self, maneuvers: Floats, result: ValidationResult) -> Floats:
        """Return the costs (N,) of `maneuvers` (N, 5), whose rollouts are in `result`; infinity for a rejected one."""
        costs, safe = np.full(len(maneuvers), np.inf), result.safe
        if not safe.any():
            return costs
        maneuvers, states = maneuvers[safe], result.states[safe]
        arcs, offsets, _ = np.moveaxis(self._frame.project_poses(states[:, POSE_STEPS]), -1, 0)
        speeds = states[:, POSE_STEPS, SPEED]
        costs[safe] = (
            self._compute_comfort_costs(states, arcs)
            + self._compute_lane_costs(maneuvers, offsets)
            + self._compute_proximity_costs(maneuvers, arcs, offsets, speeds)
            + self._compute_exposure_costs(states[:, -1])
            + self._compute_metric_costs(result)[safe]
            - arcs[:, -1]
        )
        return costs

    def _compute_comfort_costs(self, states: Floats, arcs: Floats) -> Floats:
        accelerations, samples = states[..., ACCELERATION], states[:, POSE_STEPS]
        path_yaw_rates = samples[..., SPEED] * np.interp(arcs, self._frame.arcs, self._frame.curvatures)
        lateral_accelerations = samples[..., SPEED] * (samples[..., YAW_RATE] - path_yaw_rates)
        return (
            ACCELERATION_WEIGHT * STEP_S * (accelerations**2).sum(axis=1)
            + JERK_WEIGHT / STEP_S * (np.diff(accelerations) ** 2).sum(axis=1)
            + LATERAL_ACCELERATION_WEIGHT * POSE_INTERVAL_S * (lateral_accelerations**2).sum(axis=1)
        )

    def _compute_lane_costs(self, maneuvers: Floats, offsets: Floats) -> Floats:
        """Return the cost of the lane nearest to each target offset, and of the deviations from that lane."""
        lanes, width = self._lanes, self._vehicle.width
        lane_indices = np.abs(maneuvers[:, TARGET_OFFSET, None] - lanes.offsets).argmin(axis=1)
        deviations = np.c_[offsets[:, 1:], maneuvers[:, TARGET_OFFSET]] - lanes.offsets[lane_indices, None]
        penalties = huber(OFFSET_HUBER_WIDTHS, deviations / width) / OFFSET_HUBER_WIDTHS
        return lanes.costs[lane_indices] + OFFSET_WEIGHT * POSE_INTERVAL_S * penalties.sum(axis=1)

    def _compute_proximity_costs(self, maneuvers: Floats, arcs: Floats, offsets: Floats, speeds: Floats) -> Floats:
        """Return the costs of a short headway and a small lateral clearance. Intermediate arrays are (N, M, 9)."""
        objects, vehicle = self._objects, self._vehicle
        arcs, offsets, speeds = arcs[:, None], offsets[:, None], speeds[:, None]
        is_crossing = np.abs(objects.lateral_speed) > np.maximum(MIN_CROSSING_SPEED_MPS, np.abs(objects.speed))
        sweeps = is_crossing * objects.lateral_speed * CROSSING_TIME_MARGIN_S / 2
        object_offsets = objects.offset + sweeps
        contact_offsets = objects.half_width + np.abs(sweeps) + vehicle.width / 2
        rear_arcs = objects.arc - objects.half_length
        gaps = rear_arcs - arcs - vehicle.front

        # An object leads if the maneuver's corridor overlaps it where the ego's center would reach it.
        meeting_offsets, _ = self._sampler.compute_offsets(maneuvers, rear_arcs[None] - vehicle.center)
        is_leading = np.abs(meeting_offsets - object_offsets) < contact_offsets + CORRIDOR_MARGIN_WIDTHS * vehicle.width
        is_leading &= (objects.arc > arcs + vehicle.front) & (objects.speed > -MIN_ONCOMING_SPEED_MPS)
        approach_gaps = speeds * (speeds - np.maximum(objects.speed, 0.0)) / (2 * APPROACH_DECELERATION_MPS2)
        desired_gaps = self._lanes.standstill_gap + np.maximum(TIME_GAP_S * speeds + approach_gaps, 0.0)
        gap_deficits = (is_leading * (desired_gaps - gaps)).max(axis=1, initial=0.0)

        is_vulnerable = np.isin(objects.object_type, [Kind.PEDESTRIAN, Kind.BICYCLE])[:, None]
        clearances = (
            CLEARANCE_WIDTHS * vehicle.width + CLEARANCE_TIME_S * speeds + VULNERABLE_CLEARANCE_M * is_vulnerable
        )
        is_alongside = np.abs(objects.arc - arcs - vehicle.center) < (
            objects.half_length + vehicle.length / 2 + POSE_INTERVAL_S / 2 * np.abs(speeds - objects.speed)
        )
        lateral_gaps = np.maximum(np.abs(offsets - object_offsets) - contact_offsets, 0.0)
        clearance_deficits = (is_alongside * (clearances - lateral_gaps)).max(axis=1, initial=0.0)
        speed_factors = np.minimum(speeds[:, 0] / FULL_CLEARANCE_SPEED_MPS, 1.0)
        rates = HEADWAY_WEIGHT * huber(HEADWAY_HUBER_M, gap_deficits)
        rates += CLEARANCE_WEIGHT * speed_factors * clearance_deficits**2
        return POSE_INTERVAL_S * rates[:, 1:].sum(axis=1)

    def _compute_exposure_costs(self, final_states: Floats) -> Floats:
        """Return the cost of waiting in the path of oncoming traffic, for example during a left turn."""
        vehicle, obstacles = self._vehicle, self._obstacles
        is_slow, is_exposed = final_states[:, SPEED] < MAX_EXPOSED_SPEED_MPS, np.zeros(len(final_states), bool)
        is_oncoming = obstacles.valid[:, -1] & (obstacles.velocity[:, -1, 0] < -MIN_ONCOMING_SPEED_MPS)
        centers = advance_poses(np.vstack([np.zeros(3), final_states[is_slow, :3]]), vehicle.center)
        corners = compute_box_corners(centers, np.array([vehicle.length, vehicle.width]))
        for index in np.flatnonzero(is_oncoming & is_slow.any()):
            velocity_x, velocity_y = obstacles.velocity[index, -1]
            origin = np.r_[obstacles.pose[index, -1, :2], np.arctan2(velocity_y, velocity_x)]
            x, y = np.moveaxis(to_local_frame(corners, origin), -1, 0)
            half_width = obstacles.size[index, 1] / 2 + EXPOSURE_CLEARANCE_WIDTHS * vehicle.width
            is_in_path = (y.min(axis=1) < half_width) & (y.max(axis=1) > -half_width) & (x.max(axis=1) > 0)
            is_in_path &= x.min(axis=1) < EXPOSURE_TIME_S * np.hypot(velocity_x, velocity_y)
            # A path through the present footprint, the first row, is a curve that the prediction has missed.
            is_exposed[is_slow] |= is_in_path[1:] & ~is_in_path[0]
        return EXPOSURE_COST * is_exposed

    def _compute_metric_costs(self, result: ValidationResult) -> Floats:
        scores, costs = result.scores, np.zeros(len(result.safe))
        for index in np.flatnonzero(result.safe).tolist():
            if contact := result.contact(index):
                costs[index] += DEFERRED_CONFLICT_COST * (contact.exemption == "avoidable_by_braking")
                costs[index] += ADJACENT_CONTACT_COST * (result.find_adjacent_contact(index) is not None)
        is_passing = self._lanes.costs[0] > 0
        for name, cost in (METRIC_COSTS | {"lk": 0.0 if is_passing else LANE_KEEPING_COST}).items():
            if (values := getattr(scores, name)) is not None:
                costs += cost * (1 - values)
        for cost, steps in ((COLLISION_COST, scores.collision_index), (TTC_COST, scores.ttc_index)):
            costs += cost * (steps >= 0) * (1 - steps / STATE_COUNT)
        return costs
