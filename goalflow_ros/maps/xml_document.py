"""Parses the XML of a map within limits, and reads attributes with errors that name the element."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from goalflow_ros.common.errors import GoalflowError

MAX_NESTING_DEPTH: Final = 32
MAX_ELEMENT_COUNT: Final = 4_000_000
MAX_MAGNITUDE: Final = 1e9  # of a number; larger ones overflow or lose millimeters
MAX_QUOTED_LENGTH: Final = 40


def parse_xml(text: str) -> Element:
    """Return the root element, without text content. Raises `GoalflowError`."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    depth = element_count = 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, element_count
        depth, element_count = depth + 1, element_count + 1
        if depth > MAX_NESTING_DEPTH:
            raise GoalflowError(f"<{tag}> on line {parser.CurrentLineNumber} is nested deeper than {MAX_NESTING_DEPTH}")
        if element_count > MAX_ELEMENT_COUNT:
            raise GoalflowError(f"the map has more than {MAX_ELEMENT_COUNT:,} XML elements")
        builder.start(tag, attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def reject_entity(name: str, *_: object) -> None:
        raise GoalflowError(f"the map declares the XML entity '{name}'; entities are not supported")

    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(text.lstrip("\ufeff \t\r\n"), True)
    except expat.ExpatError as error:
        raise GoalflowError(f"the map is not valid OpenDRIVE or Lanelet2 XML: {error}") from None
    return builder.close()


def read_text(element: Element, name: str) -> str:
    """Return the required attribute `name`."""
    if (text := element.get(name)) is None:
        raise GoalflowError(f"<{element.tag}> has no attribute '{name}'")
    return text


def read_float(element: Element, name: str, default: float | None = None) -> float:
    """Return the attribute `name`, which is required unless there is a `default`."""
    if default is not None and name not in element.attrib:
        return default
    return parse_float(read_text(element, name), name, element.tag)


def read_integer(element: Element, name: str) -> int:
    text = read_text(element, name)
    try:
        return int(text)
    except ValueError:
        raise GoalflowError(f"'{name}' of <{element.tag}> is {quote_value(text)}; expected an integer") from None


def parse_float(text: str, name: str, tag: str) -> float:
    """Return `text`, the value of `name` in an element `tag`, as a finite number."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_MAGNITUDE:
        raise GoalflowError(
            f"'{name}' of <{tag}> is {quote_value(text)}; expected a number within ±{MAX_MAGNITUDE:.0e}"
        )
    return value


def quote_value(text: str) -> str:
    return repr(text[:MAX_QUOTED_LENGTH])


@contextmanager
def attach_element_to_errors(name: str, element_id: object) -> Iterator[None]:
    """Prefix the message of each `GoalflowError` with the element, such as "road 12"."""
    try:
        yield
    except GoalflowError as error:
        raise GoalflowError(f"{name} {element_id}: {error}") from None
