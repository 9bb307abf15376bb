"""The vehicle formulas compiled for use inside Numba kernels.

They are compiled here, not where they are defined, so that the follower node runs without importing Numba.
"""

from goalflow_ros.common.jit import jit_compile
from goalflow_ros.vehicle import bicycle_model, braking

compute_curvature = jit_compile(bicycle_model.compute_curvature)
compute_steering_angle = jit_compile(bicycle_model.compute_steering_angle)
compute_yaw_rate = jit_compile(bicycle_model.compute_yaw_rate)
integrate_pose = jit_compile(bicycle_model.integrate_pose)
compute_lateral_feedback = jit_compile(bicycle_model.compute_lateral_feedback)
compute_braking_distance = jit_compile(braking.compute_braking_distance)
compute_stopping_distance = jit_compile(braking.compute_stopping_distance)
compute_curve_speed = jit_compile(braking.compute_curve_speed)
