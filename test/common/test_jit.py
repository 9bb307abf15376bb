from types import FunctionType, ModuleType

import pytest

from goalflow_ros import config
from goalflow_ros.common.jit import compute_source_digest

KERNEL_MODULE = "goalflow_ros.first.kernels"


def create_package(root, import_statement, changed_file=None):
    sources = {
        "first/kernels.py": import_statement,
        "second/__init__.py": "",
        "second/helpers.py": "from goalflow_ros.third.constants import LIMIT",
        "third/constants.py": "from goalflow_ros.second.helpers import clip\nLIMIT = 1",
        "third/unrelated.py": "",
    }
    for name, source in sources.items():
        path = root / "goalflow_ros" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source + "\nOTHER = 2" * (name == changed_file))
    return root


@pytest.mark.parametrize(
    "import_statement",
    [
        "from goalflow_ros.second.helpers import clip",
        "from goalflow_ros.second import helpers as aliased",
        "from goalflow_ros.second import (\n    other,\n    helpers,\n)",
        "import goalflow_ros.second.helpers",
    ],
)
@pytest.mark.parametrize(
    ("changed_file", "is_dependency"),
    [("first/kernels.py", True), ("third/constants.py", True), ("third/unrelated.py", False)],
)
def test_source_digest_changes_only_with_transitive_imports(tmp_path, import_statement, changed_file, is_dependency):
    original = compute_source_digest(KERNEL_MODULE, create_package(tmp_path / "original", import_statement))
    changed = compute_source_digest(KERNEL_MODULE, create_package(tmp_path / "changed", import_statement, changed_file))
    assert (changed != original) == is_dependency


def test_settings_package_exports_nothing_that_a_kernel_can_read():
    exported = [value for name, value in vars(config).items() if not name.startswith("_")]
    assert all(isinstance(value, type | FunctionType | ModuleType) for value in exported)
