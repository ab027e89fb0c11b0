"""Sets of transition probabilities: as users state them, and as the plain arrays that solvers and the checker read."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from lpmdp.arrays import Floats, Sparse
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model.boxes import Boxes as Boxes, interval_boxes
from lpmdp.model.by_state import numbers
from lpmdp.model.confidence import confidence_boxes
from lpmdp.model.draft import Structure, csr
from lpmdp.model.labelled import has_labels, is_pandas
from lpmdp.model.names import quoted
from lpmdp.model.replacing import by_pair
from lpmdp.pickling import Frozen

_DIAMETER = 2.0  # no two distributions are further apart


@dataclass(frozen=True, eq=False, repr=False)
class L1:
    """The rows ``q`` on the successors of the model's row ``p`` with ``sum |q - p| <= radius``.

    So half of the radius moves from some successors to others.

    Parameters
    ----------
    radius
        One number, one for each of ``mdp.pairs``, or a mapping from ``(state, action)``.
    """

    radius: Any

    def __repr__(self) -> str:
        return f"L1({self.radius})" if isinstance(self.radius, Real) else "L1(radius)"


@dataclass(frozen=True, eq=False, repr=False)
class Intervals:
    """The rows ``q`` with ``lower <= q <= upper`` that sum to 1.

    Parameters
    ----------
    lower, upper
        Dense or sparse, shaped like ``mdp.transitions``. An upper bound may allow a transition that the model lacks.
    """

    lower: Any
    upper: Any

    def __repr__(self) -> str:
        return "Intervals(lower, upper)"


@dataclass(frozen=True, repr=False)
class Confidence:
    """For a model from counts, a set that holds all the true rows at once with probability at least ``level``.

    Each transition that can happen, seen or not, gets an exact binomial (Clopper-Pearson) interval, and these share
    ``1 - level`` equally. The guarantee then holds for every policy, also one chosen on the same data.

    Parameters
    ----------
    level
        Between 0 and 1, such as 0.95.
    sequential
        By default the guarantee is proven if each pair was tried a set number of times, or if a fixed stationary
        policy was followed for a set number of steps or of whole episodes. ``True`` gives wider intervals (a
        confidence sequence), which also hold if the policy learned from the data or the data decided when to stop.
    """

    level: float
    sequential: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.level, float | Real) or not 0 < self.level < 1:
            raise ModelError(f"The confidence level is {self.level!r}. Give a number between 0 and 1, such as 0.95.")

    def __repr__(self) -> str:
        return f"Confidence({self.level}{', sequential=True' * bool(self.sequential)})"


Uncertainty: TypeAlias = L1 | Intervals | Confidence


@dataclass(frozen=True, eq=False)
class Balls(Frozen):
    """An L1 ball for each pair, on and around its own row.

    Attributes
    ----------
    radius
        From 0 to 2 for each pair, and 0 in terminal states.
    """

    radius: Floats


def sets_of(model: Structure, uncertainty: Uncertainty) -> Balls | Boxes:
    """Each pair's set of rows, checked against the model."""
    if not isinstance(uncertainty, Uncertainty):
        raise ModelError(
            f"`uncertainty` is {quoted(uncertainty)}. Give L1(radius), Intervals(lower, upper) or Confidence(level)."
        )
    if model.continuous_time is not None:
        raise UnsupportedError(
            "Uncertainty needs a model in discrete time, and this one has rates. Build it from the probabilities of "
            "one time step, or leave out `uncertainty`."
        )
    if isinstance(uncertainty, Confidence) and model.counts is None:
        raise ModelError(
            f"Confidence needs to know how often each pair was tried, and {model.pairs.mention(0)} has no counts, nor "
            "has any other. Use L1 or Intervals, or use MDP.from_counts or read with counts=True."
        )
    if model.endings is not None:
        raise UnsupportedError(
            f"{type(uncertainty).__name__} cannot bound an outcome that ends the episode in a state that is not "
            f"terminal, as one of {model.pairs.mention(model.endings.nonzero()[0][0])} does. Give such outcomes "
            "a next state of their own and list it in `terminal`."
        )
    if isinstance(uncertainty, L1):
        return Balls(_radii(model, uncertainty.radius))
    if isinstance(uncertainty, Confidence):
        live = ~model.terminal[model.pairs.state]
        return confidence_boxes(
            model.counts, model.support, model.pairs, live, uncertainty.level, uncertainty.sequential
        )
    lower = by_pair(uncertainty.lower, model.pairs, "lower bounds")
    upper = by_pair(uncertainty.upper, model.pairs, "upper bounds")
    return interval_boxes(lower, upper, model.dynamics.matrix, ~model.terminal[model.pairs.state], model.pairs.mention)


def bounds_of(model: Structure, intervals: Intervals) -> tuple[Sparse, Sparse]:
    """The checked lower and upper bounds, as new matrices for a model to keep."""
    if not isinstance(intervals, Intervals) or not isinstance(boxes := sets_of(model, intervals), Boxes):
        raise ModelError(
            f"A model keeps only Intervals(lower, upper), not {quoted(intervals)}. Give that to solve as `uncertainty`."
        )
    lower, upper = (
        csr(own, boxes.indices, boxes.indptr, len(model.terminal)).copy() for own in (boxes.lower, boxes.upper)
    )
    lower.eliminate_zeros()
    upper.eliminate_zeros()
    return lower, upper


def _radii(model: Structure, given: Any) -> Floats:
    if isinstance(given, Mapping) or (is_pandas(given) and has_labels(given)):
        named, given = given, np.full(len(model.pairs), None)
        for pair, value in named.items():
            given[model.pairs.index(pair)] = value
    radius = numbers(given, "the radius")
    if radius.shape not in ((), (len(model.pairs),)):
        raise ModelError(
            f"The radius has shape {radius.shape}. Give one number, or one for each of the {len(model.pairs):,} "
            "mdp.pairs."
        )
    radius = np.where(model.terminal[model.pairs.state], 0.0, radius)
    for pair in np.flatnonzero(~(radius >= 0))[:1]:
        found = "missing" if np.isnan(radius[pair]) else f"{radius[pair]:.10g}"
        raise ModelError(f"The radius of {model.pairs.mention(pair)} is {found}. Give a number from 0 to 2.")
    return radius.clip(max=_DIAMETER)
