"""Settings of the PDM score and of the validator (the `gate` group)."""

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class PdmSettings(SettingsGroup):
    """The defaults are those of NAVSIM v2. The score ranks candidates; it never rejects one."""

    progress_weight: float = Field(5.0, gt=0, le=100)
    """Weight of ego progress (EP)."""
    ttc_weight: float = Field(5.0, ge=0, le=100)
    """Weight of time to collision (TTC)."""
    lane_keeping_weight: float = Field(2.0, ge=0, le=100)
    """Weight of lane keeping (LK)."""
    history_comfort_weight: float = Field(2.0, ge=0, le=100)
    """Weight of history comfort (HC)."""
    extended_comfort_weight: float = Field(2.0, ge=0, le=100)
    """Weight of two-frame extended comfort (EC) in `score_with_ec`."""

    progress_threshold: float = Field(5.0, ge=0, le=100)
    """EP is 1 for all candidates unless the progress of one of them exceeds this distance, m."""
    ttc_horizon: float = Field(1.0, ge=0.1, le=3)
    """TTC extrapolates in steps of 0.3 s, up to but excluding this time, s."""
    stopped_speed: float = Field(0.005, ge=0, le=5)
    """TTC skips states below this speed, m/s."""
    direction_horizon: float = Field(1.0, ge=0.1, le=4)
    """DDC sums the distance traveled outside the route's lanes over a window of this duration, s."""
    direction_compliance: float = Field(2.0, gt=0, le=100)
    """DDC is 0.5 at or above this distance, m."""
    direction_violation: float = Field(6.0, gt=0, le=100)
    """DDC is 0 at or above this distance, m."""
    lane_deviation: float = Field(0.5, gt=0, le=10)
    """LK counts the states whose distance from the centerline exceeds this value, m."""
    lane_horizon: float = Field(2.0, ge=0.1, le=4)
    """LK is 0 if such states persist for this duration, s."""


class GateSettings(SettingsGroup):
    """Limits and exemption thresholds of the validation rules. The actuator limits are in `vehicle`."""

    horizon: float = Field(2.0, ge=0.5, le=4)
    """A conflict with a prediction rejects a plan within this time, and later only if braking cannot avoid it, s."""
    reaction_time: float = Field(0.5, ge=0.1, le=2)
    """Delay to full braking, s. `inputs.cycle_period` beyond 0.1 s and `follower.lag` beyond 0.2 s are added."""
    lead_deceleration: float = Field(7.0, gt=0, le=12)
    """The ego must be able to stop behind a lead vehicle that decelerates at this rate, m/s^2."""
    clearance: float = Field(0.1, ge=0, le=2)
    """Minimum distance from any object within `horizon`, m."""
    clearance_per_speed: float = Field(0.005, ge=0, le=0.5)
    """Added to the clearance per m/s of ego speed, s."""
    clearance_growth: float = Field(0.05, ge=0, le=2)
    """Added to the clearance from a dynamic object per second of prediction time, m/s."""
    vulnerable_clearance: float = Field(0.2, ge=0, le=3)
    """Added to the clearance from a pedestrian or a bicycle, m."""
    standoff: float = Field(1.0, ge=0, le=10)
    """Minimum distance along the path between the stopped ego and the object or stop line ahead, m."""
    road_tolerance: float = Field(0.15, ge=0, le=2)
    """Maximum overhang of the footprint beyond the drivable area, m."""
    speed_tolerance: float = Field(1.0, ge=0, le=10)
    """Maximum excess over a speed limit, m/s. At most 10% of that limit applies."""
    max_lateral_acceleration: float = Field(4.9, gt=0, le=12)
    """Maximum lateral acceleration, m/s^2."""
    max_steering_rate: float = Field(1.0, gt=0, le=10)
    """Maximum rate of the front wheel angle, rad/s."""
    max_tracking_error: float = Field(2.0, gt=0, le=20)
    """Maximum lateral distance between a rollout and its plan, m."""
    firm_deceleration: float = Field(3.5, gt=0, le=12)
    """Maximum deceleration when tracking a plan. Only the controlled stop exceeds it, m/s^2."""
    comfortable_deceleration: float = Field(2.0, gt=0, le=12)
    """Deceleration for a speed limit, and the lowest deceleration of a controlled stop, m/s^2."""

    same_direction_degrees: float = Field(45.0, ge=10, le=80)
    """An object moves in the ego's direction if its velocity is within this angle of the ego's heading, degrees."""
    rear_lateral_margin: float = Field(0.5, ge=0, le=2)
    """An object whose center is at most this far outside the ego's width is in the ego's lane, not adjacent, m."""
    lane_keeping_tolerance: float = Field(0.3, ge=0, le=2)
    """Maximum lateral motion of the ego toward an object for the exemptions `from_behind` and `adjacent_drift`, m."""
    adjacent_drift_speed: float = Field(1.0, ge=0, le=3)
    """Maximum lateral speed of an adjacent vehicle toward the ego for the exemption `adjacent_drift`, m/s."""
    oncoming_drift_speed: float = Field(1.5, ge=0, le=3)
    """An oncoming vehicle that nears the ego's lane at up to this speed is assumed to correct its drift, m/s."""
    drift_correction_time: float = Field(1.0, ge=0, le=4)
    """A drifting vehicle is assumed to correct only if the conflict is at least this far in the future, s."""
    oncoming_passing_distance: float = Field(10.0, ge=0, le=50)
    """A faster drift is extrapolated until the oncoming vehicle has traveled this far beyond the conflict, m."""
    oncoming_route_distance: float = Field(8.0, ge=0, le=20)
    """The exemption `oncoming_lane` takes the lane's direction from the route within this distance of it, m."""
    adjacent_contact_horizon: float = Field(2.0, ge=0, le=4)
    """The planner tries to avoid an exempt contact with an adjacent vehicle that occurs within this time, s."""
    clearance_tolerance: float = Field(0.03, ge=0, le=0.2)
    """A gap that is already below the clearance may shrink by this much, to allow for tail swing, m."""
    side_overlap_tolerance: float = Field(0.2, ge=0, le=0.5)
    """Maximum depth of an existing lateral overlap with the ego's front half that is exempt, m."""
    road_recovery_distance: float = Field(3.0, ge=0, le=4)
    """An ego that is already outside the drivable area by at most this distance may return to it, m."""
    road_recovery_tolerance: float = Field(0.1, ge=0, le=0.5)
    """An existing overhang beyond the drivable area may grow by this much, to allow for tail swing, m."""
    blocking_deceleration: float = Field(1.5, gt=0, le=12)
    """The `blocking` rule applies only if this deceleration stops the ego short of the crossing path, m/s^2."""
