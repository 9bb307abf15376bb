"""Builds metric caches from scene files with NAVSIM's own classes, of either version.

NAVSIM must be installed, or NAVSIM_UPSTREAM and NUPLAN_UPSTREAM must name checkouts of NAVSIM and nuplan-devkit. With
checkouts, the packages that scoring does not use are mocked, so pandas is the only further requirement.
"""

import importlib
import os
import sys
from dataclasses import fields
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import shapely

from goalflow_ros.common.state import STATE_COUNT, STATE_SIZE, STEP_S
from goalflow_ros.navsim.conversion import LAYER_BY_NAME, OBJECT_TYPE_BY_NAME

START_TIME_US = 1_623_456_789_123_457  # as large as nuPlan's, so that NAVSIM's truncation of timestamps takes effect
MOCKED_PACKAGES = (
    *("aioboto3", "geopandas", "hydra", "omegaconf", "pyquaternion", "pytorch_lightning"),
    *("nuplan.common.maps.nuplan_map", "nuplan.common.utils.io_utils", "nuplan.database"),
    *("nuplan.planning.script", "nuplan.planning.training", "nuplan.planning.utils.multithreading"),
)
PDM_PACKAGE = "navsim.planning.simulation.planner.pdm_planner"
MODULES = (
    "navsim.common.dataclasses",
    "navsim.evaluate.pdm_score",
    "navsim.planning.metric_caching.metric_cache",
    f"{PDM_PACKAGE}.scoring.pdm_scorer",
    f"{PDM_PACKAGE}.utils.pdm_array_representation",
    *(f"nuplan.common.actor_state.{name}" for name in ("agent", "static_object", "tracked_objects", "ego_state")),
    "nuplan.common.maps.maps_datatypes",
    "nuplan.planning.simulation.observation.observation_type",
)
V2_MODULES = (
    "navsim.traffic_agents_policies.constant_velocity_traffic_agents",
    "navsim.traffic_agents_policies.log_replay_traffic_agents",
)


class MockFinder:
    def find_spec(self, name, path=None, target=None):
        is_mocked = any(f"{name}.".startswith(f"{package}.") for package in MOCKED_PACKAGES)
        return ModuleSpec(name, self, is_package=True) if is_mocked else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        def get_mock(name):
            if name.startswith("__"):
                raise AttributeError(name)
            return MagicMock(name=name)

        module.__getattr__ = get_mock


@cache
def import_navsim():
    """Return a namespace with the contents of NAVSIM's scoring modules, or skip the test."""
    if "NAVSIM_UPSTREAM" in os.environ:
        sys.path += [os.environ["NAVSIM_UPSTREAM"], os.environ["NUPLAN_UPSTREAM"]]
        sys.meta_path.insert(0, MockFinder())
    else:
        pytest.importorskip(
            "navsim.evaluate.pdm_score", reason="NAVSIM is not installed and NAVSIM_UPSTREAM is not set"
        )
    names = {name: value for module in MODULES for name, value in vars(importlib.import_module(module)).items()}
    is_v2 = "scene_type" in {field.name for field in fields(names["MetricCache"])}
    for module in V2_MODULES if is_v2 else ():
        names |= vars(importlib.import_module(module))
    sampling = names["TrajectorySampling"](num_poses=40, interval_length=0.1)
    return SimpleNamespace(**names, is_v2=is_v2, sampling=sampling)


def create_trajectory(poses, interval_s=0.5):
    navsim = import_navsim()
    return navsim.Trajectory(poses, navsim.TrajectorySampling(num_poses=len(poses), interval_length=interval_s))


def create_pdm_score_arguments(**config):
    """Return the arguments of `pdm_score` that follow the trajectory, as NAVSIM's evaluation scripts build them."""
    navsim = import_navsim()
    sampling = navsim.sampling
    config = navsim.PDMScorerConfig(**({"human_penalty_filter": True} if navsim.is_v2 else {}) | config)
    arguments = {
        "future_sampling": sampling,
        "simulator": navsim.PDMSimulator(sampling),
        "scorer": navsim.PDMScorer(sampling, config),
    }
    return arguments | ({"traffic_agents_policy": navsim.LogReplayTrafficAgents(sampling)} if navsim.is_v2 else {})


