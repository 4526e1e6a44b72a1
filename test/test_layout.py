"""The package's imports are acyclic and respect the order of its layers."""

import ast
import graphlib
import re
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
LAYERS = (
    *("color", "io", "models", "detection", "localization", "tracking", "pipeline"),
    *("detector_config", "live_detector", "datasets", "evaluation", "calibration", "simulation"),
    *("web", "ros", "cli"),
)
BASE_MODULES = ("arrays", "compiled", "defaults", "errors", "geometry", "parameter_spec", "runtime")
ROS_PACKAGE_PATTERN = re.compile(
    r"rcl\w*|ros\w+_py|tf2_\w+|launch\w*|ament_\w+|\w+_(msgs|srvs|interfaces)"
)


def collect_imports():
    """Return the imported names by module, including those imported inside functions."""
    imports = {}
    for path in (ROOT / "ball_detector").glob("**/[a-z]*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        imports[module] = names
    assert len(imports) > 50
    return imports


def get_layer_index(module):
    """Return the index in LAYERS, or -1 for a base module or another package."""
    package, _, submodule = module.partition(".")
    name = submodule.split(".")[0]
    if package != "ball_detector" or name in ("", "__version__", *BASE_MODULES):
        return -1
    return LAYERS.index(name)


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(collect_imports()).prepare()


def test_no_module_imports_a_higher_layer():
    for module, names in collect_imports().items():
        violations = [name for name in names if get_layer_index(name) > get_layer_index(module)]
        assert violations == [], module


def test_only_the_ros_layer_imports_ros_and_package_xml_declares_it():
    declared = {element.text for element in ElementTree.parse(ROOT / "package.xml").getroot()}
    used = set()
    for module, names in collect_imports().items():
        top_level_names = {name.split(".")[0] for name in names}
        packages = set(filter(ROS_PACKAGE_PATTERN.fullmatch, top_level_names))
        assert not packages or module.startswith("ball_detector.ros."), module
        used |= packages
    assert {"rclpy", "tf2_ros", "geometry_msgs", "builtin_interfaces", "rosbag2_py"} <= used
    assert {"tf2_ros_py" if name == "tf2_ros" else name for name in used} <= declared
