# The settings to adapt first for a new vehicle. docs/parameters.md lists them all.
# Use it with `ros2 launch ... params_file:=FILE` and `goalflow ... --config FILE`.
/**:
  ros__parameters:
    model: compact  # or a model directory
    device: auto
    speed_limit: 14.0  # m/s, where no map provides a limit

    vehicle:  # m, from the rear axle
      wheelbase: 3.089
      front: 4.049
      rear: 1.127
      width: 2.297
      height: 1.777

    inputs:
      timeout: 0.5
      base:  # m, the odometry's child frame relative to the ground under the rear axle
        x: 0.0
        y: 0.0
        z: 0.0
      # mounts:  # extrinsics instead of TF: x y z roll pitch yaw in the base frame
      #   points: "1.4 0 1.9 0 0 0"
      #   front: "1.7 0 1.5 0 0 0"

    # supervision:
    #   scene_folder: /var/tmp/goalflow_scenes

    # The model card provides defaults for these. A value set here overrides the card's.
    # anchor_size: 128
    # infer_steps: 5
    # test_scale: 0.1
    # theta: 4.5
    # ep_point_weight: 0.5
    # topk: 15
    # use_nearest: true
    # ep_score_weight: 0.2
    # fusion: threshold
    # cond_threshold: 1.0
    # beta: 0.5
