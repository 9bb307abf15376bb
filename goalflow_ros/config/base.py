"""The base class of all settings groups."""

from pydantic import BaseModel, ConfigDict


class SettingsGroup(BaseModel):
    """Immutable, and rejects unknown keys. The docstring under a field is its ROS descriptor and its documentation."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
