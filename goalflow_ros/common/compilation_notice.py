"""Importing this module makes the first compilation of a kernel print one line, if stderr is a terminal."""

import sys
from typing import Final

from numba.core import event

NOTICE: Final = "Compiling Numba kernels. This takes a few minutes, once per installation."


class CompilationNotice(event.Listener):
    """Numba sends its event `numba:compile` only for a function that it has not found in the cache."""

    def __init__(self) -> None:
        self._has_printed = False

    def on_start(self, compile_event: event.Event) -> None:
        is_kernel = compile_event.data["dispatcher"].py_func.__module__.startswith("goalflow_ros.")
        if is_kernel and not self._has_printed and sys.stderr is not None and sys.stderr.isatty():
            self._has_printed = True
            print(NOTICE, file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        """Do nothing; the base class requires this method."""


event.register("numba:compile", CompilationNotice())
