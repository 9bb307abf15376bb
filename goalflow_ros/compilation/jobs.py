"""Calls that make Numba compile every kernel, with the argument types of real use.

Each job imports what it needs, so that the parent process loads no kernel module.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from goalflow_ros.scene import World


def compile_perception() -> None:
    from goalflow_ros.config import Settings
    from goalflow_ros.planning.warmup import create_warmup_frames
    from goalflow_ros.world.builder import WorldBuilder

    builder = WorldBuilder(Settings())
    for frame in create_warmup_frames():
        builder.update(frame)


def compile_validation() -> None:
    import numpy as np

    from goalflow_ros.common.state import POSE_COUNT
    from goalflow_ros.config import Settings
    from goalflow_ros.planning.candidate_validator import CandidateValidator
    from goalflow_ros.safety.stop import gentlest_stop

    world, settings = _create_world(), Settings()
    CandidateValidator().validate_candidates(np.zeros((1, POSE_COUNT, 3)), world, settings, None)
    gentlest_stop(world, None, settings)


def compile_scoring() -> None:
    import numpy as np

    from goalflow_ros.common.state import POSE_COUNT
    from goalflow_ros.scoring.batch import MIN_CHUNK_SIZE, score_trajectories

    trajectories = np.zeros((MIN_CHUNK_SIZE + 1, POSE_COUNT, 3))  # a smaller batch has no shared road index
    score_trajectories(trajectories, _create_world(), benchmark=True, workers=1)


def compile_simulation() -> None:
    import numpy as np

    from goalflow_ros.baselines.expert.speed_planner import compute_arc_profile
    from goalflow_ros.benchmarks.street import SyntheticStreet
    from goalflow_ros.prediction.path_conflicts import compute_path_conflicts
    from goalflow_ros.simulation.sensors.rig import create_standard_rig

    path, boxes = np.array([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0]]), np.zeros((0, 3))
    conflicts, _ = compute_path_conflicts(path, boxes, boxes, boxes[:, :2], 1.0)
    compute_arc_profile(np.ones(2), 0.0, conflicts, 1.0, 1.0, 1)
    next(SyntheticStreet(0, create_standard_rig(32)).generate_frames())


def compile_planner() -> None:
    """Compile the model's kernels, and whatever else a cycle calls that the other jobs do not."""
    from goalflow_ros.config import Settings
    from goalflow_ros.planning.factory import create_planner

    create_planner(Settings(device="cpu")).warm_up()


def _create_world() -> "World":
    """Return a world with a road, a light, a route and one vehicle, without running perception."""
    import numpy as np

    from goalflow_ros.maps.local_map import crop_centerline
    from goalflow_ros.planning.warmup import add_ego_history, create_warmup_frames
    from goalflow_ros.scene import Boxes, Kind, Obstacles, World

    frame = next(create_warmup_frames())
    assert frame.route is not None
    pose, size = np.array([[20.0, 0.0, 0.0]]), np.array([[4.5, 2.0, 1.5]])
    boxes = Boxes(np.array([1]), np.array([Kind.VEHICLE]), size, pose, np.zeros((1, 2)))
    centerline = crop_centerline(frame.route, frame.state)
    world = World(frame.state, Obstacles.forecast(boxes), frame.road, frame.lights, centerline, 14.0, 60.0, boxes)
    return add_ego_history(world)


# The longest first. `planner` is last, because it also calls the kernels of `perception` and `validation`.
JOBS: Final[dict[str, Callable[[], None]]] = {
    "perception": compile_perception,
    "validation": compile_validation,
    "scoring": compile_scoring,
    "simulation": compile_simulation,
    "planner": compile_planner,
}
