"""A small OpenDRIVE town, written by SUMO: junctions 120 m apart from (0, 0) to (240, 240), two lanes each way."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import sumo

LANE_WIDTH_M, SPEED_LIMIT_MPS = 3.6, 10.0
OPTIONS = (
    f"--default.lanenumber 2 --default.lanewidth {LANE_WIDTH_M} "
    f"--default.speed {SPEED_LIMIT_MPS} --default.junctions.radius 10"
)


@cache
def generate_grid_town() -> str:
    commands = (
        f"netgenerate --grid --grid.number 3 --grid.length 120 {OPTIONS} --no-turnarounds -o town.xml",
        "netconvert --sumo-net-file town.xml --opendrive-output town.xodr --xml-validation never",
    )
    with tempfile.TemporaryDirectory() as folder:
        for program, *arguments in map(str.split, commands):
            subprocess.run(
                [Path(sumo.SUMO_HOME, "bin", program), *arguments], cwd=folder, check=True, capture_output=True
            )
        return Path(folder, "town.xodr").read_text()
