"""Typed errors of the input topics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from goalflow_ros.common.errors import GoalflowError


class InputErrorType(Enum):
    MISSING = auto()  # a required message has not been received
    INVALID = auto()  # a message is malformed or implausible
    STALE = auto()  # the latest message is older than its timeout
    FROZEN = auto()  # the stamps or the data repeat
    CLOCK = auto()  # the stamps disagree with the node's clock
    TRANSFORM = auto()  # a transform is missing, stale or invalid
    ENDED = auto()  # the goal was reached, canceled or aborted, so the vehicle is idle
    LOADING = auto()  # the map is still being parsed


@dataclass(frozen=True)
class InputError:
    """The reason why an input is currently unusable."""

    type: InputErrorType
    message: str


class InvalidMessageError(GoalflowError):
    """Raised for a message that cannot be decoded or transformed."""

    def __init__(self, reason: str, topic: str = "", error_type: InputErrorType = InputErrorType.INVALID) -> None:
        super().__init__(f"{topic}: {reason}" if topic else reason)
        self.input_error = InputError(error_type, reason)
        self.topic = topic


@contextmanager
def attach_topic_to_errors(topic: str) -> Iterator[None]:
    """Re-raise each `InvalidMessageError` with `topic` as its source."""
    try:
        yield
    except InvalidMessageError as error:
        raise InvalidMessageError(error.input_error.message, topic, error.input_error.type) from None
