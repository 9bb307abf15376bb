"""Numba decorators. A kernel is compiled at its first call and cached on disk."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Final, Literal, TypeVar

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

SOURCE_ROOT: Final = Path(__file__).parents[2]
# Module-level absolute imports; ruff forbids relative ones. A kernel cannot read a name that a function imports.
PROJECT_IMPORT: Final = re.compile(r"^(?:from|import) (goalflow_ros[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
SETTINGS_PACKAGE: Final = "goalflow_ros.config"  # exports no constant or kernel, so no kernel depends on it


def jit_compile(function: Function) -> Function:
    """Compile `function` in nopython mode, without the GIL. Division by zero gives NaN or infinity, as in NumPy."""
    return _compile_kernel(function, "never")


def jit_inline(function: Function) -> Function:
    """Compile `function` like `jit_compile`, and inline it into calling kernels."""
    return _compile_kernel(function, "always")


def as_contiguous_array(array: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return `array` C-contiguous and writable. Any other layout would trigger a second compilation of a kernel."""
    result = np.ascontiguousarray(array, dtype)
    return result if result.flags.writeable else result.copy()


def _compile_kernel(function: Function, inline: Literal["never", "always"]) -> Function:
    function.__qualname__ += f"_{compute_source_digest(function.__module__)}"
    compiled: Any = numba.njit(cache=True, nogil=True, error_model="numpy", inline=inline)(function)
    return compiled


@cache
def compute_source_digest(module_name: str, source_root: Path = SOURCE_ROOT) -> str:
    """Return a hash of the source of `module_name` and of every project module that it imports, transitively.

    Numba invalidates a cached kernel only when the kernel's own file changes, not when a callee or a constant in
    another file does. The digest is part of the kernel's cache key, so such a change forces a recompilation.
    """
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and name != SETTINGS_PACKAGE:
            sources[name], imported_names = _read_module(name, source_root)
            pending += imported_names
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:8]


@cache
def _read_module(module_name: str, source_root: Path) -> tuple[bytes, list[str]]:
    """Return a module's source and the project names that it imports. Both are empty if the name is not a module."""
    stem = source_root.joinpath(*module_name.split("."))
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    if not path.is_file():
        return b"", []
    source = path.read_bytes()
    imported_names = []
    for parent, members in PROJECT_IMPORT.findall(source.decode()):
        imported_names.append(parent)
        if source_root.joinpath(*parent.split(".")).is_dir():  # the members may be submodules
            imported_names += [f"{parent}.{member}" for member in re.findall(r"\w+", members)]
    return source, imported_names
