"""Compares the paths of a replay with a baseline run, and writes the outcome as JUnit XML."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TextIO, TypeVar
from xml.etree import ElementTree

import numpy as np

from goalflow_ros.bags.reader import open_bag
from goalflow_ros.bags.writer import resolve_bag_topic
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import OutputFile, has_signature
from goalflow_ros.common.state import STEP_S, Floats
from goalflow_ros.inputs.decoders.primitives import read_stamp_ns
from goalflow_ros.inputs.message_buffer import NS_PER_S
from goalflow_ros.messages.message_builder import TYPESTORE
from goalflow_ros.messages.outputs import OUTPUT_TYPES
from goalflow_ros.replay.report_file import encode_path, write_data_block
from goalflow_ros.replay.results import BAG_DIRECTORY_NAME, REPORT_FILE_NAME, ReplaySummary
from goalflow_ros.replay.run_record import compare_run_records, read_run_record

DEFAULT_TOLERANCE_M = 0.05
SUITE_NAME = "goalflow replay"

PlanKey = tuple[int, int]  # stamp in ns, and its occurrence from 1; a stamp repeats if the bag's time jumps backward
Value = TypeVar("Value")


def read_paths(output_directory: Path) -> Iterator[tuple[int, Floats]]:
    """Yield the stamp in ns and the positions (41, 2), in m in the odometry frame, of each path of a replay."""
    topic = resolve_bag_topic("~/path")
    with open_bag(output_directory / BAG_DIRECTORY_NAME) as bag:
        if topic not in bag.message_counts:
            raise GoalflowError(f"{bag.path} has no message on {topic}")
        for _, _, data in bag.read_messages([topic]):
            path: Any = TYPESTORE.deserialize_cdr(data, OUTPUT_TYPES["~/path"])
            positions = [stamped.pose.position for stamped in path.poses]
            yield read_stamp_ns(path.header.stamp), np.array([[position.x, position.y] for position in positions])


def compare_with_baseline(output_directory: Path, baseline_directory: Path, tolerance_m: float) -> dict[str, Any]:
    """Compare the paths with equal stamps, append the result to the report in `output_directory`, and return it."""
    baseline_paths, paths = _index_by_plan(read_paths(baseline_directory)), _index_by_plan(read_paths(output_directory))
    distances = {key: np.hypot(*(path - baseline_paths[key]).T) for key, path in paths.items() if key in baseline_paths}
    max_distances = {key: float(pose_distances.max()) for key, pose_distances in distances.items()}
    differing_keys = [key for key, distance in max_distances.items() if not distance <= tolerance_m]  # includes NaN
    unpaired_keys = sorted(baseline_paths.keys() ^ paths.keys())
    max_distance = max(max_distances.values(), default=0.0)
    start_ns, _ = next(iter(paths))
    findings = []
    if differing_keys:
        time_s = (differing_keys[0][0] - start_ns) / NS_PER_S
        plan_time_s = np.argmax(distances[differing_keys[0]] > tolerance_m) * STEP_S
        findings.append(
            f"{len(differing_keys)} of {len(distances)} plans differ by more than {tolerance_m} m, "
            f"at most by {max_distance:.3f} m; "
            f"the first difference is at {time_s:.2f} s, {plan_time_s:.1f} s into the plan"
        )
    if unpaired_keys:
        time_s = (unpaired_keys[0][0] - start_ns) / NS_PER_S
        findings.append(f"{len(unpaired_keys)} plans are in only one of the runs, the first at {time_s:.2f} s")
    baseline_record, record = read_run_record(baseline_directory), read_run_record(output_directory)
    result = {
        "same": not findings,
        "message": "; ".join(findings) or f"all {len(distances)} plans are within {tolerance_m} m",
        "differing": len(differing_keys),
        "unpaired": len(unpaired_keys),
        "largest": max_distance,
        "changes": compare_run_records(baseline_record, record) if baseline_record and record else None,
    }
    captions = _index_by_plan(_read_captions(baseline_directory)) if findings else {}
    with (output_directory / REPORT_FILE_NAME).open("a", encoding="utf-8") as report_file:
        write_data_block(report_file, "baseline", result | {"tolerance": tolerance_m, "out": str(baseline_directory)})
        _write_baseline_plans(report_file, baseline_paths, max_distances, captions)
    return result


def format_changes(comparison: dict[str, Any]) -> list[str]:
    """Return one indented line for each difference between the run records of a result of `compare_with_baseline`."""
    if comparison["changes"] is None:
        return ["  the baseline has no run record, so its settings, model and version are unknown"]
    return [
        f"  {change['section']}: {change['key']}: {json.dumps(change['baseline'])} -> {json.dumps(change['current'])}"
        for change in comparison["changes"]
    ]


def create_junit_output(path: Path, inputs: Sequence[Path] = ()) -> OutputFile:
    return OutputFile(path, "replay", partial(has_signature, signature=f'<testsuite name="{SUITE_NAME}"'), inputs)


def write_junit(path: Path, results: Sequence[tuple[Path, ReplaySummary | GoalflowError]]) -> None:
    """Write one test case per bag: an error if its replay failed, a failure if it differs from its baseline."""
    suite = ElementTree.Element("testsuite", name=SUITE_NAME, tests=str(len(results)))
    for bag, result in results:
        case = ElementTree.SubElement(suite, "testcase", classname="replay", name=_sanitize_xml_text(str(bag)))
        if isinstance(result, GoalflowError):
            ElementTree.SubElement(case, "error", message=_sanitize_xml_text(str(result)))
        elif result.baseline and not result.baseline["same"]:
            failure = ElementTree.SubElement(case, "failure", message=result.baseline["message"])
            failure.text = _sanitize_xml_text("\n".join(format_changes(result.baseline)))
    suite.set("errors", str(len(suite.findall("*/error"))))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    create_junit_output(path).write_bytes(ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True))


def _read_captions(output_directory: Path) -> Iterator[tuple[int, str]]:
    """Yield the stamp in ns and the text, "source: reason", of each plan's caption marker."""
    topic = resolve_bag_topic("~/markers")
    with open_bag(output_directory / BAG_DIRECTORY_NAME) as bag:
        for _, _, data in bag.read_messages([topic]) if topic in bag.message_counts else ():
            if message := bag.deserialize_message(topic, data):
                yield from (
                    (read_stamp_ns(item.header.stamp), item.text) for item in message.markers if item.ns == "reason"
                )


def _index_by_plan(stamped_values: Iterable[tuple[int, Value]]) -> dict[PlanKey, Value]:
    values, occurrence_counts = {}, Counter[int]()
    for stamp_ns, value in stamped_values:
        occurrence_counts[stamp_ns] += 1
        values[stamp_ns, occurrence_counts[stamp_ns]] = value
    return values


def _write_baseline_plans(
    report_file: TextIO, paths: dict[PlanKey, Floats], max_distances: dict[PlanKey, float], captions: dict[PlanKey, str]
) -> None:
    for key, path in paths.items():
        plan = {
            "stamp": str(key[0]),
            "occurrence": key[1],
            "distance": max_distances.get(key),
            "caption": captions.get(key, ""),
            "path": encode_path(path),
        }
        write_data_block(report_file, "baseline-plan", plan)


def _sanitize_xml_text(text: str) -> str:
    """Replace the control characters and surrogates that XML does not allow."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]", "?", text)
