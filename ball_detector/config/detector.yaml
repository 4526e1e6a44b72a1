# The detector's parameters. docs/nodes.md describes them all and gives their defaults.
# Copy this file, remove the # from the lines that you need, and launch with params_file:=YOUR_COPY.
# `/**` matches the node under any name and namespace.
/**:
  ros__parameters:
    lens: auto  # ROS rejects a file that sets nothing
    # model: /path/to/ball.yaml
    # ball_diameter: 0.067
    # ground_frame: base_footprint
    # ignore: ["0,0,1,0.3"]
    # min_radius: 10.0
    # min_score: 0.8
