"""What the solvers of linear programs return, or raise."""

from enum import Enum, auto
from typing import NamedTuple

from lpmdp.arrays import Floats


class Vertex(NamedTuple):
    """A basic solution, and the derivative of the optimum in each row's right side."""

    x: Floats
    duals: Floats


class Unbounded(Exception):
    """A linear program's objective has no bound."""


class Stop(Enum):
    """Why an iteration over linear programs stopped."""

    CONVERGED = auto()
    """It reached what it was asked for."""
    PRECISION = auto()
    """In float64 no step is left that makes progress."""
    ROUNDS = auto()
    """It was still making progress when its rounds ran out."""
    DIVERGED = auto()
    """It converges only locally, and began too far from the optimum."""
