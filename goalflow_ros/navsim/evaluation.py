"""A drop-in replacement for `navsim.evaluate.pdm_score.pdm_score`, of NAVSIM v1.1 and v2.2."""

import math
from functools import lru_cache
from typing import Any, Final

import numpy as np
from pydantic import ValidationError

from goalflow_ros.common.arrays import as_float_array
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import STATE_COUNT, STATE_SIZE, STEP_S, Floats
from goalflow_ros.config import Settings
from goalflow_ros.config.safety import PdmSettings
from goalflow_ros.navsim.conversion import check_vehicle_parameters, replace_traffic, world_from_metric_cache
from goalflow_ros.navsim.imports import import_navsim_module
from goalflow_ros.scoring.batch import score_trajectories
from goalflow_ros.scoring.navsim_world import NavsimWorld
from goalflow_ros.scoring.pdm_scorer import MULTIPLIERS, NavsimVersion
from goalflow_ros.scoring.pdm_simulator import compute_pose_sampling, simulate_trajectories

# The fields of NAVSIM's PDMResults by metric, and the weights of its PDMScorerConfig in the order of its arrays.
RESULT_FIELDS: Final = {
    "nc": "no_at_fault_collisions",
    "dac": "drivable_area_compliance",
    "ddc": "driving_direction_compliance",
    "tlc": "traffic_light_compliance",
    "ep": "ego_progress",
    "ttc": "time_to_collision_within_bound",
    "lk": "lane_keeping",
    "hc": "history_comfort",
}
WEIGHT_FIELDS: Final = {
    "v1": {"ep": "progress_weight", "ttc": "ttc_weight", "hc": "comfortable_weight", "ddc": "driving_direction_weight"},
    "v2": {"ep": "progress_weight", "ttc": "ttc_weight", "lk": "lane_keeping_weight", "hc": "history_comfort_weight"},
}
# The parameter of PdmSettings for each threshold of PDMScorerConfig. Version 1 has the first five.
THRESHOLD_PARAMETERS: Final = {
    "driving_direction_horizon": "direction_horizon",
    "driving_direction_compliance_threshold": "direction_compliance",
    "driving_direction_violation_threshold": "direction_violation",
    "stopped_speed_threshold": "stopped_speed",
    "progress_distance_threshold": "progress_threshold",
    "future_collision_horizon_window": "ttc_horizon",
    "lane_keeping_deviation_limit": "lane_deviation",
    "lane_keeping_horizon_window": "lane_horizon",
}
OTHER_CONFIG_FIELDS: Final = ("two_frame_extended_comfort_weight", "human_penalty_filter")


def pdm_score(
    metric_cache: Any,
    model_trajectory: Any,
    future_sampling: Any,
    simulator: Any,
    scorer: Any,
    traffic_agents_policy: Any = None,
) -> Any:
    """Score one trajectory with NAVSIM's arguments, and return NAVSIM's result.

    For version 2 that is a DataFrame with one row and the simulated states (41, 11). For version 1, which has no
    `traffic_agents_policy`, it is a PDMResults. `simulator` and `scorer` only supply their configuration, and no
    argument is modified. Raises GoalflowError, naming the argument, for a setup that cannot be reproduced exactly.
    To score many trajectories in one scene, use `world_from_metric_cache` and `score_trajectories`.
    """
    results_class = import_navsim_module("navsim.common.dataclasses", "pdm_score").PDMResults
    world = world_from_metric_cache(metric_cache)
    _check_components(future_sampling, simulator, scorer)
    config = scorer._config
    settings = _convert_config(config, world.version)
    world = _apply_traffic_policy(world, metric_cache, traffic_agents_policy)
    if not hasattr(model_trajectory, "trajectory_sampling"):
        raise GoalflowError(f"model_trajectory is a {type(model_trajectory).__name__}; it must be NAVSIM's Trajectory")
    poses = as_float_array(model_trajectory.poses, "model_trajectory.poses")[None]
    pose_interval_s = model_trajectory.trajectory_sampling.interval_length

    def compute_metrics(human_trajectory: Floats | None) -> dict[str, Any]:
        options: dict[str, Any] = {"pose_interval_s": pose_interval_s, "human_trajectory": human_trajectory}
        return score_trajectories(poses, world, settings, benchmark=True, **options).of(0)

    metrics = compute_metrics(None)
    weights = {name: getattr(config, field) for name, field in WEIGHT_FIELDS[world.version].items()}
    weighted_mean = sum(weight * metrics[name] for name, weight in weights.items()) / sum(weights.values())
    if world.version == "v1":
        fields = {RESULT_FIELDS[name]: metrics[name] for name in ("nc", "dac", "ep", "ttc", "ddc")}
        return results_class(**fields, comfort=metrics["hc"], score=metrics["nc"] * metrics["dac"] * weighted_mean)

    unfiltered_score = math.prod(metrics[name] for name in MULTIPLIERS) * weighted_mean
    if config.human_penalty_filter and world.human_trajectory is not None:
        metrics = compute_metrics(world.human_trajectory)
    results = results_class(
        **{field: metrics[name] for name, field in RESULT_FIELDS.items()},
        multiplicative_metrics_prod=math.prod(metrics[name] for name in MULTIPLIERS),
        weighted_metrics=np.array([*(metrics[name] for name in weights), 0.0]),  # NAVSIM fills in EC later
        weighted_metrics_array=config.weighted_metrics_array,
        pdm_score=unfiltered_score,  # NAVSIM's human filter does not update this column
    )
    sampling = compute_pose_sampling(poses.shape[1], pose_interval_s, world.start_time_us)
    states = simulate_trajectories(poses, world.ego, settings.vehicle, sampling)[0]
    return import_navsim_module("pandas", "pdm_score").DataFrame([vars(results)]), states


