"""A static person-sized object is passed with PASSING_CLEARANCE_M, or at WALKING_SPEED_MPS."""

from typing import Final

PASSING_CLEARANCE_M: Final = 1.0
WALKING_SPEED_MPS: Final = 2.0
