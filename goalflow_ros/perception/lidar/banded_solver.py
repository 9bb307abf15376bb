"""Solves symmetric positive definite banded systems by LDL^T factorization.

At the bandwidth of the ground fit, LAPACK's `dpbsv` is dominated by the overhead of its BLAS calls.
"""

import numpy as np

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.common.state import Floats


@jit_compile
def solve_banded_in_place(band: Floats, values: Floats) -> bool:
    """Replace the right-hand side `values` (N,) by the solution. Return False if a pivot is not positive.

    `band` (N, B) holds element (i + k, i) of the matrix at [i, k], and is overwritten.
    """
    size, bandwidth = band.shape
    column = np.zeros(2 * bandwidth)  # zero padding gives every update the same length, so that it is vectorized
    for i in range(size):
        pivot = band[i, 0]
        if not pivot > 0:
            return False
        for k in range(bandwidth):
            column[k] = band[i, k]
        for k in range(1, min(bandwidth, size - i)):
            factor, row, offset = column[k] / pivot, np.uint64(i + k), np.uint64(k)
            values[row] -= factor * values[i]
            for j in range(np.uint64(bandwidth)):
                band[row, j] -= factor * column[offset + j]
    for i in range(size - 1, -1, -1):
        for k in range(1, min(bandwidth, size - i)):
            values[i] -= band[i, k] * values[i + k]
        values[i] /= band[i, 0]
    return True
