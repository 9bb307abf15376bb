"""The torch code that the packaged graphs were traced from."""

import hashlib
from pathlib import Path
from typing import Final

from goalflow_ros import model as model_package

TRACED_MODULES: Final = (
    "compact/encoder.py",
    "compact/frenet.py",
    "compact/network.py",
    "flow_matching.py",
    "goal_scoring.py",
    "lanes/network.py",
    "layers.py",
    "selection.py",
    "stages.py",
)


def compute_source_sha256() -> str:
    """Return the hash of TRACED_MODULES, with normalized line endings."""
    directory = Path(model_package.__file__).parent
    return hashlib.sha256("".join((directory / name).read_text() for name in TRACED_MODULES).encode()).hexdigest()
