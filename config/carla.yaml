# For carla.launch.py and `goalflow stand-in`. docs/parameters.md lists every setting.
# The launch file adds inputs.sweep_time, follower.output and follower.lockstep.
/**:
  ros__parameters:
    model: compact  # or a model directory
    device: auto
    speed_limit: 11.0  # m/s, where the map has no limit

    vehicle:
      max_speed: 14.0  # m/s; the compact model's training limit. CARLA's maps allow up to 29
      max_acceleration: 3.0
      max_deceleration: 6.0
      # A Tesla Model 3. The adapter replaces these, and inputs.base.x, with the values from the bridge.
      wheelbase: 3.0
      front: 3.79
      rear: 1.0
      width: 2.16
      height: 1.49
      max_steering: 1.22

    inputs:
      cycle_period: 0.1  # a plan on every second tick
      base:
        x: 1.39  # CARLA's origin is near the center of the vehicle
