# The topics that replay.launch.py plays, with their QoS. Sensors are often recorded best effort, which drops most large
# messages in playback. Latched inputs are transient local, so that they reach a planner that starts late.
/points: &stream {reliability: reliable, history: keep_last, depth: 5}
/points2: *stream
/points3: *stream
/points4: *stream
/points5: *stream
/points6: *stream
/points7: *stream
/points8: *stream
/camera/front/image: *stream
/camera/front/image/compressed: *stream
/camera/front/camera_info: *stream
/camera/left/image: *stream
/camera/left/image/compressed: *stream
/camera/left/camera_info: *stream
/camera/right/image: *stream
/camera/right/image/compressed: *stream
/camera/right/camera_info: *stream
/objects: *stream
/acceleration: *stream
/steering: *stream
/odom: *stream
/tf: {reliability: reliable, history: keep_last, depth: 100}
/tf_static: {reliability: reliable, durability: transient_local, history: keep_last, depth: 100}
/goal_pose: &latched {reliability: reliable, durability: transient_local, history: keep_last, depth: 1}
/route: *latched
/route_state: *latched
/drivable_area: *latched
/drivable_area_updates: *stream
/map: *latched
/traffic_lights/info: *latched
/traffic_lights/status: *latched
