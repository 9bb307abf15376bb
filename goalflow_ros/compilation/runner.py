"""Runs the compilation jobs in parallel processes that share Numba's cache on disk."""

import compileall
import fcntl
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Final
from unittest import mock

from numba.core.dispatcher import Dispatcher

from goalflow_ros.common.parallel import map_parallel

PACKAGE_DIRECTORY: Final = Path(__file__).parents[1]

ProgressReporter = Callable[[str], None]


def compile_bytecode() -> None:
    """Write the package's .pyc files, which an editable install lacks. A read-only directory is not an error."""
    compileall.compile_dir(PACKAGE_DIRECTORY, quiet=2)


def compile_kernels(
    jobs: Mapping[str, Callable[[], None]], worker_count: int, report_progress: ProgressReporter
) -> dict[str, int]:
    """Run `jobs`, and return the number of kernel signatures that each compiled because they were not cached."""
    with tempfile.NamedTemporaryFile(prefix="goalflow-") as lock_file:
        run_job = partial(_run_job, Path(lock_file.name), report_progress)
        return dict(zip(jobs, map_parallel(run_job, jobs.items(), worker_count, None), strict=True))


def _run_job(lock_path: Path, report_progress: ProgressReporter, job: tuple[str, Callable[[], None]]) -> int:
    job_name, call_kernels = job
    compile_signature = Dispatcher.compile
    compiled_modules: list[str] = []  # one entry per compiled signature

    def compile_exclusively(kernel: Any, signature: Any) -> Any:
        module_name = kernel.py_func.__module__
        if not kernel.stats.cache_path:  # an uncached function of Numba's own
            return compile_signature(kernel, signature)
        previous_miss_count = kernel.stats.cache_misses.total()
        with _lock_kernel(lock_file.fileno(), f"{module_name}.{kernel.py_func.__qualname__}"):
            entry_point = compile_signature(kernel, signature)
        if kernel.stats.cache_misses.total() > previous_miss_count:
            if module_name not in compiled_modules:
                report_progress(f"{job_name}: compiling {module_name}")
            compiled_modules.append(module_name)
        return entry_point

    with lock_path.open("a") as lock_file, mock.patch.object(Dispatcher, "compile", compile_exclusively):
        call_kernels()
    return len(compiled_modules)


@contextmanager
def _lock_kernel(lock_file_descriptor: int, kernel_name: str) -> Iterator[None]:
    """Hold a lock on one byte of the file, at an offset derived from `kernel_name`.

    A process that waits for it then finds the kernel in the cache. Numba has no such lock, and two processes that
    save different signatures of one kernel can overwrite each other's file. Nested locks follow the acyclic call graph.
    """
    offset = zlib.crc32(kernel_name.encode())
    fcntl.lockf(lock_file_descriptor, fcntl.LOCK_EX, 1, offset)
    try:
        yield
    finally:
        fcntl.lockf(lock_file_descriptor, fcntl.LOCK_UN, 1, offset)
