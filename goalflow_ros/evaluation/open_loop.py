"""Open-loop evaluation on a recorded scene: NAVSIM's EPDMS of the plans made along the recorded ego trajectory."""

import numpy as np

from goalflow_ros.common.state import HEADING, POSE_COUNT, POSE_INTERVAL_S, STATE_COUNT, STEP_S
from goalflow_ros.common.trajectory import Trajectory
from goalflow_ros.geometry.transforms import to_local_frame
from goalflow_ros.scene import World
from goalflow_ros.scoring.batch import score_trajectories
from goalflow_ros.scoring.pdm_simulator import STEPS_PER_POSE, simulate_trajectories
from goalflow_ros.simulation.log_replay import LogReplayEnvironment

HISTORY_STEP_OFFSETS = np.arange(-3, 1) * STEPS_PER_POSE


def compute_open_loop_scores(environment: LogReplayEnvironment, trajectories: list[Trajectory | None]) -> list[float]:
    """Return the EPDMS every 0.5 s, at the steps with 1.5 s of recorded history and 4 s of recorded future.

    `trajectories` has one entry per step. None is scored as a stationary plan.
    """
    recording, settings, scores, previous_rollout = environment.recording, environment.settings, [], None
    for step in range(STEPS_PER_POSE, len(recording.ego_states) - STATE_COUNT + 1, STEPS_PER_POSE):
        trajectory, ego_state = trajectories[step], recording.ego_states[step]
        poses = (
            np.zeros((1, POSE_COUNT, 3))
            if trajectory is None
            else to_local_frame(trajectory.states[None, STEPS_PER_POSE::STEPS_PER_POSE, :3], ego_state)
        )
        if step + HISTORY_STEP_OFFSETS[0] >= 0:
            world, human_plan = _create_world(environment, step), recording.get_human_plan(step)
            result = score_trajectories(
                poses, world, settings, benchmark=True, human_trajectory=human_plan, previous=previous_rollout
            )
            scores.append(float(result.score_with_ec[0]))
        previous_rollout = simulate_trajectories(poses, ego_state, settings.vehicle)[0], POSE_INTERVAL_S
    return scores


def _create_world(environment: LogReplayEnvironment, step: int) -> World:
    """Return the ground truth at `step`, with the recorded future of each object."""
    recording, ego_state = environment.recording, environment.recording.ego_states[step]
    ego_arc = environment.route.project_point(ego_state, ego_state[HEADING])
    return World(
        ego=ego_state,
        obstacles=recording.get_future_obstacles(step),
        road=environment.road,
        centerline=environment.route.interpolate_poses(ego_arc + np.arange(-8.0, 200.0)),
        speed_limit=environment.settings.speed_limit,
        past_times=HISTORY_STEP_OFFSETS * STEP_S,
        past_states=recording.ego_states[step + HISTORY_STEP_OFFSETS],
    )
