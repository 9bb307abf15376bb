import runpy
from pathlib import Path

import pytest
import yaml
from parameter_files import EXPECTED_PARAMETERS, PARAMETER_FILE_VARIANTS

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings
from goalflow_ros.config.loading import get_bounds, iterate_settings, load_settings, read_parameter_file
from goalflow_ros.inputs.topics import get_input_types

ROOT = Path(__file__).parents[2]
DEFAULT_PARAMETER_FILE = ROOT / "config" / "planner.yaml"


def load_from_text(tmp_path, text, *assignments, **options):
    (tmp_path / "p.yaml").write_bytes(text.encode())
    return load_settings(tmp_path / "p.yaml", list(assignments), options)


@pytest.mark.parametrize("variant", PARAMETER_FILE_VARIANTS)
def test_load_settings_gives_same_values_for_every_file_variant(tmp_path, variant):
    assert (
        load_from_text(tmp_path, PARAMETER_FILE_VARIANTS[variant]).model_dump(exclude_unset=True) == EXPECTED_PARAMETERS
    )


def test_read_parameter_file_selects_section_by_namespace(tmp_path):
    widths = {"/**": 1, "goalflow_planner": 2, "/a/goalflow_planner": 3, "/b/**": 4}
    text = "".join(
        f"{node_pattern}:\n  ros__parameters: {{vehicle.width: {width}}}\n" for node_pattern, width in widths.items()
    )
    with pytest.raises(GoalflowError, match=r"several namespaces \('/', '/a', '/b'\)"):
        load_from_text(tmp_path, text)
    nodes = ["/goalflow_planner", "/c/goalflow_planner", "/a/goalflow_planner", "/a/goalflow_follower", "/b/any"]
    assert [read_parameter_file(tmp_path / "p.yaml", node)["vehicle.width"] for node in nodes] == list("22334")
    assert load_from_text(tmp_path, "ego:\n  goalflow_planner:\n    ros__parameters: {theta: 2}").theta == 2


def test_load_settings_precedence_is_options_then_assignments_then_file(tmp_path):
    settings = load_from_text(tmp_path, "theta: 1\ntopk: 2\nbeta: 0.1", "topk=3", "beta=0.2", beta=0.3)
    assert (settings.theta, settings.topk, settings.beta) == (1.0, 3, 0.3)


def test_default_parameter_file_has_defaults_and_leaves_model_keys_unset():
    settings = load_settings(DEFAULT_PARAMETER_FILE, [], {})
    assert settings.model_dump() == Settings().model_dump()
    assert settings.model_fields_set == {"model", "device", "speed_limit", "vehicle", "inputs"}


def test_generated_reference_pages_are_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "tools" / "write_docs.py"))["generate_pages"]().items():
        assert path.read_text() == text, "run .venv/bin/python tools/write_docs.py"


def test_replay_qos_file_lists_exactly_the_input_topics():
    inputs = get_input_types(load_settings(None, ["inputs.extra_clouds=7"], {}).inputs)
    qos_by_topic = yaml.safe_load((ROOT / "config" / "replay_qos.yaml").read_text())
    assert qos_by_topic.keys() == {"/" + topic.lstrip("/") for topic in inputs}


def test_every_setting_has_description_and_ros_parameter_type():
    for key, value, field in iterate_settings(Settings()):
        assert field.description, key
        assert isinstance(value, bool | int | float | str), key
        assert len(get_bounds(field)) == (2 if type(value) in (int, float) else 0), key


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("anchor_sise: 3", "unknown setting 'anchor_sise'; did you mean 'anchor_size'"),
        ("wheelbase: 3", "did you mean 'vehicle.wheelbase'"),
        ("vehicel: {width: 2}", "did you mean 'vehicle.width'"),
        ("vehicle: {width: -2}", "'vehicle.width' is '-2': Input should be greater than 0"),
        ("topk: 1.5", "'topk' is '1.5'"),
        ("theta: .nan", "'theta'"),
        ("theta: true", "'theta'"),
        ("inputs.mounts.front: 1 2 3", "six numbers"),
        ("other_node: {ros__parameters: {theta: 1}}", "no section for 'goalflow_planner'"),
        ("/**:\n  ros__parameters:\n  theta: 1", "check the indentation"),
        ("a: &x [*x]", "aliases"),
        ("theta: [", "not valid YAML"),
        ("- 1", "'key: value' lines"),
    ],
)
def test_load_settings_rejects_invalid_file_with_cause(tmp_path, text, message):
    with pytest.raises(GoalflowError, match=message):
        load_from_text(tmp_path, text)


def test_load_settings_rejects_missing_file_and_invalid_assignment(tmp_path):
    with pytest.raises(GoalflowError, match="does not exist"):
        load_settings(tmp_path / "none.yaml", [], {})
    with pytest.raises(GoalflowError, match="KEY=VALUE"):
        load_settings(None, ["theta"], {})
