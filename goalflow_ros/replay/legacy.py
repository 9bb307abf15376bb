"""Recognizes the output of a replay by version 0.1.0, which wrote no manifest."""

import re
from pathlib import Path

import yaml

from goalflow_ros.bags.writer import resolve_bag_topic
from goalflow_ros.common.safe_output import has_signature
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.replay.results import BAG_DIRECTORY_NAME, REPORT_FILE_NAME, SCENE_DIRECTORY_NAME

CYCLE_STAMP_PATTERN = re.compile(r'<script type="application/json" class="cycle" data-cycle="0">\{"stamp":"(\d+)"')


def find_legacy_files(output_directory: Path) -> list[Path]:
    """Return the report, the scenes of the cycles that it lists, and the bag if it holds only planner outputs."""
    report = output_directory / REPORT_FILE_NAME
    if not report.is_file() or not has_signature(report, "<title>GoalFlow replay</title>"):
        return []
    with report.open(encoding="utf-8", errors="replace") as lines:
        stamps = [int(match[1]) for match in map(CYCLE_STAMP_PATTERN.match, lines) if match]
    scenes = [output_directory / SCENE_DIRECTORY_NAME / f"scene_{stamp:019d}.npz" for stamp in stamps]
    return [report, *scenes, *_find_bag_files(output_directory / BAG_DIRECTORY_NAME)]


def _find_bag_files(bag_directory: Path) -> list[Path]:
    metadata_path = bag_directory / "metadata.yaml"
    try:
        metadata = yaml.safe_load(metadata_path.read_bytes())["rosbag2_bagfile_information"]
        topics = {entry["topic_metadata"]["name"] for entry in metadata["topics_with_message_count"]}
        if "goalflow_format" in metadata["custom_data"] and topics <= set(map(resolve_bag_topic, OUTPUT_TYPES)):
            return [metadata_path, *(bag_directory / name for name in metadata["relative_file_paths"])]
    except (OSError, yaml.YAMLError, LookupError, TypeError):
        pass
    return []
