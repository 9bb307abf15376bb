"""The scenario types of each family, by their names on the command line."""

from collections.abc import Callable
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.vehicle import VehicleSettings
from goalflow_ros.simulation.families import blocked_lane, junction, ncap
from goalflow_ros.simulation.families.script import Script

ScriptGenerator = Callable[[np.random.Generator, VehicleSettings], Script]

FAMILIES: Final[dict[str, dict[str, ScriptGenerator]]] = {
    "blocked-lane": {
        "stalled-vehicle": blocked_lane.generate_stalled_vehicle,
        "oncoming-pass": blocked_lane.generate_oncoming_pass,
        "road-works": blocked_lane.generate_road_works,
        "stalling-leader": blocked_lane.generate_stalling_leader,
        "closed-road": blocked_lane.generate_closed_road,
    },
    "junction": {
        "unprotected-left-turn": junction.generate_unprotected_left_turn,
        "crossing-traffic": junction.generate_crossing_traffic,
        "right-turn-merge": junction.generate_right_turn_merge,
        "oncoming-left-turn": junction.generate_oncoming_left_turn,
        "turn-across-crosswalk": junction.generate_turn_across_crosswalk,
        "stop-sign": junction.generate_stop_sign,
        "yield-sign": junction.generate_yield_sign,
        "all-way-stop": junction.generate_all_way_stop,
    },
    "ncap": {
        "ccrs": ncap.generate_ccrs,
        "ccrm": ncap.generate_ccrm,
        "ccrb": ncap.generate_ccrb,
        "ccftap": ncap.generate_ccftap,
        "cccscp": ncap.generate_cccscp,
        "cpna": ncap.generate_cpna,
        "cpfa": ncap.generate_cpfa,
        "cpnco": ncap.generate_cpnco,
        "cbna": ncap.generate_cbna,
        "cbla": ncap.generate_cbla,
    },
}
SCRIPT_GENERATORS: Final = {name: generator for family in FAMILIES.values() for name, generator in family.items()}


def list_scenario_types(name: str) -> list[str]:
    """Return the scenario types of the family `name`, or `name` itself if it is a scenario type."""
    if name not in FAMILIES and name not in SCRIPT_GENERATORS:
        raise GoalflowError(f"--family is {name!r}; expected one of {', '.join([*FAMILIES, *SCRIPT_GENERATORS])}")
    return list(FAMILIES.get(name, [name]))


def generate_script(scenario_type: str, seed: int, vehicle: VehicleSettings) -> Script:
    return SCRIPT_GENERATORS[scenario_type](np.random.default_rng([seed, *scenario_type.encode()]), vehicle)
