"""PDM-Closed as a closed-loop planner, with ground-truth objects, map and route."""

from typing import Final

import numpy as np

from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.planning.constraints.destination import compute_stopping_speed
from goalflow_ros.scene import Obstacles, World
from goalflow_ros.scoring.pdm_closed import OBJECT_RANGE_M, SPEED_LIMIT_FRACTIONS, PdmClosedPlan, plan_pdm_closed
from goalflow_ros.scoring.pdm_simulator import simulate_pdm_tracking
from goalflow_ros.simulation.environment import Environment

ROUTE_LENGTH_BEHIND_M: Final = 8.0
ROUTE_LENGTH_AHEAD_M: Final = 200.0
MIN_SPEED_LIMIT_MPS: Final = 0.01  # IDM requires a positive target speed
FINAL_APPROACH_DISTANCE_M: Final = 20.0


def compute_pdm_closed_trajectory(environment: Environment) -> Trajectory:
    """Run NAVSIM's baseline with a speed limit that decreases to 0 at the destination."""
    settings, arcs = environment.settings, environment.ego_arc + np.arange(-ROUTE_LENGTH_BEHIND_M, ROUTE_LENGTH_AHEAD_M)
    world = World(
        environment.state,
        Obstacles.forecast(environment.get_nearby_objects(OBJECT_RANGE_M)),
        environment.road,
        environment.get_red_lights(),
        environment.route.interpolate_poses(arcs),
    )
    stopping_speeds = compute_stopping_speed(environment.destination_arc - arcs, settings.goal.deceleration)
    plan = plan_pdm_closed(world, settings, np.clip(stopping_speeds, MIN_SPEED_LIMIT_MPS, settings.speed_limit))
    index = _select_proposal(plan, environment.destination_arc - environment.ego_arc)
    states = simulate_pdm_tracking(plan.proposals[index, None], environment.state, settings.vehicle)[0]
    return Trajectory(environment.stamp_ns, states)


def _select_proposal(plan: PdmClosedPlan, distance_to_destination: float) -> int:
    """Near the destination, break ties toward the fastest centerline proposal: EP ignores progress under 5 m."""
    tied_indices = np.flatnonzero(plan.scores == plan.scores.max())
    centerline_indices = tied_indices[tied_indices < len(SPEED_LIMIT_FRACTIONS)]
    if distance_to_destination < FINAL_APPROACH_DISTANCE_M and len(centerline_indices) and plan.scores.any():
        return int(centerline_indices[-1])
    return plan.best_index
