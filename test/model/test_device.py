"""The GPU code path. Fake tensors propagate devices, shapes and dtypes without a GPU, and raise on a host read."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config.model import ModelSettings
from goalflow_ros.model.compact.network import CompactNetwork
from goalflow_ros.model.device import select_device
from goalflow_ros.model.inference import InputBuffer, TorchBackend
from goalflow_ros.model.released.network import ReleasedNetwork
from goalflow_ros.planning.goalflow_generator import GoalFlowGenerator

GPU_DEVICE = pytest.param("cuda", marks=pytest.mark.gpu)
FAKE_GPU = torch.device("meta")  # a CPU build of torch cannot index even fake CUDA tensors


class HostAccessRecorder(torch.utils._python_dispatch.TorchDispatchMode):
    """Records the operators that access host memory, which a CUDA graph cannot capture."""

    def __init__(self):
        super().__init__()
        self.operator_names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        leaves = torch.utils._pytree.tree_leaves((args, kwargs, result))
        if operator is torch.ops.aten.lift_fresh.default or any(
            torch.is_tensor(leaf) and leaf.device.type == "cpu" and leaf.dim() for leaf in leaves
        ):
            self.operator_names.add(str(operator))
        return result


def create_untrained_compact():
    torch.manual_seed(0)
    return CompactNetwork(torch.rand(256, 3) * torch.tensor([40.0, 4.0, 0.1]))


def create_released():
    return ReleasedNetwork(torch.zeros(8192, 3))


class FakeGpuBackend:
    """Runs each stage on fake tensors, and asserts that it stays on the device."""

    device_name, needs_warm_up = "cuda:0", False

    def __init__(self):
        self.fake_mode, self.stage_names = FakeTensorMode(allow_non_fake_inputs=True), []

    def prepare_network(self, network, settings):
        with self.fake_mode:
            replace_tensors(network, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype))
            network.prepare(settings, FAKE_GPU)

    def run_stage(self, name, stage, inputs):
        self.stage_names.append(name)
        with self.fake_mode:
            tensors = {key: torch.from_numpy(array).to(FAKE_GPU) for key, array in inputs.items()}
            with torch.no_grad(), HostAccessRecorder() as recorder:
                outputs = stage(tensors)
        assert not recorder.operator_names
        assert {output.device for output in outputs.values()} == {FAKE_GPU}
        assert {output.dtype for key, output in outputs.items() if key != "context"} == {torch.float32}
        return {key: np.zeros(output.shape, np.float32) for key, output in outputs.items()}


def replace_tensors(network, convert):
    """Replace `Module._apply`, whose in-place swap does not support fake tensors."""
    for module in network.modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            converted = convert(tensor.detach())
            setattr(module, name, torch.nn.Parameter(converted, False) if name in module._parameters else converted)
    return network


@pytest.mark.parametrize(
    ("create_network", "precision"),
    [
        (create_untrained_compact, "fp32"),
        (create_released, "fp32"),
        (lambda: ReleasedNetwork(torch.zeros(8192, 3), "image encoder"), "fp16"),
        (lambda: ReleasedNetwork(torch.zeros(8192, 3), "backbone"), "bf16"),
    ],
    ids=["compact", "released", "shared image encoder", "shared backbone"],
)
def test_stages_access_no_host_tensors(create_network, precision, seeded_inputs, monkeypatch):
    network = create_network()
    frame_inputs = seeded_inputs(11)
    backend = FakeGpuBackend()
    monkeypatch.setattr(torch.nn.Module, "_apply", replace_tensors)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *device: False)  # it rejects the meta device
    generator = GoalFlowGenerator(network, ModelSettings(precision=precision, infer_steps=2), backend=backend)

    candidate_set = generator.generate_candidates(*frame_inputs)

    assert backend.stage_names == ["encoder", "sampler_2x128"]
    assert candidate_set.candidates.shape == (128, 8, 3)


def test_input_buffer_packs_mixed_arrays():
    inputs = {
        "bytes": np.arange(3, dtype=np.uint8),
        "flags": np.array([True, False]),
        "scalar": np.array(0.5, np.float32),
        "reversed": np.arange(6, dtype=np.float32).reshape(2, 3)[::-1],
    }
    buffer = InputBuffer(inputs, torch.device("cpu"))
    buffer.upload_inputs(inputs)
    for name, expected in inputs.items():
        np.testing.assert_array_equal(buffer.device_tensors[name].numpy(), expected, strict=True)


@pytest.mark.parametrize("device", ["cpu", GPU_DEVICE])
def test_backend_takes_mixed_arrays_and_preserves_earlier_outputs(device):
    backend = TorchBackend(select_device(device))

    def compute_outputs(inputs):
        return {"sum": inputs["bytes"].sum() + inputs["signed"], "same": inputs["real"]}

    def run_stage(value):
        reversed_view = np.arange(6, dtype=np.float32).reshape(2, 3)[::-1] * value
        inputs = {"bytes": np.full(3, value, np.uint8), "signed": np.array([-1], np.int8), "real": reversed_view}
        return backend.run_stage("test", compute_outputs, inputs)

    first, second = run_stage(1), run_stage(2)
    assert (first["sum"], second["sum"]) == (2, 5)
    np.testing.assert_array_equal(first["same"], [[3, 4, 5], [0, 1, 2]])


@pytest.mark.parametrize(
    ("create_network", "device_name", "expected"),
    [
        (create_untrained_compact, "cuda:0", "fp32"),
        (create_released, "cpu", "fp32"),
        (create_released, "cuda:0", "fp16"),
    ],
)
def test_auto_precision_depends_on_model_and_device(create_network, device_name, expected):
    generator = GoalFlowGenerator(create_network(), ModelSettings(), backend=Mock(device_name=device_name))
    assert generator.settings.precision == expected


def test_select_device_rejects_missing_gpu_unless_auto():
    assert select_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(GoalflowError, match=r"device is cuda:99, but torch .* finds \d CUDA devices"):
        select_device("cuda:99")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "out of memory; lower anchor_size"),
        (RuntimeError("CUDA error: unspecified launch failure\nmore"), "failed on cpu: CUDA error: .* failure$"),
    ],
)
def test_device_error_is_translated(toy_network, seeded_inputs, monkeypatch, error, message):
    def raise_error(features):
        raise error

    monkeypatch.setattr(toy_network, "encode", raise_error)
    with pytest.raises(GoalflowError, match=message):
        GoalFlowGenerator(toy_network, ModelSettings(device="cpu")).generate_candidates(*seeded_inputs(11))


@pytest.mark.parametrize("device", ["cpu", GPU_DEVICE])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.02), ("bf16", 1.0), ("fp16", 0.2)])
def test_compact_matches_fp32_cpu_on_every_device_and_precision(seeded_inputs, device, precision, tolerance):
    reference = GoalFlowGenerator(create_untrained_compact(), ModelSettings(device="cpu"))
    generator = GoalFlowGenerator(create_untrained_compact(), ModelSettings(device=device, precision=precision))
    for seed in (11, 12):  # on a GPU, the second replays the graph
        inputs = seeded_inputs(seed)
        actual, expected = generator.generate_candidates(*inputs), reference.generate_candidates(*inputs)
        np.testing.assert_allclose(actual.shadow, expected.shadow, atol=tolerance)
        assert generator.generate_alternatives(actual, 2, 4).candidates.shape == (2, 4, 8, 3)
