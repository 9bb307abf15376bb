"""Imports of NAVSIM, which the user installs."""

import importlib
from types import ModuleType

from goalflow_ros.common.errors import GoalflowError


class NavsimImportError(GoalflowError, ImportError):
    """NAVSIM, or a package that it requires, is not installed."""


def import_navsim_module(module_name: str, feature_name: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise NavsimImportError(
            f"{feature_name} requires NAVSIM, but importing {module_name} failed: {error}. "
            "Install it in this environment from https://github.com/autonomousvision/navsim"
        ) from error