def create_metric_cache(scene, pdm_closed_poses, human_index=0, start_time_us=START_TIME_US):
    navsim, world = import_navsim(), scene.world
    closed_states = np.pad(pdm_closed_poses, [(0, 0), (0, STATE_SIZE - 3)])
    tokens = [f"polygon_{index}" for index in range(len(world.road.layer))]
    layer_names = {layer: name for name, layer in LAYER_BY_NAME.items()}
    layers = [navsim.SemanticMapLayer[layer_names[layer]] for layer in world.road.layer]
    tracks = _create_tracks(world.obstacles, STATE_COUNT if navsim.is_v2 else STATE_COUNT + 10)
    common_fields = {
        "file_path": Path("metric_cache.pkl"),
        "trajectory": _create_interpolated_trajectory(closed_states, np.arange(STATE_COUNT) * STEP_S, start_time_us),
        "ego_state": _create_ego_state(world.ego, start_time_us),
        "observation": _create_observation(tracks, world.lights),
        "centerline": navsim.PDMPath([navsim.StateSE2(*pose) for pose in world.centerline]),
        "route_lane_ids": [
            token for token, is_on_route in zip(tokens, world.road.on_route, strict=True) if is_on_route
        ],
        "drivable_area_map": navsim.PDMDrivableMap(tokens, layers, to_shapely_polygons(world.road.polygons)),
    }
    if not navsim.is_v2:
        return navsim.MetricCache(**common_fields)
    has_history = len(world.past_times) > 0
    return navsim.MetricCache(
        **common_fields,
        log_name="log",
        timepoint=navsim.TimePoint(start_time_us),
        scene_type=navsim.SceneFrameType.ORIGINAL,
        human_trajectory=create_trajectory(scene.plans[human_index]),
        past_human_trajectory=_create_interpolated_trajectory(world.past_states, world.past_times, start_time_us)
        if has_history
        else None,
        past_detections_tracks=[],
        current_tracked_objects=tracks[:1],
        future_tracked_objects=tracks[1:],
        map_parameters=navsim.MapParameters("root", "version", "name"),
    )


def to_shapely_polygons(polygons):
    rings = [shapely.linearrings(ring) for ring in polygons.get_rings()]
    return list(shapely.polygons(rings, indices=polygons.ring_polygon)) if rings else []


def _create_ego_state(state, time_us):
    navsim = import_navsim()
    return navsim.state_array_to_ego_state(state, navsim.TimePoint(time_us), navsim.get_pacifica_parameters())


def _create_interpolated_trajectory(states, times_s, start_time_us):
    times_us = [start_time_us + round(time_s * 1e6) for time_s in times_s]
    return import_navsim().InterpolatedTrajectory(list(map(_create_ego_state, states, times_us)))


def _create_tracks(obstacles, step_count):
    """Return one DetectionsTracks per step. After 4 s, objects keep their velocity."""
    navsim, tracks = import_navsim(), []
    object_types = [navsim.TrackedObjectType[name] for name in OBJECT_TYPE_BY_NAME]
    for step in range(step_count):
        source_step, objects = min(step, STATE_COUNT - 1), []
        for index in np.flatnonzero(obstacles.valid[:, source_step]):
            pose, velocity = obstacles.pose[index, source_step], obstacles.velocity[index, source_step]
            center = navsim.StateSE2(*pose[:2] + velocity * (step - source_step) * STEP_S, pose[2])
            box, object_type = (
                navsim.OrientedBox(center, *obstacles.size[index], 1.5),
                object_types[obstacles.kind[index]],
            )
            metadata = navsim.SceneObjectMetadata(0, f"token_{index}", int(index), f"track_{index}")
            if object_type in navsim.AGENT_TYPES:
                objects.append(navsim.Agent(object_type, box, navsim.StateVector2D(*velocity), metadata))
            else:
                objects.append(navsim.StaticObject(object_type, box, metadata))
        tracks.append(navsim.DetectionsTracks(navsim.TrackedObjects(objects)))
    return tracks


def _create_observation(tracks, lights):
    navsim = import_navsim()
    if not navsim.is_v2:
        observation = navsim.PDMObservation(navsim.sampling, navsim.sampling, 100, 1)
        observation.update_detections_tracks(tracks)
        return observation
    connectors = {
        str(index): SimpleNamespace(polygon=polygon)
        for index, polygon in enumerate(to_shapely_polygons(lights.polygons))
    }
    red = navsim.TrafficLightStatusType.RED
    statuses = [
        [navsim.TrafficLightStatusData(red, index, 0) for index in np.flatnonzero(is_red)] for is_red in lights.red.T
    ]
    observation = navsim.PDMObservation(navsim.sampling, navsim.sampling, 100, 1, extend_observation_for_ttc=False)
    observation.update_detections_tracks(tracks, statuses, connectors, compute_traffic_light_data=True)
    return observation
