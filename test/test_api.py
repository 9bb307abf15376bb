"""The public Python API, and the examples of docs/python.md."""

import ast
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scenes import create_lead_vehicle, create_obstacle, create_plan, create_world

import goalflow_ros
from goalflow_ros import CandidateSet, GoalflowError, TrajectorySource
from goalflow_ros.safety.scene_file import save_scene

DOCUMENTATION_PATH = Path(__file__).parents[1] / "docs" / "python.md"
CANDIDATES = np.array([create_plan(10.0), create_plan(10.0, -2.0), create_plan(10.0, -3.0)]).reshape(3, 8, 3)
GOAL_POINT = CANDIDATES[0, -1, :2]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class FixedGenerator:
    """Implements only the required method, without inheriting from `TrajectoryGenerator`."""

    def __init__(self, result):
        self._result = result

    def generate_candidates(self, frame, world, navigation_target):
        return self._result


@pytest.fixture
def blocked_world():
    """A static vehicle that only the first of CANDIDATES reaches."""
    return create_world(10.0, create_lead_vehicle(32.0))


def create_tensor(array, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.tensor(array, device=device, requires_grad=True)


def test_import_and_model_free_names_load_neither_torch_nor_rclpy():
    code = (
        "import sys, goalflow_ros as api; assert 'numpy' not in sys.modules; api.load_settings(); "
        "[getattr(api, name) for name in api.__all__ if name != 'Planner']; "
        "print({'torch', 'rclpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_runtime_exports_equal_typed_exports():
    package_path = Path(goalflow_ros.__file__)
    imports = [node for node in ast.walk(ast.parse(package_path.read_text())) if isinstance(node, ast.ImportFrom)]
    typed_names = {alias.asname for node in imports for alias in node.names if alias.asname}
    assert typed_names == {*goalflow_ros.__all__, "navsim"}
    assert all(getattr(goalflow_ros, name) and name in dir(goalflow_ros) for name in typed_names)
    assert package_path.with_name("py.typed").is_file()


def test_documentation_names_every_export():
    text = DOCUMENTATION_PATH.read_text()
    assert [name for name in goalflow_ros.__all__ if f"`{name}" not in text] == []


def test_documentation_examples_run(tmp_path, monkeypatch, blocked_world):
    monkeypatch.chdir(tmp_path)
    save_scene(tmp_path / "scene.npz", blocked_world, CANDIDATES)
    examples = re.findall(r"```python\n(.*?)```", DOCUMENTATION_PATH.read_text(), re.DOTALL)
    namespace = {}
    for example in examples:
        exec(example, namespace)
    assert namespace["command"].acceleration > 0
    assert namespace["plan"].source is TrajectorySource.NETWORK
    assert namespace["validation"].safe.tolist() == [False, True, True]
    assert namespace["selection"].index == 1


def test_overrides_take_precedence_over_parameter_file(tmp_path):
    path = tmp_path / "vehicle.yaml"
    path.write_text("goalflow_planner:\n  ros__parameters:\n    speed_limit: 5.0\n    vehicle.width: 1.8\n")
    settings = goalflow_ros.load_settings(str(path), overrides={"vehicle.width": 2.0})
    assert (settings.speed_limit, settings.vehicle.width) == (5.0, 2.0)


def test_planner_accelerates_from_rest_and_raises_sensor_fault(create_frame):
    planner = goalflow_ros.create_planner(goalflow_ros.load_settings())
    frame = create_frame(speed=0, destination=(100, 0), route=[[-10, 0], [100, 0]])
    plan = planner.compute_plan(frame)
    command = goalflow_ros.compute_control_command(plan.trajectory, frame.state, frame.stamp_ns, planner.settings)
    assert command.acceleration > 0
    with pytest.raises(goalflow_ros.SensorFault, match="empty"):
        planner.compute_plan(replace(frame, points=np.zeros((0, 3), np.float32)))


@pytest.mark.parametrize("device", DEVICES)
def test_external_generator_with_tensors_gets_fallbacks(create_frame, device):
    candidate_set = CandidateSet(create_tensor(CANDIDATES[:1], device), create_tensor([0.0], device))
    planner = goalflow_ros.create_planner(goalflow_ros.load_settings(), generator=FixedGenerator(candidate_set))
    planner.update_settings(planner.settings)
    assert planner.compute_plan(create_frame(speed=10, walls=[(36, -6, 6)])).source is TrajectorySource.SLOWED


def test_external_generator_with_wrong_result_type_raises(create_frame):
    planner = goalflow_ros.create_planner(goalflow_ros.load_settings(), generator=FixedGenerator(CANDIDATES))
    with pytest.raises(GoalflowError, match=r"generate_candidates returned ndarray; expected goalflow_ros\.Cand"):
        planner.compute_plan(create_frame())


@pytest.mark.parametrize("generator", [FixedGenerator, len], ids=["class", "function"])
def test_create_planner_rejects_non_generator(generator):
    with pytest.raises(GoalflowError, match="expected an instance with the method generate_candidates"):
        goalflow_ros.create_planner(goalflow_ros.load_settings(), generator=generator)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidates": CANDIDATES[:0]}, "at least one trajectory"),
        ({"costs": [0.0]}, r"costs has shape \(1,\); expected \(3,\)"),
        ({"costs": [0.0, np.inf, 0.0]}, r"costs\[1\] is inf"),
        ({"goal_point": [1.0, 2.0, 3.0]}, r"goal_point has shape \(3,\); expected \(2,\)"),
        ({"shadow": np.full((8, 3), np.nan)}, r"shadow\[0, 0\] is nan"),
    ],
)
def test_candidate_set_rejects_invalid_arguments(arguments, message):
    with pytest.raises(GoalflowError, match=message):
        CandidateSet(**{"candidates": CANDIDATES} | arguments)


