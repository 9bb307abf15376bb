"""The PDM score of simulated states: NAVSIM v2's EPDMS and NAVSIM v1's PDMS."""

import math
from dataclasses import dataclass
from typing import Any, Final, Literal

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.jit import as_contiguous_array
from goalflow_ros.common.state import STATE_COUNT, STATE_SIZE, STEP_S, Floats, Integers
from goalflow_ros.config import Settings
from goalflow_ros.config.safety import PdmSettings
from goalflow_ros.scene import World
from goalflow_ros.scoring import comfort, metrics
from goalflow_ros.scoring.broad_phase import find_contact_candidates
from goalflow_ros.scoring.context import (
    CENTER_IN_JUNCTION,
    EMPTY_ROAD_INDEX,
    OFF_ROAD,
    EvaluationContext,
    create_evaluation_context,
)

METRICS: Final = ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec")
MULTIPLIERS: Final = METRICS[:4]
MIN_STEP_COUNT: Final = 20  # for the comfort filters

NavsimVersion = Literal["v1", "v2"]
PreviousRollout = tuple[Floats, float]  # the previous cycle's rollout (41, 11), in any frame, and its age in s
MetricValues = dict[str, Any]  # arrays (N,) or None, by the field names of Scores


@dataclass(frozen=True)
class Scores:
    """Arrays (N,) with one value per trajectory. A metric whose input is unknown is None, and is not in the score."""

    nc: Floats  # no at-fault collision
    dac: Floats | None  # drivable area compliance; requires a road
    ddc: Floats | None  # driving direction compliance; requires route lanes. Version 1 reports it with weight 0
    tlc: Floats | None  # traffic light compliance; requires lights and version 2
    ep: Floats  # ego progress, normalized
    ttc: Floats  # time to collision within bound
    lk: Floats | None  # lane keeping; requires a centerline and version 2
    hc: Floats  # history comfort; in version 1, comfort
    ec: Floats | None  # two-frame extended comfort; requires the previous rollout and version 2
    score: Floats  # without EC, as NAVSIM's scorer returns it; in version 1, the PDMS
    score_with_ec: Floats  # the EPDMS formula; equal to `score` without EC
    progress_raw: Floats  # m along the centerline; without one, the distance driven
    collision_index: Integers  # the step of the first at-fault contact, or -1
    ttc_index: Integers  # the first step that violates TTC, or -1

    def of(self, index: int) -> dict[str, float | None]:
        """Return one trajectory's values. `collision_time` and `ttc_time` are in s, or None without such an event."""
        columns = {name: getattr(self, name) for name in (*METRICS, "score", "score_with_ec", "progress_raw")}
        steps = {"collision_time": self.collision_index[index], "ttc_time": self.ttc_index[index]}
        return {name: None if column is None else float(column[index]) for name, column in columns.items()} | {
            name: None if step < 0 else round(int(step) * STEP_S, 1) for name, step in steps.items()
        }


class MetricCalculator:
    """Computes the metrics that depend on one rollout alone, which are all but EP. Threads may share it.

    With `is_route_known`, a map without route lanes means that every state is off the route, as in NAVSIM.
    """

    def __init__(
        self, world: World, pdm: PdmSettings, version: NavsimVersion = "v2", is_route_known: bool = False
    ) -> None:
        self._pdm, self._is_v2 = pdm, version == "v2"
        self._has_route = world.road is not None and (is_route_known or bool(world.road.on_route.any()))
        self._is_red = None if world.lights is None else as_contiguous_array(world.lights.red, np.bool_)
        self._history = comfort.sample_history(world.past_times, world.past_states) if len(world.past_times) else None

    def compute_metrics(self, context: EvaluationContext, previous: PreviousRollout | None = None) -> MetricValues:
        values = dict.fromkeys(METRICS) | self._compute_collision_metrics(context) | self._compute_map_metrics(context)
        if not self._is_v2:
            values["hc"] = comfort.compute_rollout_comfort(context.states)
        elif self._history is None:
            values["hc"] = np.ones(len(context.states))
        else:
            values["hc"] = comfort.compute_history_comfort(
                context.states, self._history, context.footprints.center_offset
            )
        if self._is_v2 and previous is not None:
            values["ec"] = comfort.compute_extended_comfort(context.states, *previous)
        return values

    def _compute_collision_metrics(self, context: EvaluationContext) -> MetricValues:
        footprints, objects, projection_steps = context.footprints, context.objects, count_projection_steps(self._pdm)
        candidates = find_contact_candidates(footprints, objects, projection_steps, metrics.TTC_STRIDE_STEPS)
        inputs = footprints, objects, candidates, context.road or EMPTY_ROAD_INDEX, context.area_flags
        nc, collision_index = metrics.find_at_fault_collisions(*inputs)
        # Version 2 projects only within the rollout. Version 1 projects from every state, and reads later objects.
        step_count = context.states.shape[1]
        ttc_step_count = min(step_count, (step_count if self._is_v2 else objects.valid.shape[1]) - projection_steps)
        ttc_index = metrics.find_ttc_violations(*inputs, projection_steps, ttc_step_count, self._pdm.stopped_speed)
        return {"nc": nc, "ttc": 1.0 * (ttc_index < 0), "collision_index": collision_index, "ttc_index": ttc_index}

    def _compute_map_metrics(self, context: EvaluationContext) -> MetricValues:
        pdm, boxes, area_flags = self._pdm, context.footprints.boxes, context.area_flags
        values: MetricValues = {}
        if context.road is not None:
            values["dac"] = 1.0 - (np.bitwise_or.reduce(area_flags, axis=1) & OFF_ROAD != 0)
        if self._has_route:
            window_steps, exempt_flags = _count_steps(pdm.direction_horizon), CENTER_IN_JUNCTION if self._is_v2 else 0
            distance = metrics.compute_off_route_distance(boxes, area_flags, window_steps, exempt_flags)
            values["ddc"] = np.where(
                distance < pdm.direction_compliance, 1.0, 0.5 * (distance < pdm.direction_violation)
            )
        if self._is_v2 and context.lights is not None and self._is_red is not None:
            values["tlc"] = 1.0 - metrics.find_red_light_violations(boxes, context.lights, self._is_red)
        if context.centerline is None:
            return values | {"progress_raw": np.linalg.norm(np.diff(boxes[..., :2], axis=1), axis=2).sum(axis=1)}
        if self._is_v2:
            run_length = _count_steps(pdm.lane_horizon)
            values["lk"] = 1.0 * metrics.check_lane_keeping(
                boxes, area_flags, context.centerline, pdm.lane_deviation, run_length
            )
        return values | {"progress_raw": metrics.compute_progress(boxes, context.centerline)}


