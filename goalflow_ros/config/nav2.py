"""Settings of the Nav2 actions."""

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class Nav2Settings(SettingsGroup):
    action: bool = False
    """Serve the action `navigate_to_pose`, instead of Nav2's `bt_navigator`. Needs `nav2_msgs`."""
    request_paths: bool = False
    """Request the route to each goal from the action `compute_path_to_pose`. Needs `nav2_msgs`."""
    planner_id: str = ""
    """The planner plugin for these requests. It may be empty if the server has only one."""
    path_period: float = Field(1.0, ge=0.1, le=600)
    """Interval between two requests for one goal, s."""
    path_timeout: float = Field(5.0, gt=0, le=600)
    """A goal is aborted when no path has arrived for this long beyond `path_period`, s."""
