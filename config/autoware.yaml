# For autoware.launch.py. docs/parameters.md lists every setting.
# The launch file adds autoware.vehicle_info_file and map.file.
/**:
  ros__parameters:
    model: compact  # or a model directory
    device: auto
    speed_limit: 11.0  # m/s, where the map has no limit

    autoware:
      enabled: true

    # The node enforces the braking limits of Autoware's follower in any case. They are listed here so that
    # `goalflow replay` and `goalflow eval` plan the same way with this file.
    vehicle:
      max_speed: 14.0  # m/s; the compact model's training limit
      max_acceleration: 1.5
      max_deceleration: 4.5
    gate:
      reaction_time: 1.1  # 0.5 s, and half of the ramp from max_acceleration to max_deceleration