def score_states(states: Floats, world: World, settings: Settings, previous: PreviousRollout | None = None) -> Scores:
    """Score `states` (N, T, 11), 0.1 s apart and in the world frame, as one batch of NAVSIM v2."""
    shape = np.shape(states)
    if len(shape) != 3 or shape[2] != STATE_SIZE or not MIN_STEP_COUNT <= shape[1] <= STATE_COUNT:
        raise GoalflowError(
            f"states must have the shape (N, {MIN_STEP_COUNT} to {STATE_COUNT}, {STATE_SIZE}), not {shape}"
        )
    return score_context(create_evaluation_context(states, world, settings.vehicle), world, settings.pdm, previous)


def score_context(
    context: EvaluationContext, world: World, pdm: PdmSettings, previous: PreviousRollout | None
) -> Scores:
    values = MetricCalculator(world, pdm).compute_metrics(context, previous)
    return create_scores(values | {"ep": normalize_progress(values, pdm)}, pdm)


def normalize_progress(
    values: MetricValues, pdm: PdmSettings, version: NavsimVersion = "v2", baseline: MetricValues | None = None
) -> Floats:
    """Return EP (N,): progress relative to the best of the batch, or to the better of each rollout and `baseline`."""
    multiplier, progress = compute_multiplier(values, version), values["progress_raw"]
    if baseline is None:
        normalizer = np.fmax.reduce(multiplier * progress, initial=0.0)
    else:
        normalizer = np.maximum(compute_multiplier(baseline, version) * baseline["progress_raw"], multiplier * progress)
    progress, default = (progress, 1.0) if version == "v2" else (multiplier * progress, 1.0 * (multiplier != 0))
    ratio = np.minimum(progress / np.maximum(normalizer, 1e-12), 1.0)
    return np.where(normalizer > pdm.progress_threshold, ratio, default)


def create_scores(values: MetricValues, pdm: PdmSettings, version: NavsimVersion = "v2") -> Scores:
    score = aggregate_metrics(values | {"ec": None}, pdm, version)
    return Scores(**values, score=score, score_with_ec=aggregate_metrics(values, pdm, version))


def compute_multiplier(values: MetricValues, version: NavsimVersion = "v2") -> Floats:
    names = MULTIPLIERS if version == "v2" else ("nc", "dac")
    return np.prod([values[name] for name in names if values[name] is not None], axis=0)


def aggregate_metrics(values: MetricValues, pdm: PdmSettings, version: NavsimVersion = "v2") -> Floats:
    """Return the product of the multipliers and the weighted mean of the other metrics."""
    weights = {
        "ep": pdm.progress_weight,
        "ttc": pdm.ttc_weight,
        "lk": pdm.lane_keeping_weight,
        "hc": pdm.history_comfort_weight,
        "ec": pdm.extended_comfort_weight,
    }
    terms = [(weight, values[name]) for name, weight in weights.items() if values[name] is not None]
    weighted_sum = sum(weight * value for weight, value in terms)
    return compute_multiplier(values, version) * weighted_sum / sum(weight for weight, _ in terms)


def count_projection_steps(pdm: PdmSettings) -> int:
    """Return the longest TTC projection: the last multiple of the stride that is below `pdm.ttc_horizon`."""
    return (_count_steps(pdm.ttc_horizon) - 1) // metrics.TTC_STRIDE_STEPS * metrics.TTC_STRIDE_STEPS


def _count_steps(duration_s: float) -> int:
    return math.ceil(duration_s / STEP_S - 1e-9)
