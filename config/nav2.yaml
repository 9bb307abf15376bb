# A small outdoor robot under Nav2, for nav2.launch.py. Set `vehicle` and `inputs.base` for yours; see docs/nav2.md.
/**:
  ros__parameters:
    speed_limit: 1.5  # m/s
    scene_scale: 4.0  # 2.3 m, the width of the training vehicle, divided by vehicle.width

    nav2:
      action: true  # serve navigate_to_pose; bt_navigator must not run
      request_paths: true  # call compute_path_to_pose once a second

    vehicle:  # m, from the rear axle, or from the drive axle of a differential drive
      wheelbase: 0.5
      front: 0.7
      rear: 0.2
      width: 0.6
      height: 0.6
      max_steering: 0.6
      max_speed: 1.5
      max_acceleration: 1.0
      max_deceleration: 2.0

    inputs:
      grid_is_costmap: true
      grid_unknown_drivable: false
      base: {x: 0.0, y: 0.0, z: 0.0}  # m, the odometry's child frame relative to the ground under that axle

    goal:
      follow_lanes: false
      tolerance: 0.3
      lateral_tolerance: 0.5
      deceleration: 0.7

    gate:
      standoff: 0.3
      road_tolerance: 0.05
      road_recovery_distance: 0.3
      max_tracking_error: 0.5
      comfortable_deceleration: 1.0
      firm_deceleration: 1.5

    supervision:
      deceleration: 2.0

    follower:
      output: twist  # twist_stamped from Kilted on, and with enable_stamped_cmd_vel
      deceleration: 2.0
      lag: 0.2  # s, with which the base's speed follows cmd_vel
