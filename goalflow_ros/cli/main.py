"""The entry point. It registers the subcommands and reports an expected error as one line, without a traceback."""

import gc
import importlib
import pkgutil
import sys

import typer

from goalflow_ros.cli import commands
from goalflow_ros.common.errors import GoalflowError

EXTRA_BY_MODULE = {"ray": "ray", "carla": "carla", "tensorboard": "train"}
EXTRA_BY_MODULE |= dict.fromkeys(["sumo", "sumolib", "libsumo", "embreex"], "sim")
EXTRA_BY_MODULE |= {"onnx": "export", "onnxscript": "export"}

app = typer.Typer(
    help="GoalFlow as a ROS 2 planner: drive, replay, score, evaluate and train.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the run time of --help
)
for module in pkgutil.iter_modules(commands.__path__):
    app.command(module.name.replace("_", "-"))(importlib.import_module(f"{commands.__name__}.{module.name}").command)


def main() -> None:
    try:
        app(prog_name="goalflow")
    except (GoalflowError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        extra = EXTRA_BY_MODULE.get(error.name or "")
        hint = f"; install the extra goalflow_ros[{extra}]" if extra else ""
        sys.exit(f"error: {sys.executable} has no module '{error.name}'{hint}")
    finally:
        gc.freeze()  # finalization would otherwise traverse every object of torch and Numba, for about a second
