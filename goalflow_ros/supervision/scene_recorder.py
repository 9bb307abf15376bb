"""Saves planning cycles as scene files, the input of `goalflow score`."""

import json
import zipfile
from pathlib import Path
from typing import Final

import numpy as np

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import stage_file
from goalflow_ros.config import Settings
from goalflow_ros.planning.types import Plan
from goalflow_ros.safety.scene_file import save_scene
from goalflow_ros.supervision.cycle import CycleResult

STAMP_DIGIT_COUNT: Final = 19
TRACKER_NAME: Final = "planner"


class SceneRecorder:
    """`output_directory` overrides the setting `supervision.scene_folder`."""

    def __init__(self, settings: Settings, output_directory: Path | None = None) -> None:
        self.settings = settings
        self._directory_override = output_directory
        self._last_plan: Plan | None = None

    @property
    def _output_directory(self) -> Path | None:
        configured = self.settings.supervision.scene_folder
        return self._directory_override or (Path(configured).expanduser() if configured else None)

    def record_result(self, result: CycleResult) -> None:
        """Keep a plan of the planner for `save_last_scene`, and save it if it begins a stop."""
        if result.plan.debug_info:
            self._last_plan = result.plan
            if result.is_new_stop and self._output_directory:
                self.save_last_scene()

    def save_last_scene(self) -> Path:
        """Save the last cycle, and delete the oldest recorded scenes beyond `supervision.max_scenes`."""
        plan, directory = self._last_plan, self._output_directory
        if directory is None:
            raise GoalflowError("set supervision.scene_folder to save scenes")
        if plan is None or plan.debug_info is None:
            raise GoalflowError("no cycle has run yet")
        path = directory / f"scene_{plan.trajectory.stamp_ns:0{STAMP_DIGIT_COUNT}d}.npz"
        try:
            if path.exists() and not _is_recorded_scene(path):
                raise FileExistsError(f"{path} was not written by the planner, so it is not replaced")
            with stage_file(path) as staged_path:
                save_scene(staged_path, plan.debug_info.world, plan.debug_info.candidates, plan.reason, TRACKER_NAME)
            _delete_old_scenes(directory, self.settings.supervision.max_scenes)
        except OSError as error:
            raise GoalflowError(f"cannot save a scene: {error}") from None
        return path


def _delete_old_scenes(directory: Path, max_scene_count: int) -> None:
    paths = directory.glob(f"scene_{'[0-9]' * STAMP_DIGIT_COUNT}.npz")
    for path in sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path))[:-max_scene_count]:
        if _is_recorded_scene(path):
            path.unlink()


def _is_recorded_scene(path: Path) -> bool:
    """Return whether the planner saved this file under its current name."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("meta.npy") as file:
            metadata = json.loads(str(np.load(file)))
        return (metadata["name"], metadata["tracker"]) == (path.stem, TRACKER_NAME)
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile):
        return False
