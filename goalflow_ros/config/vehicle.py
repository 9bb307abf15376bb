"""The ego vehicle's dimensions and actuator limits."""

from pydantic import Field

from goalflow_ros.config.base import SettingsGroup


class VehicleSettings(SettingsGroup):
    """The defaults are NAVSIM's Chrysler Pacifica."""

    wheelbase: float = Field(3.089, gt=0, le=15)
    """Distance between the axles, m."""
    front: float = Field(4.049, gt=0, le=20)
    """From the rear axle to the front bumper, m."""
    rear: float = Field(1.127, ge=0, le=10)
    """From the rear axle to the rear bumper, m."""
    width: float = Field(2.297, gt=0, le=5)
    """Width with mirrors, m."""
    height: float = Field(1.777, gt=0, le=6)
    """Height, m. Objects with a clearance above it are not obstacles."""
    max_steering: float = Field(0.6, gt=0, le=1.4)
    """Maximum front wheel angle, rad."""
    max_speed: float = Field(40.0, gt=0, le=40)
    """Maximum speed. It caps every speed limit, and the gate and the follower enforce it without tolerance, m/s."""
    max_acceleration: float = Field(3.0, gt=0, le=10)
    """Maximum acceleration of a plan, m/s^2."""
    max_deceleration: float = Field(7.0, gt=0, le=12)
    """Maximum deceleration that the brakes guarantee, m/s^2."""

    @property
    def length(self) -> float:
        return self.front + self.rear

    @property
    def center(self) -> float:
        """Distance from the rear axle forward to the center of the body, m."""
        return (self.front - self.rear) / 2
