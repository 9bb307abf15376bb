"""`goalflow compile`, and its parallel runner on a small kernel module."""

import importlib
import json
import subprocess
import sys
from functools import partial

import numba
import pytest
from numba.core import event

from goalflow_ros.common.compilation_notice import NOTICE, CompilationNotice
from goalflow_ros.compilation.jobs import JOBS
from goalflow_ros.compilation.runner import compile_kernels

KERNEL_SOURCE = """
import numba

@numba.njit(cache=True)
def double(value):
    return 2 * value
"""
# Runs the command in a new process, then prints each kernel that Python code refers to but that no job has called.
COMPILE_SCRIPT = """
import importlib, inspect
from numba.extending import is_jitted
from goalflow_ros.cli.main import app
from goalflow_ros.compilation.runner import PACKAGE_DIRECTORY

def iterate_names(code, namespace):
    if not is_jitted(namespace.get(code.co_name)):
        yield from code.co_names if code.co_name != "<module>" else ()
        for inner_code in filter(inspect.iscode, code.co_consts):
            yield from iterate_names(inner_code, namespace)

app(["compile", "--workers=1", "--json"], standalone_mode=False)
for path in PACKAGE_DIRECTORY.rglob("*.py"):
    if b"@jit_" in (source := path.read_bytes()):
        module = importlib.import_module(".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts))
        for name in set(iterate_names(compile(source, path, "exec"), vars(module))):
            if is_jitted(kernel := getattr(module, name, None)) and not kernel.signatures:
                print(module.__name__, name)
"""


def test_compile_covers_every_kernel_that_python_calls():
    result, *missing_kernels = subprocess.check_output([sys.executable, "-c", COMPILE_SCRIPT], text=True).splitlines()
    assert list(json.loads(result)["compiled"]) == list(JOBS)
    assert missing_kernels == []


def test_parallel_jobs_compile_each_signature_once(tmp_path):
    (tmp_path / "example_kernels.py").write_text(KERNEL_SOURCE)
    progress_path = tmp_path / "progress"

    # Local functions are pickled by value, which the workers require because they cannot import this module.
    def call_kernel(*arguments):
        sys.path.insert(0, str(tmp_path))
        kernel = importlib.reload(importlib.import_module("example_kernels")).double  # a new, empty dispatcher
        assert [repr(kernel(argument)) for argument in arguments] == [repr(2 * argument) for argument in arguments]

    def report_progress(line):
        with progress_path.open("a") as file:
            print(line, file=file)

    jobs = {"first": partial(call_kernel, 1, 1.5), "second": partial(call_kernel, 1.5, 1)}
    assert sum(compile_kernels(jobs, 2, report_progress).values()) == 2
    progress = progress_path.read_text()
    assert "compiling example_kernels" in progress
    assert compile_kernels(jobs, 2, report_progress) == {"first": 0, "second": 0}
    assert progress_path.read_text() == progress


@pytest.mark.parametrize("is_terminal", [True, False])
def test_first_compilation_prints_notice_on_terminal(capsys, monkeypatch, is_terminal):
    def add_one(value):
        return value + 1

    add_one.__module__ = CompilationNotice.__module__  # only the package's kernels are announced
    kernel = numba.njit(add_one)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setitem(event._registered, "numba:compile", [CompilationNotice()])  # the registered one has state
    assert (kernel(1), kernel(1.5)) == (2, 2.5)
    assert capsys.readouterr().err.splitlines() == [NOTICE] * is_terminal
