"""Runtime updates of the settings."""

from collections.abc import Mapping
from typing import Any

from goalflow_ros.config import Settings
from goalflow_ros.config.loading import iterate_settings, load_settings

# These determine the loaded model, the tensor shapes and the set of topics.
READ_ONLY_KEYS = {
    *("autostart", "model", "device", "precision", "preset", "origin_height", "heads_as_objects", "heads_as_map"),
    *("topk", "anchor_size", "infer_steps", "execution_provider", "inputs.extra_clouds", "inputs.reliability"),
    *("follower.output", "follower.lockstep"),
    *("scene_scale", "inputs.grid_is_costmap", "inputs.grid_unknown_drivable", "nav2.action", "nav2.request_paths"),
    *("map.file", "map.projector", "map.mgrs_grid", "map.origin", "map.scale_factor"),
    *("autoware.enabled", "autoware.vehicle_info_file", "autoware.candidate_count"),
    "validator.message_type",
}


def apply_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return `settings` with `changes` applied and validated. Unset keys stay unset, for the model card."""
    explicit_values = {
        key: value for key, value, _ in iterate_settings(settings) if key.split(".")[0] in settings.model_fields_set
    }
    return load_settings(None, [], {**explicit_values, **changes})
