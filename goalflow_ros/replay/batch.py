"""Helpers for replaying several bags in one command."""

from collections.abc import Sequence
from pathlib import Path

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.replay.results import ReplaySummary
from goalflow_ros.replay.running import ProgressCallback, ReplayJob, replay_bag


def get_output_subdirectories(bags: Sequence[Path]) -> list[str]:
    """Return each bag's subdirectory of the output directory. A single bag uses the output directory itself."""
    names = [bag.resolve().name for bag in bags]
    if duplicates := {name for name in names if names.count(name) > 1}:
        raise GoalflowError(f"two bags are named '{duplicates.pop()}'; replay them into different directories")
    return names if len(bags) > 1 else [""]


def try_replay_bag(job: ReplayJob, on_progress: ProgressCallback = lambda _: None) -> ReplaySummary | GoalflowError:
    """Like `replay_bag`, but return the error, so that one invalid bag does not abort the batch."""
    try:
        return replay_bag(job, on_progress)
    except GoalflowError as error:
        return error
    except OSError as error:
        return GoalflowError(f"{job.bag}: {error}")
