"""Parity of the released networks with the authors' code, on seeded weights, from raw sensor data to the trajectory."""

import copy
import hashlib
import shutil

import numpy as np
import pytest
import torch
from seeded_model import WEIGHT_SEED

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import CANDIDATE_POSE_SLICE
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model import stages
from goalflow_ros.model.flow_inputs import create_initial_state, create_time_grid
from goalflow_ros.model.flow_matching import decode_poses, integrate_flow
from goalflow_ros.model.folder import load_model
from goalflow_ros.model.released.kernels import is_native_on_cpu
from goalflow_ros.model.released.layers import embed_points
from goalflow_ros.model.trajectory_fusion import fuse_trajectories
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

pytestmark = pytest.mark.parity

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CANDIDATE_COUNT = 32


def remove_batch_axis(output):
    return output[0]


def to_channels_first(output):
    return output.permute(2, 0, 1)


PROBES = {  # name in the goldens -> the module that computes it, and the conversion to the authors' layout
    "image_stem": ("image_encoder.stem", to_channels_first),
    **{f"image_stage{i + 2}": (f"image_encoder.stages.{i}", to_channels_first) for i in range(4)},
    "image_p5": ("image_encoder.neck.1", to_channels_first),
    "image_p6": ("image_encoder.neck.2", to_channels_first),
    **{f"lidar_layer{i + 1}": (f"fusion.levels.{i}.lidar", to_channels_first) for i in range(4)},
    **{f"fusion{i}_tokens": (f"fusion.levels.{i}.transformer", remove_batch_axis) for i in range(4)},
    "bev_upscaled": ("scene_decoder.convolution_64", lambda output: to_channels_first(output).relu()),
    "navi_image_p6": ("goal_image_encoder.neck.2", to_channels_first),
    "navi_scene_decoded": ("goal_scorer.decoder.layers.2", lambda output: output),
}


@pytest.fixture(scope="module")
def model(released_directory):
    return load_model(released_directory)


def assert_close(actual, expected, tolerance, name=""):
    actual = actual.float().cpu() if torch.is_tensor(actual) else actual
    np.testing.assert_allclose(np.asarray(actual), expected, atol=tolerance, rtol=0, err_msg=name)


def get_probe_indices(element_count):
    """Return the flat indices of the elements that the goldens store of an activation."""
    return np.arange(1024) * 2654435761 % element_count


def assert_probe_matches(tensor, case, name):
    assert tensor.shape == tuple(case[f"shape/{name}"])
    assert_close(tensor.flatten()[get_probe_indices(tensor.numel())], case[f"probe/{name}"], 5e-4, name)


def record_outputs(network, module_names, monkeypatch):
    """Return a dictionary that receives the first output of `network.encode` and of each named module."""
    outputs = {}

    def wrap_method(owner, method_name, key):
        method = getattr(owner, method_name)

        def call_and_record(*arguments):
            output = method(*arguments)
            outputs.setdefault(key, output.clone() if torch.is_tensor(output) else output)
            return output

        monkeypatch.setattr(owner, method_name, call_and_record)

    wrap_method(network, "encode", "encode")
    for name in module_names:
        wrap_method(network.get_submodule(name), "forward", name)
    return outputs


def record_final_states(monkeypatch):
    """Return a dictionary that receives the generator's first final flow state for each group and step count."""
    states = {}

    def integrate_and_record(compute_velocity, state, times):
        final_state = integrate_flow(compute_velocity, state, times)
        states.setdefault((len(state), len(times) - 1), final_state)
        return final_state

    monkeypatch.setattr(stages, "integrate_flow", integrate_and_record)
    return states


def create_noise(synthetic, case):
    return torch.from_numpy(synthetic.noise(int(case["input_seed"]), CANDIDATE_COUNT))


def create_generator(model, synthetic, case, **changes):
    settings = ModelSettings(**{"anchor_size": CANDIDATE_COUNT, "precision": "fp32", **changes})
    return GoalFlowGenerator(model.network, model.card.apply_settings(settings), create_noise(synthetic, case))


def select_trajectory(candidate_set, settings):
    main = candidate_set.candidates[candidate_set.costs.argmin()]
    return fuse_trajectories(main, candidate_set.shadow, candidate_set.goal_point, settings)


def load_conditioning(case, device):
    return (torch.from_numpy(case[name]).to(device) for name in ("trajectory_query", "goal"))


def assert_features_match(features, case):
    panorama = features["panorama"].transpose(2, 0, 1)
    np.testing.assert_array_equal(panorama[:, 3::8, 5::8], case["camera_u8"])
    assert hashlib.sha256(panorama.tobytes()).digest() == case["camera_sha256"].tobytes()
    assert_close(features["lidar"], case["lidar"][0], 1e-7)
    assert_close(features["status"], case["status"], 1e-7)