@pytest.mark.parametrize(
    ("trajectories", "message"),
    [
        (CANDIDATES[0], r"trajectories has shape \(8, 3\); expected \(N, 8, 3\)"),
        (CANDIDATES[..., :2], r"trajectories has shape \(3, 8, 2\)"),
        (CANDIDATES[:0], "at least one trajectory"),
        (CANDIDATES * np.array([1, np.nan, 1])[:, None, None], r"trajectories\[1, 0, 0\] is nan"),
        ([[1.0], [1.0, 2.0]], "trajectories must be a rectangular array"),
    ],
)
def test_validation_and_selection_reject_invalid_trajectories(blocked_world, trajectories, message):
    with pytest.raises(GoalflowError, match=message):
        goalflow_ros.validate_trajectories(trajectories, blocked_world)
    with pytest.raises(GoalflowError, match=message):
        goalflow_ros.select_trajectory(trajectories, GOAL_POINT)


def test_validate_trajectories_rejects_invalid_world_and_tracker(blocked_world):
    with pytest.raises(GoalflowError, match="world is a NoneType"):
        goalflow_ros.validate_trajectories(CANDIDATES, None)
    with pytest.raises(GoalflowError, match="tracker is 'lqr'"):
        goalflow_ros.validate_trajectories(CANDIDATES, blocked_world, tracker="lqr")


@pytest.mark.parametrize("device", DEVICES)
def test_validation_and_selection_accept_tensors(blocked_world, device):
    trajectories, goal_point = create_tensor(CANDIDATES, device), create_tensor(GOAL_POINT, device)
    expected = goalflow_ros.select_trajectory(CANDIDATES, GOAL_POINT, blocked_world)
    selection = goalflow_ros.select_trajectory(trajectories, goal_point, blocked_world)
    np.testing.assert_array_equal(selection.states, expected.states)
    validation = goalflow_ros.validate_trajectories(trajectories, blocked_world)
    np.testing.assert_array_equal(validation.states, expected.validation.states)


def test_select_trajectory_skips_rejected_candidate_only_with_world(blocked_world):
    assert goalflow_ros.select_trajectory(CANDIDATES, GOAL_POINT).index == 0
    selection = goalflow_ros.select_trajectory(CANDIDATES, GOAL_POINT, blocked_world)
    assert selection.index == 1
    np.testing.assert_array_equal(selection.trajectory, CANDIDATES[1])


def test_select_trajectory_reports_reason_without_valid_candidate(blocked_world):
    selection = goalflow_ros.select_trajectory(CANDIDATES[:1], GOAL_POINT, blocked_world)
    assert (selection.index, selection.trajectory, selection.states) == (None, None, None)
    assert selection.reason == str(selection.validation.veto(0))


def test_select_trajectory_fuses_shadow_unless_fused_trajectory_is_rejected(blocked_world):
    settings = goalflow_ros.load_settings(overrides={"fusion": "blend", "beta": 0.0})
    for world, expected in [(None, CANDIDATES[0]), (blocked_world, CANDIDATES[1])]:
        selection = goalflow_ros.select_trajectory(CANDIDATES[1:], GOAL_POINT, world, settings, shadow=CANDIDATES[0])
        np.testing.assert_array_equal(selection.trajectory, expected)


def test_load_scene_reports_missing_file(tmp_path):
    with pytest.raises(GoalflowError, match=r"missing\.npz"):
        goalflow_ros.load_scene(str(tmp_path / "missing.npz"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": np.zeros((9, 2), np.float32)}, r"frame.points has shape \(9, 2\); expected \(N, 3\)"),
        ({"state": np.zeros(3)}, r"frame.state has shape \(3,\); expected \(11,\)"),
        ({"state": np.full(11, np.nan)}, "frame.state is not finite"),
        ({"destination": [9.0, 0.0]}, "frame.destination is a list"),
        ({"intensities": np.zeros(3, np.float32)}, "frame.intensities has shape"),
        ({"cameras": {}}, "the model requires 'front'"),
    ],
)
def test_compute_plan_names_invalid_frame_field(create_frame, changes, message):
    planner = goalflow_ros.create_planner(goalflow_ros.load_settings())
    with pytest.raises(goalflow_ros.GoalflowError, match=message):
        planner.compute_plan(replace(create_frame(), **changes))


def test_validation_defaults_to_vehicle_of_world():
    world = create_world(5.0, create_obstacle(goalflow_ros.Kind.GENERIC, 15.0, 2.0))
    wide_world = replace(world, vehicle=world.vehicle.model_copy(update={"width": 4.0}))
    candidates = create_plan(5.0)[None]
    assert goalflow_ros.validate_trajectories(candidates, world).safe[0]
    assert not goalflow_ros.validate_trajectories(candidates, wide_world).safe[0]
    assert goalflow_ros.select_trajectory(candidates, [20.0, 0.0], wide_world).index is None
