"""Kernels without Numba's reference counting."""

from goalflow_ros.common.jit import Function


def without_reference_counting(kernel: Function) -> Function:
    """Decorate a result of `jit_compile` that neither allocates nor returns an array.

    Numba otherwise updates an atomic counter for each array of a tuple that the kernel passes on. In a short kernel
    that dominates the run time, and threads that share the arrays contend for the counters.
    """
    getattr(kernel, "targetoptions", {})["_nrt"] = False  # a plain function with NUMBA_DISABLE_JIT
    return kernel