def assert_activations_match(outputs, case):
    for name, (module_name, convert) in PROBES.items():
        assert_probe_matches(convert(outputs[module_name]), case, name)
    assert_close(to_channels_first(outputs["fusion"]), case["bev_feature"], 5e-4)
    assert_close(to_channels_first(outputs["goal_fusion"]), case["navi_bev_feature"], 5e-4)
    assert_close(outputs["encode"].context, case["trajectory_query"], 2e-4)
    assert_close(outputs["encode"].imitation, case["im_logits"], 3e-4)
    assert_close(outputs["encode"].drivable, case["dac_logits"], 3e-4)


def assert_encoder_outputs_match(candidate_set, case):
    assert_close(candidate_set.extras["agent_states"], case["agent_states"], 2e-3)
    assert_close(candidate_set.extras["agent_logits"], case["agent_logits"], 2e-4)
    assert_close(candidate_set.extras["bev_semantic"].transpose(2, 0, 1)[:, ::3, ::3], case["bev_semantic"], 1e-4)
    assert_close(candidate_set.goal_scores, case["goal_scores"], 1e-3)
    assert set(np.argsort(-candidate_set.goal_scores)[:15]) == set(case["goal_indices"])
    assert_close(candidate_set.goal_point, case["goal"], 1e-5)


