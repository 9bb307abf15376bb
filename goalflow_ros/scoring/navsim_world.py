"""A world that was converted from a NAVSIM metric cache."""

from dataclasses import dataclass

from goalflow_ros.common.state import Floats
from goalflow_ros.scene import Obstacles, World
from goalflow_ros.scoring.pdm_scorer import NavsimVersion


@dataclass(frozen=True, kw_only=True)
class NavsimWorld(World):
    """Adds the benchmark's own inputs. An object's velocity at every step is that of its first valid step."""

    version: NavsimVersion  # of the cache
    start_time_us: int  # NAVSIM's resampling depends on it through the truncation of timestamps
    pdm_closed_poses: Floats  # (41, 3) the cached PDM-Closed trajectory, in the world frame
    human_trajectory: Floats | None  # (8, 3) in the axle frame; None in version 1 and in synthetic scenes
    later_obstacles: Obstacles  # the same objects at the cached steps after 4 s, which TTC of version 1 reads
    removes_initial_contacts: bool = True  # in the benchmark; of NAVSIM's traffic policies, only log replay does
