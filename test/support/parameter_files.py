"""Equivalent spellings of one parameter file."""

EXPECTED_PARAMETERS = {
    "theta": 3.0,
    "anchor_size": 64,
    "use_nearest": False,
    "test_scale": 0.05,
    "vehicle": {"width": 2.0, "wheelbase": 2.8},
    "inputs": {"mounts": {"points": "1.0 0.0 2.0 0.0 0.0 0.0"}},
}
NESTED_YAML = """/**:
  ros__parameters:
    theta: 3.0
    anchor_size: 64
    use_nearest: false
    test_scale: 0.05
    vehicle:
      width: 2.0
      wheelbase: 2.8
    inputs:
      mounts:
        points: "1 0 2 0 0 0"
"""
VEHICLE_SECTION = "    vehicle:\n      width: 2.0\n      wheelbase: 2.8\n"
PARAMETER_FILE_VARIANTS = {
    "nested": NESTED_YAML,
    "dotted": NESTED_YAML.replace(VEHICLE_SECTION, "    vehicle.width: 2.0\n    vehicle.wheelbase: 2.8\n"),
    "group twice": NESTED_YAML.replace("      wheelbase", "    vehicle:\n      wheelbase"),
    "integers for floats": NESTED_YAML.replace("3.0", "3").replace("2.0", "2"),
    "float for an integer": NESTED_YAML.replace("64", "64.0"),
    "exponent": NESTED_YAML.replace("0.05", "5e-2"),
    "off": NESTED_YAML.replace("false", "off"),
    "quoted number": NESTED_YAML.replace("3.0", '"3.0"'),
    "list": NESTED_YAML.replace('"1 0 2 0 0 0"', "[1.0, 0.0, 2.0, 0.0, 0.0, 0.0]"),
    "node name": NESTED_YAML.replace("/**", "goalflow_planner"),
    "full node name": NESTED_YAML.replace("/**", "/goalflow_planner"),
    "windows": "\ufeff" + NESTED_YAML.replace("\n", "\r\n"),
    "with reserved parameter": NESTED_YAML + "    use_sim_time: false\n",
    "with another node": NESTED_YAML + "driver:\n  ros__parameters:\n    theta: 9.0\n    port: 3\n",
    "name after wildcard": NESTED_YAML.replace("3.0", "9.0")
    + "goalflow_planner:\n  ros__parameters:\n    theta: 3.0\n",
    "name before wildcard": "goalflow_planner:\n  ros__parameters:\n    theta: 9.0\n" + NESTED_YAML,
}