def assert_selection_matches(candidate_set, settings, case):
    expected_shadow = case["shadow_mean"][CANDIDATE_POSE_SLICE]
    assert_close(candidate_set.candidates, case["candidates"][:, CANDIDATE_POSE_SLICE], 5e-4)
    assert_close(candidate_set.costs, case["candidate_costs"], 1e-3)
    assert candidate_set.costs.argmin() == case["best_index"]
    assert_close(candidate_set.shadow, expected_shadow, 5e-4)
    endpoint = candidate_set.shadow[-1, :2]
    assert_close(np.hypot(*(endpoint - candidate_set.goal_point)) / np.hypot(*endpoint), case["shadow_ratio"], 1e-4)
    trajectory = select_trajectory(candidate_set, settings)
    assert (trajectory is candidate_set.shadow) == case["used_shadow"]
    assert_close(trajectory, case["trajectory"], 5e-4)
    assert_close(select_trajectory(candidate_set, ModelSettings(cond_threshold=0.5)), expected_shadow, 5e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_cycle_matches_authors(model, synthetic, seeded_inputs, network_golden, device, monkeypatch):
    case = np.load(network_golden)
    assert case["weight_seed"] == WEIGHT_SEED
    inputs = seeded_inputs(int(case["input_seed"]))
    generator = create_generator(model, synthetic, case, device=device)
    module_names = [name for name, _ in PROBES.values()] + ["fusion", "goal_fusion"]
    outputs, final_states = record_outputs(model.network, module_names, monkeypatch), record_final_states(monkeypatch)

    candidate_set = generator.generate_candidates(*inputs)

    assert_features_match(candidate_set.features, case)
    assert_activations_match(outputs, case)
    assert_probe_matches(model.network.goal_scorer.goals, case, "navi_vocabulary_decoded")
    assert_encoder_outputs_match(candidate_set, case)
    assert_selection_matches(candidate_set, generator.settings, case)
    candidates, shadow_candidates = decode_poses(final_states[2, 5])  # all 12 poses
    assert_close(candidates, case["candidates"], 5e-4)
    assert_close(shadow_candidates, case["shadow_candidates"], 5e-4)
    assert_close(shadow_candidates.mean(0), case["shadow_mean"], 5e-4)

    monkeypatch.setattr(model.network, "encode", lambda features: outputs["encode"])
    generator = create_generator(model, synthetic, case, device=device, preset="realtime", fusion="none")
    candidate_set = generator.generate_candidates(*inputs)
    assert_close(decode_poses(final_states[1, 1])[0], case["one_step_candidates"], 5e-4)
    assert candidate_set.costs.argmin() == case["one_step_best_index"]
    assert_close(select_trajectory(candidate_set, generator.settings), case["one_step_trajectory"], 5e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_denoiser_matches_authors(model, synthetic, network_golden, device, monkeypatch):
    case, network = np.load(network_golden), model.network
    network.prepare(ModelSettings(precision="fp32"), torch.device(device))
    query, goal = load_conditioning(case, device)
    assert_close(embed_points(goal, 1024), case["goal_embedding"], 2e-4)
    assert_close(create_time_grid(5, 3.0), case["times"], 1e-6)

    outputs = record_outputs(network, ["denoiser.layers.0", "denoiser.layers.7"], monkeypatch)
    state = 0.1 * create_noise(synthetic, case)[:4].to(device)
    time, guided = torch.tensor(0.25, device=device), torch.tensor([True, False], device=device)
    velocity = network.velocity(state.expand(2, -1, -1, -1), time, query, goal.expand(2, 2), guided)

    assert_probe_matches(outputs["denoiser.layers.0"][0], case, "denoiser_layer0")
    indices = get_probe_indices(14 * 1024) - 2 * 1024  # the last layer omits the two context tokens
    last_layer_output = outputs["denoiser.layers.7"][0].flatten()
    assert_close(last_layer_output[indices[indices >= 0]], case["probe/denoiser_layer7"][indices >= 0], 5e-4)
    assert_close(velocity, np.stack([case["velocity"], case["velocity_shadow"]]), 2e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_half_precision_error_is_bounded(
    model, synthetic, seeded_inputs, goldens, precision, dtype, device, monkeypatch
):
    """bf16 has 8 significant bits, so rounding causes 1 to 2 % of a 25 m candidate. A wrong formula causes meters."""
    if device == "cpu" and not is_native_on_cpu(dtype):
        pytest.skip(f"this CPU has no {precision}")
    case, model = np.load(goldens / "network" / "case_0.npz"), copy.deepcopy(model)  # its weights are converted
    generator = create_generator(model, synthetic, case, device=device, precision=precision, infer_steps=1)
    outputs = record_outputs(model.network, [], monkeypatch)

    candidate_set = generator.generate_candidates(*seeded_inputs(int(case["input_seed"])))
    (query, goal), guided = load_conditioning(case, device), torch.tensor([True], device=device)
    final_state = integrate_flow(
        lambda state, time: model.network.velocity(state, time, query, goal[None], guided),
        create_initial_state(create_noise(synthetic, case).to(device), 0.1)[None],
        torch.from_numpy(create_time_grid(5, 3.0)).to(device),
    )

    candidates = decode_poses(final_state)[0].cpu().numpy()
    errors = np.linalg.norm((candidates - case["candidates"])[:, CANDIDATE_POSE_SLICE, :2], axis=-1)
    common_goals = set(np.argsort(-candidate_set.goal_scores)[:15]) & set(case["goal_indices"])
    goal_error = np.hypot(*candidate_set.goal_point - case["goal"])
    print(f"\n{precision}: pose error at equal conditioning: mean {errors.mean():.2f} m, max {errors.max():.2f} m")
    print(f"{len(common_goals)} of the top 15 goals are unchanged; goal point error {goal_error:.1f} m")

    assert_close(outputs["encode"].context, case["trajectory_query"], 0.1)
    assert_close(outputs["encode"].imitation, case["im_logits"], 0.15)
    assert_close(candidates, case["candidates"], 0.5)
    with pytest.raises(GoalflowError, match=f"precision is fp32, but the weights are already {dtype}"):
        create_generator(model, synthetic, case, device=device)


@pytest.mark.slow
def test_exported_model_matches_authors(released_directory, synthetic, seeded_inputs, goldens, tmp_path):
    export = pytest.importorskip("goalflow_ros.training.export")
    case = np.load(goldens / "network" / "case_0.npz")
    settings = ModelSettings(model=str(released_directory), device="cpu", anchor_size=CANDIDATE_COUNT, infer_steps=1)
    export.export_model(settings, tmp_path / "exported", print)
    model = load_model(tmp_path / "exported", allow_exported=True)
    settings = model.card.apply_settings(ModelSettings(device="cpu"))
    generator = GoalFlowGenerator(
        model.network, settings, create_noise(synthetic, case), model.create_backend(settings)
    )
    shutil.rmtree(tmp_path / "exported")  # 1.8 GB

    candidate_set = generator.generate_candidates(*seeded_inputs(int(case["input_seed"])))

    assert_close(candidate_set.goal_scores, case["goal_scores"], 1e-3)
    assert_close(candidate_set.goal_point, case["goal"], 1e-5)
    assert_close(candidate_set.extras["agent_states"], case["agent_states"], 2e-3)
    assert_close(candidate_set.extras["bev_semantic"].transpose(2, 0, 1)[:, ::3, ::3], case["bev_semantic"], 1e-4)
    assert_close(candidate_set.candidates, case["one_step_candidates"][:, CANDIDATE_POSE_SLICE], 5e-4)
    assert candidate_set.costs.argmin() == case["one_step_best_index"]
