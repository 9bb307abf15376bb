"""`run.json`, and its comparison with that of a baseline."""

import json
import math
import os
import shutil

import pytest
import street

from goalflow_ros.bags.playback import Playback, PlaybackOptions
from goalflow_ros.bags.reader import open_bag
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import compute_sha256
from goalflow_ros.config import Settings
from goalflow_ros.model.files import SHIPPED_MODEL_DIRECTORY
from goalflow_ros.replay.baseline import format_changes
from goalflow_ros.replay.run_record import compare_run_records, create_run_record, read_run_record
from goalflow_ros.replay.running import ReplayJob, replay_bag


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return street.write_bag(tmp_path_factory.mktemp("input") / "street", 2)


@pytest.fixture
def baseline(bag, tmp_path):
    replay_bag(ReplayJob(bag, tmp_path / "before"), planner=street.FaultInjectingPlanner())
    return tmp_path / "before"


def compare_with(bag, baseline, settings=None):
    job = ReplayJob(bag, baseline.with_name("after"), baseline=baseline)
    return replay_bag(job, planner=street.FaultInjectingPlanner(settings)).baseline


def test_record_identifies_model_files_and_applies_card_settings(bag, tmp_path):
    card = json.loads((SHIPPED_MODEL_DIRECTORY / "card.json").read_text())
    shipped_hash = compute_sha256(SHIPPED_MODEL_DIRECTORY / "weights.safetensors")
    card["settings"] |= {"theta": 7.0, "topk": 3}
    card["sha256"]["weights.safetensors"] = "0" * 64
    (tmp_path / "card.json").write_text(json.dumps(card))
    with open_bag(bag) as reader:
        playback, settings = Playback(reader, PlaybackOptions(), Settings()), Settings(topk=9)
        records = [
            create_run_record(playback, settings, {"model": name, "device": "cpu", "precision": "fp32"}, "offline")
            for name in ("compact", str(tmp_path))
        ]
    changes = {change["key"]: (change["baseline"], change["current"]) for change in compare_run_records(*records)}
    assert changes.keys() == {"name", "weights.safetensors SHA-256", "theta"}
    assert changes["weights.safetensors SHA-256"] == (shipped_hash, "0" * 64)
    assert (records[1]["settings"]["theta"], records[1]["settings"]["topk"]) == (7.0, 9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_changed_version_and_setting_are_listed_but_do_not_fail(bag, baseline, encoding):
    record = read_run_record(baseline)
    version, record["software"]["goalflow_ros"] = record["software"]["goalflow_ros"], "0.0.9"
    record["settings"]["removed"] = True
    (baseline / "run.json").write_text(json.dumps(record, indent=2), encoding=encoding, newline="\r\n")
    comparison = compare_with(bag, baseline, Settings(follower={"lockstep": True}))
    assert comparison["same"]
    assert format_changes(comparison) == [
        f'  software: goalflow_ros: "0.0.9" -> "{version}"',
        "  settings: follower.lockstep: false -> true",
        "  settings: removed: true -> null",
    ]


def test_moved_bag_is_no_change(bag, baseline, tmp_path):
    assert compare_with(shutil.copytree(bag, tmp_path / bag.name), baseline)["changes"] == []


def test_baseline_without_record_has_unknown_changes(bag, baseline):
    (baseline / "run.json").unlink()
    comparison = compare_with(bag, baseline)
    assert (comparison["same"], comparison["changes"]) == (True, None)
    assert "no run record" in format_changes(comparison)[0]


@pytest.mark.parametrize(
    "content",
    ['{"settings": ', '{"settings": 3}', "[" * 10**5, " " * 2**21],
    ids=["truncated", "invalid section", "deeply nested", "too large"],
)
def test_invalid_record_is_rejected_by_name(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(GoalflowError, match=r"run\.json is not a valid run record: .*; remove it"):
        read_run_record(tmp_path)


def test_infinite_duration_is_recorded_like_no_duration(bag, baseline):
    options = PlaybackOptions(duration=math.inf)
    job = ReplayJob(bag, baseline.with_name("after"), playback_options=options, baseline=baseline)
    comparison = replay_bag(job, planner=street.FaultInjectingPlanner()).baseline
    assert (comparison["same"], comparison["changes"]) == (True, [])


@pytest.mark.parametrize("tolerance", [math.inf, math.nan, -1.0])
def test_invalid_tolerance_is_rejected(bag, baseline, tolerance):
    job = ReplayJob(bag, baseline.with_name("after"), baseline=baseline, tolerance=tolerance)
    with pytest.raises(GoalflowError, match="--tolerance must be finite"):
        replay_bag(job, planner=street.FaultInjectingPlanner())


def test_map_file_that_is_no_regular_file_is_not_hashed(bag):
    settings = Settings(map={"file": os.devnull})
    with open_bag(bag) as reader:
        record = create_run_record(Playback(reader, PlaybackOptions(), settings), settings, {}, "offline")
    assert "map.file SHA-256" not in record["input"]