def _is_navsim_class(value: Any, class_name: str) -> bool:
    """A subclass does not count, since it may override any rule."""
    return type(value).__name__ == class_name and type(value).__module__.startswith("navsim.")


def _check_components(future_sampling: Any, simulator: Any, scorer: Any) -> None:
    for name, component, class_name in (("simulator", simulator, "PDMSimulator"), ("scorer", scorer, "PDMScorer")):
        if not _is_navsim_class(component, class_name):
            raise GoalflowError(f"{name} is a {type(component).__name__}; only NAVSIM's own {class_name} is reproduced")
        _check_sampling(component.proposal_sampling, f"{name}.proposal_sampling")
    _check_sampling(future_sampling, "future_sampling")
    check_vehicle_parameters(scorer._vehicle_parameters, "scorer")


def _check_sampling(sampling: Any, name: str) -> None:
    pose_count, interval_s = getattr(sampling, "num_poses", None), getattr(sampling, "interval_length", math.nan)
    if pose_count != STATE_COUNT - 1 or not math.isclose(interval_s, STEP_S):
        raise GoalflowError(f"{name} is {sampling}; only {STATE_COUNT - 1} poses at {STEP_S} s are supported")


def _convert_config(config: Any, version: NavsimVersion) -> Settings:
    fields, weight_fields = vars(config), set(WEIGHT_FIELDS[version].values())
    if not weight_fields <= fields.keys():
        raise GoalflowError(f"metric_cache is from NAVSIM {version}, but the scorer's config is from another version")
    if unknown_fields := fields.keys() - {*weight_fields, *THRESHOLD_PARAMETERS, *OTHER_CONFIG_FIELDS}:
        raise GoalflowError(f"the scorer's config has unsupported fields: {', '.join(sorted(unknown_fields))}")
    values = {name: float(fields[field]) for field, name in THRESHOLD_PARAMETERS.items() if field in fields}
    # NAVSIM's own rounding of each horizon to steps.
    values["direction_horizon"] = int(values["direction_horizon"] / STEP_S) / 10
    if version == "v2":
        values["ttc_horizon"] = int(values["ttc_horizon"] * 10) / 10
        values["lane_horizon"] = math.ceil(values["lane_horizon"] / STEP_S) / 10
    return _create_settings(**values)


@lru_cache(maxsize=16)
def _create_settings(**pdm_values: float) -> Settings:
    try:
        return Settings(pdm=PdmSettings(**pdm_values))
    except ValidationError as error:
        details = error.errors()[0]
        field = next(field for field, name in THRESHOLD_PARAMETERS.items() if name == details["loc"][0])
        raise GoalflowError(
            f"the scorer's {field} is {details['input']}, which is unsupported: {details['msg']}"
        ) from None


def _apply_traffic_policy(world: NavsimWorld, metric_cache: Any, policy: Any) -> NavsimWorld:
    """Without a policy, the log is replayed."""
    if policy is None:
        return world
    if world.version == "v1":
        raise GoalflowError(
            "traffic_agents_policy was given, but metric_cache is from NAVSIM v1, which has no policies"
        )
    is_log_replay = _is_navsim_class(policy, "LogReplayTrafficAgents")
    if not is_log_replay and not _is_navsim_class(policy, "ConstantVelocityTrafficAgents"):
        raise GoalflowError(
            f"traffic_agents_policy is a {type(policy).__name__}, but reactive traffic is not supported; pass "
            "LogReplayTrafficAgents or ConstantVelocityTrafficAgents, or use NAVSIM's own pdm_score"
        )
    _check_sampling(policy.future_trajectory_sampling, "traffic_agents_policy.future_trajectory_sampling")
    if is_log_replay:
        return world
    return replace_traffic(world, policy.simulate_environment(np.zeros((STATE_COUNT, STATE_SIZE)), metric_cache))
