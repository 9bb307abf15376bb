"""The run record, `run.json`: the software, model, settings and input that produced a replay."""

import hashlib
import json
import math
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any, Final

from goalflow_ros.bags.playback import Playback
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import compute_sha256
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import iterate_settings
from goalflow_ros.model.card import read_card
from goalflow_ros.model.files import find_model_directory

RUN_RECORD_FILE_NAME: Final = "run.json"
MAX_RUN_RECORD_BYTES: Final = 1 << 20
PACKAGE_DIRECTORY: Final = Path(__file__).parents[1]
DISTRIBUTION_NAMES: Final = ("goalflow_ros", "numpy", "scipy", "numba", "torch", "onnxruntime")

RunRecord = dict[str, dict[str, Any]]  # section -> key -> JSON value


def create_run_record(
    playback: Playback, settings: Settings, model_info: Mapping[str, str], execution_mode: str
) -> RunRecord:
    """`model_info` is the planner's, and has no key `model` if a custom generator replaces the network."""
    model_section = {"name": "custom generator"}
    if "model" in model_info:
        model_section, settings = _describe_model(settings, model_info)
    return {
        "software": _describe_software() | {"execution": execution_mode},
        "model": model_section,
        "settings": {key: value for key, value, _ in iterate_settings(settings)},
        "input": _describe_input(playback) | _describe_map_file(settings),
    }


def write_run_record(output_directory: Path, record: RunRecord) -> None:
    (output_directory / RUN_RECORD_FILE_NAME).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_run_record(output_directory: Path) -> RunRecord | None:
    """Return None if the run has no record, like those of version 0.1.0."""
    path = output_directory / RUN_RECORD_FILE_NAME
    if not path.exists():
        return None
    try:
        if path.stat().st_size > MAX_RUN_RECORD_BYTES:
            raise ValueError(f"its size exceeds {MAX_RUN_RECORD_BYTES:,} bytes")
        record = json.loads(path.read_bytes(), parse_constant=str)
        if not (isinstance(record, dict) and all(isinstance(section, dict) for section in record.values())):
            raise ValueError("expected a JSON object with one object per section")
    except (OSError, ValueError, RecursionError) as error:
        raise GoalflowError(f"{path} is not a valid run record: {error}; remove it to compare only the paths") from None
    return record


def compare_run_records(baseline: RunRecord, current: RunRecord) -> list[dict[str, Any]]:
    """Return one entry for each key whose values differ. The value is None in a record that lacks the key."""
    changes = []
    for section in current | baseline:
        baseline_values, current_values = baseline.get(section, {}), current.get(section, {})
        changes += [
            {"section": section, "key": key, "baseline": baseline_values.get(key), "current": current_values.get(key)}
            for key in current_values | baseline_values
            if baseline_values.get(key) != current_values.get(key)
        ]
    return changes


def _describe_software() -> dict[str, str]:
    """The source digest distinguishes two revisions that have the same version number."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(f"{path.relative_to(PACKAGE_DIRECTORY)} {compute_sha256(path)}\n".encode())
    return {name: _get_installed_version(name) for name in DISTRIBUTION_NAMES} | {
        "goalflow_ros source SHA-256": digest.hexdigest(),
        "python": platform.python_version(),
        "architecture": platform.machine(),
    }


def _get_installed_version(distribution_name: str) -> str:
    try:
        return metadata.version(distribution_name)
    except metadata.PackageNotFoundError:
        return "not installed"


def _describe_model(settings: Settings, model_info: Mapping[str, str]) -> tuple[dict[str, str], Settings]:
    """Return the record's model section, and `settings` with the defaults of the model card."""
    name = model_info["model"]
    card = read_card(find_model_directory(name))
    section = {"name": name, "architecture": card.architecture}
    section |= {key: model_info[key] for key in ("device", "precision")}
    section |= {f"{file_name} SHA-256": digest for file_name, digest in card.sha256.items()}
    return section, card.apply_settings(settings)


def _describe_map_file(settings: Settings) -> dict[str, str]:
    """Empty without a readable `map.file`. The planner reports an unreadable one."""
    path = Path(settings.map.file).expanduser()
    try:
        return {"map.file SHA-256": compute_sha256(path)} if path.is_file() else {}
    except OSError:
        return {}


def _describe_input(playback: Playback) -> dict[str, Any]:
    bag, options = playback.bag, asdict(playback.options)
    if options["duration"] == math.inf:  # JSON has no infinity; None also plays to the end
        options["duration"] = None
    return {
        "bag": bag.path.resolve().name,
        "bag start (ns)": str(bag.start_ns),  # a string, because JavaScript rounds integers above 2^53
        "bag messages": bag.message_counts.total(),
        **{f"--{name}": options[name] for name in ("start", "duration", "goal")},
        **{f"topic of {name}": topic for name, topic in playback.topic_mapping.items()},
    }
