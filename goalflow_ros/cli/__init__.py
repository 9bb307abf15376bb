"""The `goalflow` command."""

import goalflow_ros.common.gc_threshold
import goalflow_ros.common.thread_limits  # noqa: F401
