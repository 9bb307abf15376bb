import pytest
import torch
from torch.nn import functional

from goalflow_ros.model.released.kernels import apply_convolution, apply_in_float32, apply_linear, is_native_on_cpu


@pytest.mark.parametrize(
    ("kernel", "selected_kernel", "shapes", "options"),
    [
        (functional.linear, apply_linear, [(9, 64), (16, 64), (16,)], {}),
        (functional.conv2d, apply_convolution, [(1, 8, 9, 9), (16, 8, 3, 3), (16,)], {"stride": 2, "padding": 1}),
    ],
    ids=["linear", "convolution"],
)
def test_float32_computation_matches_bf16_kernel_within_rounding(kernel, selected_kernel, shapes, options):
    generator = torch.Generator().manual_seed(0)
    arguments = [torch.randn(shape, generator=generator).bfloat16() for shape in shapes]
    expected = kernel(*arguments, **options)
    tolerances = {"rtol": 2**-7, "atol": 2**-5}  # one unit in the last place of the result, and of a partial sum
    torch.testing.assert_close(apply_in_float32(kernel, *arguments, **options), expected, **tolerances)
    if is_native_on_cpu(torch.bfloat16):
        torch.testing.assert_close(selected_kernel(*arguments, **options), expected, **tolerances)
