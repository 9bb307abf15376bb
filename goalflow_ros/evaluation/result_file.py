"""Reads the output of `goalflow eval --json`."""

import json
from pathlib import Path
from typing import Annotated, Final

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.evaluation.statistics import EpisodeRecord

MAX_FILE_SIZE_BYTES: Final = 64 * 2**20  # about 100,000 episodes

Count = Annotated[int, Field(ge=0, le=10**9)]
Magnitude = Annotated[float, Field(ge=0, le=1e9)]


class _StoredEpisode(BaseModel):
    """The fields that the statistics read."""

    model_config = ConfigDict(extra="allow")

    scene: str
    seed: int | None
    ego_track: Count | None = None
    scenario_type: str | None = None
    impact_speed: Magnitude | None = None
    success: bool
    reached_goal: bool
    at_fault_collisions: Count
    off_road: bool
    red_lights: Count
    stop_signs: Count = 0  # absent from older files
    contacts: Count
    vulnerable_contacts: Count
    needless_brakes: Count
    progress: Magnitude
    score: Magnitude
    network_share: Magnitude
    two_frame_comfort: Magnitude
    distance: Magnitude
    duration: Magnitude
    goal_error: Magnitude
    sources: dict[str, Count]
    open_loop: list[Magnitude] = []


class _StoredResult(BaseModel):
    details: list[_StoredEpisode] = Field(min_length=1)


def load_results(path: Path) -> list[EpisodeRecord]:
    """Return the episode records in `path`, which may be encoded in UTF-8, UTF-16 or UTF-32."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_SIZE_BYTES + 1)
    if len(content) > MAX_FILE_SIZE_BYTES:
        raise GoalflowError(f"{path} exceeds the limit of {MAX_FILE_SIZE_BYTES >> 20} MiB for a result file")
    try:
        stored = _StoredResult.model_validate(json.loads(content, parse_constant=_reject_constant))
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{'.'.join(map(str, first_error['loc'])) or 'its top level'}: {first_error['msg']}"
        raise GoalflowError(f"{path} is not the output of `goalflow eval --json`: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise GoalflowError(f"{path} is not the output of `goalflow eval --json`: {error}") from None
    return [
        episode.model_dump(exclude_unset=True, exclude={"animation"}) | {"stop_signs": episode.stop_signs}
        for episode in stored.details
    ]


def _reject_constant(name: str) -> None:
    raise ValueError(f"it contains {name}")
