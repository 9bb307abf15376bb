"""Settings from a ROS parameter file, from `key=value` pairs and from a node's parameters."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.config import Settings

NODE_NAME = "goalflow_planner"
PARAMETERS_KEY = "ros__parameters"
SETTINGS_FILE = "settings_file"  # the launch files pass `params_file` to the nodes in this parameter
# Parameters of a node that are not settings, but appear in `ros2 param dump`.
ROS_RESERVED_PARAMETERS = ("use_sim_time", "start_type_description_service", "qos_overrides", SETTINGS_FILE)
MAX_FILE_BYTES = 1 << 20


def load_settings(config_path: Path | None, assignments: list[str], options: Mapping[str, Any]) -> Settings:
    """Return the settings of `config_path`, overridden by the `key=value` `assignments` and then by `options`.

    Keys that none of them sets are absent from `model_fields_set`.
    """
    values = read_parameter_file(config_path) if config_path else {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise GoalflowError(f"--set takes KEY=VALUE, not '{assignment}'")
        node = _compose_yaml(text, f"--set {key}")
        values.update(_flatten_yaml(node, key.removesuffix(":").strip()) if node else {key: ""})
    # All values are validated from text, so that the result does not depend on which parser inferred their types.
    values.update({key: _to_text(value) for key, value in options.items()})
    return _validate_settings(
        {key: value for key, value in values.items() if key.split(".")[0] not in ROS_RESERVED_PARAMETERS}
    )


def read_parameter_file(path: Path, node: str | None = None) -> dict[str, Any]:
    """Return the planner's values by dotted key, as text. As in ROS, groups merge and the last value takes precedence.

    With `node`, a fully qualified name, the result has the values of that node and of the planner in its namespace.
    """
    if not path.is_file():
        raise GoalflowError(f"the parameter file {path} does not exist")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise GoalflowError(f"the parameter file {path} is larger than {MAX_FILE_BYTES >> 20} MiB")
    root = _compose_yaml(path.read_bytes(), str(path))
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise GoalflowError(f"{path} must hold 'key: value' lines")
    sections: dict[str, dict[str, Any]] = {}
    top_level_values = {}
    for key, value in _flatten_yaml(root, ""):
        node_pattern, separator, name = f".{key}.".partition(f".{PARAMETERS_KEY}.")
        if separator:
            section = sections.setdefault("/" + node_pattern.strip("./").replace(".", "/").replace("//", "/"), {})
            section.update({name[:-1]: value} if name else {})
        else:
            top_level_values[key] = value
    if not sections:
        return top_level_values
    if top_level_values:
        raise GoalflowError(
            f"{path}: '{next(iter(top_level_values))}' is outside '{PARAMETERS_KEY}'; check the indentation"
        )
    planner_name = f"{node.rpartition('/')[0]}/{NODE_NAME}" if node else _find_planner_name(path, sections)
    names = {planner_name, node or planner_name}
    if planner_name not in sections:
        names.add(f"/{NODE_NAME}")  # ROS would silently ignore this section for a namespaced node
    matching_patterns = [
        node_pattern
        for node_pattern in sections
        if any(fnmatchcase(name, node_pattern.replace("/**", "*")) for name in names)
    ]
    if not matching_patterns:
        raise GoalflowError(f"{path} has no section for '{planner_name[1:]}' or '/**', only for: {', '.join(sections)}")
    return {key: value for node_pattern in matching_patterns for key, value in sections[node_pattern].items()}


def iterate_settings(group: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, FieldInfo]]:
    """Yield the dotted key, value and declaration of every setting."""
    for name, field in type(group).model_fields.items():
        value = getattr(group, name)
        if isinstance(value, BaseModel):
            yield from iterate_settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, field


def format_allowed_range(field: FieldInfo) -> str:
    """Return the bounds, such as '> 0, <= 40', or the choices; empty for an unconstrained setting."""
    if get_origin(field.annotation) is Literal:
        return ", ".join(map(str, get_args(field.annotation)))
    return ", ".join(f"{operator} {bound}" for operator, bound in get_bounds(field).items())


def get_bounds(field: FieldInfo) -> dict[str, Any]:
    """Return the bounds by operator, such as {'>': 0, '<=': 40}."""
    operators = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
    return {
        operator: getattr(constraint, name)
        for constraint in field.metadata
        for name, operator in operators.items()
        if hasattr(constraint, name)
    }


def _find_planner_name(path: Path, node_patterns: Iterable[str]) -> str:
    """Return the fully qualified name of the one planner that the file configures."""
    namespaces = {
        namespace
        for namespace, _, name in (node_pattern.rpartition("/") for node_pattern in node_patterns)
        if "*" not in namespace and (name == NODE_NAME or (namespace and name in ("*", "**")))
    }
    if len(namespaces) > 1:
        namespace_list = ", ".join(f"'{namespace or '/'}'" for namespace in sorted(namespaces))
        raise GoalflowError(
            f"{path} has sections for planners in several namespaces ({namespace_list}); keep one of them"
        )
    return f"{min(namespaces, default='')}/{NODE_NAME}"


def _compose_yaml(text: str | bytes, origin: str) -> yaml.Node | None:
    try:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise GoalflowError(f"{origin}: ROS parameter files cannot hold YAML aliases")
        return yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise GoalflowError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def _flatten_yaml(node: yaml.Node, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield from _flatten_yaml(value, f"{key}.{name.value}" if key else str(name.value))
    elif isinstance(node, yaml.SequenceNode):
        yield key, [item.value for item in node.value]
    else:
        yield key, node.value


def _to_text(value: Any) -> str | list[str]:
    return [str(item) for item in value] if isinstance(value, list | tuple) else str(value)


def _validate_settings(values: Mapping[str, Any]) -> Settings:
    known_keys = [key for key, _, _ in iterate_settings(Settings())]
    nested: dict[str, Any] = {}
    for key, value in values.items():
        if key in known_keys:
            *groups, name = key.split(".")
            subtree = nested
            for group in groups:
                subtree = subtree.setdefault(group, {})
            subtree[name] = value
        elif value != "" or not any(name.startswith(f"{key}.") for name in known_keys):  # an empty group is harmless
            raise GoalflowError(f"unknown setting '{key}'; did you mean '{_find_closest_key(key, known_keys)}'?")
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        value_clause = f" is '{values[key]}'" if key in values else ""
        raise GoalflowError(
            f"setting '{key}'{value_clause}: {first_error['msg'].removeprefix('Value error, ')}"
        ) from None


def _find_closest_key(key: str, known_keys: list[str]) -> str:
    """Return the known key most similar to `key`. The last component counts too, to find a key in the wrong group."""

    def compute_similarity(name: str) -> float:
        pairs = (key, name), (key.split(".")[-1], name.split(".")[-1])
        return sum(difflib.SequenceMatcher(None, actual.lower(), expected).ratio() for actual, expected in pairs)

    return max(known_keys, key=compute_similarity)
