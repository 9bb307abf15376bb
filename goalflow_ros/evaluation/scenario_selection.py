"""Lists the episodes of an evaluation."""

from dataclasses import dataclass
from pathlib import Path

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.evaluation.splits import compute_split
from goalflow_ros.simulation.datasets.ego_substitution import find_suitable_ego_tracks
from goalflow_ros.simulation.datasets.scenario_loader import list_scenario_files, load_scenario
from goalflow_ros.simulation.families.catalog import list_scenario_types
from goalflow_ros.simulation.generated_scenario import FIRST_TRAINING_SEED


@dataclass(frozen=True)
class ScenarioSpec:
    """A recorded scenario in `file`, or a scenario generated from `seed`, optionally on the OpenDRIVE map in `file`."""

    seed: int | None = None
    file: Path | None = None
    ego_track_index: int | None = None  # the recorded track that replaces the recording vehicle as the ego
    scenario_type: str | None = None  # of a family; its script is generated from `seed`

    @property
    def name(self) -> str:
        """The name of the scene, which all of its episodes share."""
        parts = [get_scene_name(self.file)] if self.file else []
        parts += [self.scenario_type] if self.scenario_type else []
        return ", ".join(parts + ([] if self.seed is None else [f"seed {self.seed}"]))


def get_scene_name(file: Path) -> str:
    """Return the file name without its extension, such as `.json.gz`. Any other dot is part of the name."""
    return Path(file.name.removesuffix(".gz")).stem


def list_split_files(directory: Path, split: str | None) -> list[Path]:
    """Return the scene files in `directory` that belong to `split`, or all of them if it is None."""
    files = [file for file in list_scenario_files(directory) if split in (None, compute_split(get_scene_name(file)))]
    if not files:
        raise GoalflowError(f"no scene in {directory} belongs to --split {split}")
    return files


def select_recorded_scenarios(directory: Path, split: str | None, includes_all_egos: bool) -> list[ScenarioSpec]:
    scenarios = []
    for file in list_split_files(directory, split):
        recording = load_scenario(file)  # reports an invalid file before any episode runs
        track_indices = find_suitable_ego_tracks(recording) if includes_all_egos else []
        scenarios += [ScenarioSpec(file=file, ego_track_index=index) for index in [None, *track_indices]]
    return scenarios


def select_generated_scenarios(
    count: int, first_seed: int, map_paths: list[Path], family_names: list[str]
) -> list[ScenarioSpec]:
    """Return `count` episodes with consecutive seeds, which cycle through the maps or the families' types."""
    if first_seed + count > FIRST_TRAINING_SEED:
        raise GoalflowError(
            f"the last seed is {first_seed + count - 1}, but seeds from {FIRST_TRAINING_SEED} upwards "
            "are for training; pass a smaller --seed"
        )
    if types := [scenario_type for name in family_names for scenario_type in list_scenario_types(name)]:
        seeds = range(first_seed, first_seed + count)
        return [ScenarioSpec(seed, scenario_type=types[seed % len(types)]) for seed in seeds]
    files = [file for path in map_paths for file in (sorted(path.glob("*.xodr")) if path.is_dir() else [path])]
    if map_paths and not files:
        raise GoalflowError(f"--map {map_paths[0]} contains no OpenDRIVE map (*.xodr)")
    return [ScenarioSpec(first_seed + index, files[index % len(files)] if files else None) for index in range(count)]
