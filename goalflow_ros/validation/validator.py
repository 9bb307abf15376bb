"""The ordered list of validation rules."""

from collections.abc import Callable, Iterable
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.scene import World
from goalflow_ros.validation.context import ValidationContext
from goalflow_ros.validation.rules.crossing_path import check_crossing_paths
from goalflow_ros.validation.rules.drivable_area import check_drivable_area
from goalflow_ros.validation.rules.driving_direction import check_driving_direction
from goalflow_ros.validation.rules.dynamic_collision import check_dynamic_collisions
from goalflow_ros.validation.rules.emergency_braking import check_emergency_braking
from goalflow_ros.validation.rules.observed_space import check_observed_space
from goalflow_ros.validation.rules.passing_clearance import check_passing_clearance
from goalflow_ros.validation.rules.sensor_range import check_sensor_range
from goalflow_ros.validation.rules.speed_limit import check_speed_constraints
from goalflow_ros.validation.rules.static_collision import check_static_collisions
from goalflow_ros.validation.rules.terminal_stop import check_terminal_stop
from goalflow_ros.validation.rules.tracking_error import check_tracking_error
from goalflow_ros.validation.rules.traffic_light import check_traffic_lights
from goalflow_ros.validation.rules.vehicle_limits import check_vehicle_limits
from goalflow_ros.validation.violations import Violations, create_violations

# A rule reads the context and calls `record_violation` or `record_exempt_contact`.
ValidationRule = Callable[[ValidationContext, Violations], None]

# Each candidate keeps its earliest violation. Of two at the same step, it keeps the one whose rule is listed first.
PLAN_RULES: Final[tuple[ValidationRule, ...]] = (
    check_vehicle_limits,
    check_tracking_error,
    check_speed_constraints,
    check_sensor_range,
    check_drivable_area,
    check_traffic_lights,
    check_driving_direction,
    check_static_collisions,
    check_terminal_stop,
    check_dynamic_collisions,
    check_emergency_braking,
    check_passing_clearance,
    check_observed_space,
    check_crossing_paths,
)

# A controlled stop has its own actuator limits and tracks no plan. Neither a speed constraint nor a crossing path
# justifies a higher deceleration.
PLAN_ONLY_RULES: Final = (check_vehicle_limits, check_tracking_error, check_speed_constraints, check_crossing_paths)
STOP_RULES: Final = tuple(rule for rule in PLAN_RULES if rule not in PLAN_ONLY_RULES)


def find_violations(context: ValidationContext, rules: Iterable[ValidationRule]) -> Violations:
    """Apply `rules` in order, and return each candidate's earliest hard violation and earliest exempt contact."""
    violations = create_violations(len(context.evaluation.states))
    for rule in rules:
        rule(context, violations)
    return violations


def require_finite(world: World) -> None:
    """Raise GoalflowError if `world` has a NaN or an infinity, which would make the collision tests pass silently."""
    obstacles = world.obstacles
    fields = {
        "ego": world.ego,
        "obstacles.size": obstacles.size,
        "obstacles.pose": obstacles.pose if obstacles.valid.all() else obstacles.pose[obstacles.valid],
        "road.polygons": None if world.road is None else world.road.polygons.xy,
        "lights.polygons": None if world.lights is None else world.lights.polygons.xy,
        "centerline": world.centerline,
        "speed_limit": world.speed_limit,
    }
    for name, values in fields.items():
        if values is not None and not np.isfinite(values).all():
            raise GoalflowError(f"world.{name} is not finite")
