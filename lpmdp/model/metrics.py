"""Turns rewards and costs, in any shape that users give them, into an expected value for each pair."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.errors import ModelError
from lpmdp.model.by_state import aligned, numbers, state_values
from lpmdp.model.draft import Structure, row_sums
from lpmdp.model.layouts import by_action, is_matrix_list, state_first


@dataclass(frozen=True)
class ByPeriod:
    """A metric that changes from period to period. `by_period` makes one."""

    periods: tuple[Any, ...]


def by_period(metrics: Iterable[Any]) -> ByPeriod:
    """A metric with its own values in each period of a ``Horizon``, such as a seasonal cost.

    Parameters
    ----------
    metrics
        One metric for each period, each in any shape that a metric may have.

    Examples
    --------
    >>> from lpmdp.model import MDP
    >>> MDP.from_pairs([[1.0]], [0], [0], metrics={"cost": by_period([2, 3, 5])}).metrics["cost"].tolist()
    [[2.0], [3.0], [5.0]]
    """
    periods = tuple(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, Mapping) else ()
    if not periods or any(isinstance(period, ByPeriod) for period in periods):
        raise ModelError("by_period takes a list with one plain metric for each period, and at least one.")
    return ByPeriod(periods)


@dataclass(frozen=True)
class Earnings:
    """A metric as a reader found it: an amount for each row of its draft, plus one for each state."""

    rows: Floats
    states: Floats | None = None


def averaged(values: Floats, probabilities: Floats, indptr: Ints) -> Floats:
    """Each row's mean of values given for its outcomes; exactly the value where they are all the same."""
    with np.errstate(all="ignore"):  # rows that are empty or not finite are reported by name later
        means = row_sums(values * probabilities, indptr) / row_sums(probabilities, indptr)
    filled = np.flatnonzero(indptr[1:] > indptr[:-1])
    lowest, highest = np.minimum.reduceat(values, indptr[filled]), np.maximum.reduceat(values, indptr[filled])
    means[filled] = np.clip(means[filled], lowest, highest)
    return means


@dataclass(frozen=True)
class MetricReader:
    """Reads metrics for one model. ``n_rows`` is the length of a metric given row by row, where that is allowed."""

    structure: Structure
    n_rows: int | None
    action_axis: int | None = None

    def read(self, name: str, values: Any) -> Floats:
        """A new array of shape ``(pairs,)`` or ``(periods, pairs)``."""
        if isinstance(values, ByPeriod):
            return np.stack([self.read(name, period) for period in values.periods])
        pairs, terminal = self.structure.pairs, self.structure.terminal
        what = f"metric {name!r}"
        by_pair, by_state = self._parts(values, what)
        if by_pair is None:
            by_pair = np.zeros(len(pairs))
        elif terminal.any():
            by_pair[terminal[pairs.state]] = 0
        if by_state is not None:
            with np.errstate(over="ignore"):
                by_pair += state_values(pairs.states, by_state, what)[pairs.state]
        if not np.isfinite(by_pair).all():
            bad = np.isfinite(by_pair).argmin()
            remedy = "Give a finite number" + ("" if np.isnan(by_pair[bad]) else ", or remove the action")
            raise ModelError(f"Found {by_pair[bad]} for {what} in {pairs.mention(bad)}. {remedy}.")
        return by_pair

    def _parts(self, values: Any, what: str) -> tuple[Floats | None, Any]:
        """What is earned by pair, and what by state: only the latter counts in a terminal state."""
        pairs = self.structure.pairs
        n_states, n_actions = len(pairs.states), len(pairs.actions)
        if isinstance(values, Earnings):
            return self._sorted(values.rows), values.states
        if callable(values) and _takes_two(values):
            return numbers([values(*pair) for pair in pairs], what).reshape(len(pairs)), None
        if callable(values) or isinstance(values, Mapping):
            return None, values
        if is_matrix_list(values, self.action_axis):
            stacked = by_action(values, what)
            if stacked.shape != (n_actions * n_states, n_states):
                raise self._misshapen(what, (len(values), *stacked.shape[1:] * 2))
            return self._on_arrival(stacked[pairs.action.astype(np.int64) * n_states + pairs.state]), None
        if sp.issparse(values):
            if values.shape == (self.n_rows, n_states) != (n_states, n_actions):
                return self._on_arrival(self._sorted(sp.csr_array(values))), None
            values = values.toarray()
        array = numbers(aligned(values, pairs.states, pairs.actions), what)
        if array.ndim == 0:
            return np.full(len(pairs), array), None
        if array.shape == (self.n_rows,) and not _indexed_by_name(values, n_states):
            return self._sorted(array), None
        if array.shape == (n_states,):
            return None, values
        if array.shape == (n_states, n_actions):
            return array[pairs.state, pairs.action], None
        if array.shape == (self.n_rows, n_states):
            return self._on_arrival(self._sorted(array)), None
        if array.ndim == 3 and sorted(array.shape) == sorted((n_states, n_actions, n_states)):
            array = state_first(array, self.action_axis if n_states == n_actions else None, what)
            outcomes, rows = self._outcomes()
            paid = array[pairs.state[rows], pairs.action[rows], outcomes.indices]
            means = averaged(paid, outcomes.data, outcomes.indptr)
            means[np.asarray(np.isnan(array).any(axis=2))[pairs.state, pairs.action]] = np.nan
            return means, None
        raise self._misshapen(what, array.shape)

    def _sorted(self, rows: Any) -> Any:
        return rows.copy() if self.structure.source is None else rows[self.structure.source]

    def _outcomes(self) -> tuple[Sparse, Ints]:
        """Every transition, whether or not it ends the episode, and the pair of each."""
        matrix, endings = self.structure.dynamics.matrix, self.structure.endings
        outcomes = matrix if endings is None else matrix + endings
        return outcomes, np.repeat(np.arange(outcomes.shape[0]), np.diff(outcomes.indptr))

    def _on_arrival(self, paid: Any) -> Floats:
        """The mean of a matrix with a row for each pair and a column for each next state."""
        outcomes, rows = self._outcomes()
        values = paid[rows, outcomes.indices] if len(rows) else np.zeros(0)
        return averaged(np.asarray(values, float), outcomes.data, outcomes.indptr)

    def _misshapen(self, what: str, shape: tuple[int, ...]) -> ModelError:
        n_states, n_actions = len(self.structure.pairs.states), len(self.structure.pairs.actions)
        rows = "" if self.n_rows is None else f"({self.n_rows},) by pair, "
        turn = " Transpose it." if shape == (n_actions, n_states) else ""
        return ModelError(
            f"The {what} has shape {shape}.{turn} Give one number, or the shape {rows}({n_states},) by state, "
            f"({n_states}, {n_actions}) by state and action, or that of the transitions."
        )


def _takes_two(function: Any) -> bool:
    """Whether a function needs the action as well as the state."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def _indexed_by_name(values: Any, n_states: int) -> bool:
    return hasattr(values, "iloc") and len(values) == n_states and values.index.dtype.kind not in "iu"
