"""The pedal controller in closed loop with the CARLA mock's vehicle, whose parameters it must identify."""

import numpy as np
import pytest

from goalflow_ros.common.state import ACCELERATION, SPEED, STATE_SIZE, STEERING, X
from goalflow_ros.config import Settings
from goalflow_ros.control.pedal_controller import PedalController
from goalflow_ros.control.trajectory_follower import ControlCommand
from goalflow_ros.simulation.carla_mock.vehicle import MAX_STEERING_ANGLE_RAD, VEHICLE_SETTINGS, PedalVehicleModel

SETTINGS = Settings(
    vehicle=VEHICLE_SETTINGS.model_copy(update={"max_steering": MAX_STEERING_ANGLE_RAD, "max_deceleration": 6.0})
)
TICK_S, TICK_NS = 0.05, 50_000_000
# Mass factor, drag factor and actuator delay in ticks.
VEHICLE_VARIANTS = [(1.0, 1.0, 0), (1.3, 1.3, 2), (0.7, 0.7, 2), (1.3, 0.7, 2)]


class ClosedLoop:
    def __init__(self, mass_factor=1.0, drag_factor=1.0, delay_ticks=0, grade=0.0):
        self.vehicle, self.controller = (
            PedalVehicleModel(mass_factor, drag_factor, delay_ticks, grade),
            PedalController(),
        )
        self.state, self.stamp_ns, self.grade = np.zeros(STATE_SIZE), 0, grade

    def apply_command(self, duration, acceleration, steering=0.0, speed=5.0):
        """Return the states while the command is held for `duration`."""
        states = []
        for _ in range(round(duration / TICK_S)):
            self.stamp_ns += TICK_NS
            self.controller.update_state(self.stamp_ns, self.state, self.grade, SETTINGS)
            pedals = self.controller.compute_pedal_command(ControlCommand(steering, acceleration, speed), SETTINGS)
            self.state = self.vehicle.simulate_step(self.state, pedals.throttle, pedals.brake, pedals.steer, TICK_S)
            states.append(self.state)
        return np.array(states)


@pytest.mark.parametrize("variant", VEHICLE_VARIANTS)
@pytest.mark.parametrize("grade", [0.0, 0.1, -0.1])
def test_pedal_controller_tracks_acceleration(variant, grade):
    loop = ClosedLoop(*variant, grade)
    for duration, acceleration in ((7, 1.5), (4, 0.0), (2.5, -2.0), (4, 1.0), (3, -0.7), (1.5, -3.5)):
        settled_accelerations = loop.apply_command(duration, acceleration)[-10:, ACCELERATION]
        assert np.abs(settled_accelerations - acceleration).max() < 0.1 + 0.12 * abs(acceleration)


@pytest.mark.parametrize("variant", VEHICLE_VARIANTS)
@pytest.mark.parametrize("steering", [0.1, -0.3])
def test_pedal_controller_tracks_steering_angle(variant, steering):
    loop = ClosedLoop(*variant)
    loop.apply_command(4, 1.5)
    assert loop.apply_command(3, 0.0, steering)[-1, STEERING] == pytest.approx(steering, rel=0.03)


def test_pedal_command_steer_is_positive_to_the_right():
    pedals = PedalController().compute_pedal_command(ControlCommand(MAX_STEERING_ANGLE_RAD / 2, 0.0, 1.0), SETTINGS)
    assert pedals.steer == pytest.approx(-0.5)


@pytest.mark.parametrize("variant", VEHICLE_VARIANTS)
@pytest.mark.parametrize("grade", [0.2, -0.2])
def test_pedal_controller_holds_on_slope_and_starts_without_rollback(variant, grade):
    loop = ClosedLoop(*variant, grade)
    assert np.abs(loop.apply_command(20, -1.5, speed=0.0)[:, X]).max() < 0.01
    states = loop.apply_command(5, 1.0)
    assert states[:, X].min() > -0.1
    assert states[-1, SPEED] > 2.5


def test_pedal_controller_applies_full_brake_at_max_deceleration():
    loop = ClosedLoop()
    loop.apply_command(5, 2.0)
    pedals = loop.controller.compute_pedal_command(ControlCommand(0.0, -6.0, 0.0), SETTINGS)
    assert (pedals.throttle, pedals.brake) == (0, 1)
