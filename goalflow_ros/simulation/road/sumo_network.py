"""Builds SUMO networks with netconvert. Each function writes into `directory` and returns the network file."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import sumo

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.state import Floats

NETWORK_FILE_NAME = "town.xml"
GRID_SIZE = 4  # junctions per side
HIGHWAY_EDGE_COUNT = 4
HIGHWAY_EDGE_LENGTH_M = 300.0
SEGMENTS_PER_HIGHWAY_EDGE = 30
LEFT_HAND_TRAFFIC_PROBABILITY = 0.35
COMMON_OPTIONS = (
    f"--output-file {NETWORK_FILE_NAME} --xml-validation never --no-warnings --no-turnarounds "
    "--offset.disable-normalization"
)


def generate_grid_network(rng: np.random.Generator, directory: Path, speed_limit: float) -> Path:
    """Generate a perturbed grid of straight and curved streets with one to three lanes per direction."""
    block_size = rng.uniform(90, 220)
    cells = list(itertools.product(range(GRID_SIZE), repeat=2))
    positions = {cell: (np.array(cell) + rng.uniform(-0.15, 0.15, 2)) * block_size for cell in cells}
    node_ids = {cell: f"n{cell[0]}{cell[1]}" for cell in cells}
    nodes = [_format_node(node_ids[cell], position, rng.uniform(8, 14)) for cell, position in positions.items()]

    lane_width, max_amplitude = rng.uniform(3.2, 3.9), rng.choice([0.0, 0.06, 0.12])
    lane_counts = rng.choice([1, 2, 3], size=(2, GRID_SIZE), p=[0.6, 0.32, 0.08])  # constant along each street
    edges = []
    for start, axis in itertools.product(cells, range(2)):
        end, street_index = (start[0] + 1 - axis, start[1] + axis), start[1 - axis]
        is_interior = 0 < street_index < GRID_SIZE - 1 and start[axis] == 1
        if end not in positions or (is_interior and rng.random() < 0.3):
            continue
        shape = _create_curved_line(positions[start], positions[end], rng.uniform(-max_amplitude, max_amplitude, 2))
        lane_count = lane_counts[axis, street_index]
        for source, target, points in ((start, end, shape), (end, start, shape[::-1])):
            edges.append(_format_edge(node_ids[source], node_ids[target], points, lane_count, lane_width, speed_limit))
    return _convert_plain_xml(nodes, edges, rng, directory)


def generate_highway_network(
    rng: np.random.Generator, directory: Path, speed_limit: float, has_narrow_lanes: bool
) -> Path:
    """Generate a one-way road of two to five lanes, with piecewise constant curvature."""
    stride, initial_heading = SEGMENTS_PER_HIGHWAY_EDGE, rng.uniform(-np.pi, np.pi)
    headings = initial_heading + np.cumsum(np.repeat(rng.normal(0, 0.012, 2 * HIGHWAY_EDGE_COUNT), stride // 2))
    directions = np.r_[[[0, 0]], np.c_[np.cos(headings), np.sin(headings)]]
    points = np.cumsum(directions * HIGHWAY_EDGE_LENGTH_M / stride, axis=0)
    lane_count, lane_width = int(rng.integers(2, 6)), rng.uniform(*((2.8, 3.5) if has_narrow_lanes else (3.2, 3.9)))
    nodes = [_format_node(f"n{index}", position, 1.0) for index, position in enumerate(points[::stride])]
    edges = []
    for index in range(HIGHWAY_EDGE_COUNT):
        shape = points[stride * index : stride * (index + 1) + 1]
        edges.append(_format_edge(f"n{index}", f"n{index + 1}", shape, lane_count, lane_width, speed_limit))
    return _convert_plain_xml(nodes, edges, rng, directory)


def convert_opendrive_network(map_path: Path, directory: Path, speed_limit: float) -> Path:
    """Convert the driving lanes of an OpenDRIVE map, in its own coordinates, and give all of them `speed_limit`."""
    if not map_path.is_file():
        raise GoalflowError(f"there is no OpenDRIVE map {map_path}")
    options = (
        "--opendrive.curve-resolution 1 --keep-edges.by-vclass passenger --flatten "
        f"--tls.discard-loaded --speed.factor 0 --speed.offset {speed_limit} --junctions.limit-turn-speed 3"
    )
    try:
        return _run_netconvert(["--opendrive-files", str(map_path.resolve()), *options.split()], directory)
    except subprocess.CalledProcessError as error:
        raise GoalflowError(f"{map_path} is not a usable OpenDRIVE map: {error.stderr.splitlines()[0]}") from error


def add_traffic_lights(network_path: Path, node_ids: set[str]) -> Path:
    """Rewrite the network with traffic light controllers at `node_ids`."""
    options = ["--sumo-net-file", network_path.name, "--tls.set", ",".join(sorted(node_ids))]
    return _run_netconvert(options, network_path.parent)


def _format_node(node_id: str, position: Floats, radius: float) -> str:
    return f'<node id="{node_id}" x="{position[0]:.2f}" y="{position[1]:.2f}" type="priority" radius="{radius:.1f}"/>'


def _format_edge(
    source: str, target: str, points: Floats, lane_count: int, lane_width: float, speed_limit: float
) -> str:
    shape = " ".join(f"{x:.2f},{y:.2f}" for x, y in points)
    return (
        f'<edge id="{source}{target}" from="{source}" to="{target}" numLanes="{lane_count}" width="{lane_width:.2f}" '
        f'speed="{speed_limit:.2f}" shape="{shape}"/>'
    )


def _convert_plain_xml(nodes: list[str], edges: list[str], rng: np.random.Generator, directory: Path) -> Path:
    (directory / "nodes.xml").write_text(f"<nodes>{''.join(nodes)}</nodes>")
    (directory / "edges.xml").write_text(f"<edges>{''.join(edges)}</edges>")
    is_left_hand_traffic = rng.random() < LEFT_HAND_TRAFFIC_PROBABILITY
    options = (
        "--node-files nodes.xml --edge-files edges.xml --junctions.internal-link-detail 12 "
        f"--junctions.corner-detail 8 --junctions.limit-turn-speed 3 --lefthand {is_left_hand_traffic}"
    )
    return _run_netconvert(options.split(), directory)


def _run_netconvert(options: list[str], directory: Path) -> Path:
    command = [str(Path(sumo.SUMO_HOME, "bin", "netconvert")), *options, *COMMON_OPTIONS.split()]
    subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True)
    return directory / NETWORK_FILE_NAME


def _create_curved_line(start: Floats, end: Floats, amplitudes: Floats) -> Floats:
    """Return points (41, 2) from `start` to `end`, displaced laterally by a symmetric and an antisymmetric mode.

    `amplitudes` (2,) of the two modes are fractions of the chord length.
    """
    fractions = np.linspace(0, 1, 41)[:, None]
    chord = end - start
    lateral_offsets = np.sin(np.pi * fractions) ** 2 * (amplitudes[0] + amplitudes[1] * np.cos(np.pi * fractions))
    return start + fractions * chord + lateral_offsets * np.array([-chord[1], chord[0]])
