"""`goalflow compile`: compiles the Numba kernels ahead of their first use."""

import time
from typing import Annotated

import typer

from goalflow_ros.cli import common


def command(
    worker_count: Annotated[
        int | None, typer.Option("--workers", min=1, max=1024, help="Number of processes. The default is one per core.")
    ] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Compile all Numba kernels into their cache, so that no later start has to.

    Run it once after each installation or update. Kernels that are already cached are not compiled again.
    """
    import joblib

    from goalflow_ros.compilation.jobs import JOBS
    from goalflow_ros.compilation.runner import compile_bytecode, compile_kernels

    start_time_s, worker_count = time.perf_counter(), min(worker_count or joblib.cpu_count(), len(JOBS))
    common.print_step(f"Compiling the kernels that are not cached (--workers {worker_count})")
    compile_bytecode()
    counts = compile_kernels(JOBS, worker_count, common.print_step)
    wall_s = round(time.perf_counter() - start_time_s, 1)
    text = f"Compiled {sum(counts.values())} kernels in {wall_s:.0f} s. All kernels are cached."
    common.print_result({"compiled": counts, "wall_s": wall_s}, as_json, text)
