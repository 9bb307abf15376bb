"""Parallel map over local processes or a Ray cluster."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import joblib

from goalflow_ros.common.errors import GoalflowError

Job = TypeVar("Job")
Result = TypeVar("Result")


def map_parallel(
    function: Callable[[Job], Result], jobs: Iterable[Job], worker_count: int, ray_address: str | None
) -> Iterator[Result]:
    """Yield `function(job)` in the order of `jobs`. With `ray_address`, that cluster replaces the local workers."""
    jobs = list(jobs)
    if ray_address is not None:
        return _map_on_ray(function, jobs, ray_address)
    pool = joblib.Parallel(max(min(worker_count, len(jobs)), 1), return_as="generator")
    return pool([joblib.delayed(_run_in_directory)(Path.cwd(), function, job) for job in jobs])


def _map_on_ray(function: Callable[[Job], Result], jobs: list[Job], address: str) -> Iterator[Result]:
    import ray

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise GoalflowError(f"no Ray cluster answers at '{address}': {error}") from None
    try:
        task: Any = ray.remote(_run_in_directory)
        for object_ref in [task.remote(Path.cwd(), function, job) for job in jobs]:
            yield ray.get(object_ref)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise GoalflowError(f"the Ray cluster at '{address}' failed: {error}") from None
    finally:
        ray.shutdown()


def _run_in_directory(working_directory: Path, function: Callable[[Job], Result], job: Job) -> Result:
    """Run `job` in the caller's working directory, which a reused or remote worker does not inherit."""
    with suppress(OSError):
        os.chdir(working_directory)
    return function(job)
