"""Writes a released model with seeded weights, for tests and benchmarks: `python seeded_model.py OUTPUT_DIRECTORY`."""

import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from typer.testing import CliRunner

from goalflow_ros.cli.main import app

WEIGHT_SEED = 1


def load_synthetic_module(goldens_directory):
    """Return the module that generates the goldens' seeded weights and inputs."""
    spec = importlib.util.spec_from_file_location("synthetic", goldens_directory / "network" / "synthetic.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_seeded_model(synthetic, output_directory):
    """Run `goalflow import-weights` on Lightning checkpoints that have one unknown key, and return its report."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        for role in ("traj", "navi"):
            state = {key: torch.from_numpy(value) for key, value in synthetic.state_dict(role, WEIGHT_SEED).items()}
            state[f"{synthetic.PREFIX}unknown.weight"] = torch.ones(3)
            checkpoint = {"epoch": 54, "pytorch-lightning_version": "2.2.1", "optimizer_states": [{}]}
            torch.save(checkpoint | {"state_dict": state}, root / f"{role}_epoch=54-step=1.ckpt")
        np.save(root / "goals.npy", synthetic.vocabulary(WEIGHT_SEED).astype(np.float64))
        files = {"traj": "traj_epoch_54-step_1.ckpt", "navi": "navi_epoch=54-step=1.ckpt", "vocabulary": "goals.npy"}
        options = [f"--{option}={root / file_name}" for option, file_name in files.items()]
        arguments = ["import-weights", *options, f"--out={output_directory}", "--set=origin_height=0", "--json"]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


if __name__ == "__main__":
    import_seeded_model(load_synthetic_module(Path(__file__).parent.parent / "goldens"), sys.argv[1])
