"""The planner's tracker at `scene_scale`. Its bandwidth is set in meters for a car, and cuts a small robot's turns."""

from goalflow_ros.common.state import Floats
from goalflow_ros.config import Settings
from goalflow_ros.control.lqr_tracker import NO_ENVELOPES, SpeedEnvelopes, simulate_lqr_tracking
from goalflow_ros.vehicle.scaling import scale_positions, scale_states, scale_vehicle


def simulate_scaled_tracking(
    reference: Floats, ego: Floats, settings: Settings, envelopes: SpeedEnvelopes = NO_ENVELOPES
) -> Floats:
    """Like `simulate_lqr_tracking`. The states have their true size, and respect the true actuator limits."""
    scale = settings.scene_scale
    if scale == 1:
        return simulate_lqr_tracking(reference, ego, settings, envelopes)
    gate = settings.gate.model_copy(update={"firm_deceleration": settings.gate.firm_deceleration * scale})
    scaled_settings = settings.model_copy(update={"gate": gate, "vehicle": scale_vehicle(settings.vehicle, scale)})
    scaled_envelopes = SpeedEnvelopes(
        envelopes.arc_lengths * scale,
        envelopes.soft_limits * scale**2,
        envelopes.hard_limits * scale**2,
        envelopes.soft_deceleration * scale,
    )
    scaled_reference, scaled_ego = scale_positions(reference, scale), scale_states(ego, scale)
    return scale_states(
        simulate_lqr_tracking(scaled_reference, scaled_ego, scaled_settings, scaled_envelopes), 1 / scale
    )
