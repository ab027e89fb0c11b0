"""Turns rewards and costs, in any shape that users give them, into what each pair and each outcome pays."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.errors import ModelError
from lpmdp.model import metric_tables
from lpmdp.model.by_state import numbers, state_values
from lpmdp.model.draft import Structure, row_sums
from lpmdp.model.labelled import (
    aligned,
    aligned_rows,
    is_labelled,
    is_pandas,
    is_partial,
    is_stacked,
    listed_by_action,
    unstacked,
)
from lpmdp.model.layouts import by_action, is_matrix_list, state_first
from lpmdp.model.names import Pairs
from lpmdp.model.outcomes import Outcomes


@dataclass(frozen=True)
class ByPeriod:
    """A metric, or transitions, that change from period to period. `by_period` makes one."""

    periods: tuple[Any, ...]


def by_period(metrics: Iterable[Any]) -> ByPeriod:
    """A metric or transitions with their own values in each period of a ``Horizon``, such as a seasonal cost.

    Parameters
    ----------
    metrics
        One entry for each period, in any form that a metric or the transitions may have.

    Examples
    --------
    >>> from lpmdp.model import MDP
    >>> MDP.from_pairs([[1.0]], [0], [0], metrics={"cost": by_period([2, 3, 5])}).metrics["cost"].tolist()
    [[2.0], [3.0], [5.0]]
    """
    periods = tuple(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, Mapping) else ()
    if not periods or any(isinstance(period, ByPeriod) for period in periods):
        raise ModelError("by_period takes a list with one plain entry for each period, and at least one.")
    return ByPeriod(periods)


@dataclass(frozen=True)
class Earnings:
    """A metric as a reader found it: an amount for each row of its draft, plus one for each state."""

    rows: Floats
    states: Floats | None = None


@dataclass(frozen=True)
class ByOutcome:
    """A metric as a reader found it: an amount for each entry of its draft, plus one for each terminal state."""

    entries: Floats
    states: Floats | None = None


@dataclass(frozen=True)
class ByNextState:
    """A metric that depends only on the next state: an amount for each state, paid by the step that enters it."""

    amounts: Floats | Mask


@dataclass(frozen=True)
class OnPositions:
    """A function of arrays: the first ``count`` of the state's, action's and next state's positions and the reward."""

    function: Callable[..., Any]
    count: int


class Metric(NamedTuple):
    """Each pair's mean, and what each outcome pays if that differs within some pair.

    ``by_event`` says that it was given for each outcome, so that in continuous time it is a lump sum.
    """

    by_pair: Floats
    by_outcome: Floats | None = None
    by_event: bool = False


def averaged(values: Floats, probabilities: Floats, indptr: Ints) -> Floats:
    """Each row's mean of values given for its outcomes; exactly the value where they are all the same."""
    with np.errstate(all="ignore"):  # rows that are empty or not finite are reported by name later
        means = row_sums(values * probabilities, indptr) / row_sums(probabilities, indptr)
    filled = np.flatnonzero(indptr[1:] > indptr[:-1])
    lowest, highest = np.minimum.reduceat(values, indptr[filled]), np.maximum.reduceat(values, indptr[filled])
    means[filled] = np.clip(means[filled], lowest, highest)
    return means


def by_transition(outcomes: Outcomes, name: str) -> Floats:
    """What each entry of the transitions pays, in a model without endings: the mean of the outcomes that it joins."""
    key = outcomes.pair.astype(np.int64) << 31 | outcomes.next_state
    order = np.argsort(key, kind="stable")
    order = order[outcomes.probability[order] > 0]
    runs = np.flatnonzero(np.diff(key[order], prepend=-1, append=-1))
    return averaged(outcomes.metrics[name][order], outcomes.probability[order], runs)


@dataclass(frozen=True)
class MetricReader:
    """Reads metrics for one model.

    Attributes
    ----------
    rows, row_labels
        The pairs of a metric that is given row by row, where that is allowed, and their pandas index.
    reward
        The metric, as given or as read, whose value a function of four arguments is given.
    """

    structure: Structure
    rows: Pairs | None
    row_labels: Any = None
    action_axis: int | None = None
    reward: Any = None

    @cached_property
    def outcomes(self) -> Outcomes:
        """Those that a metric by outcome refers to."""
        return self.structure.all_outcomes()

    def read_all(self, metrics: Mapping[str, Any]) -> dict[str, Metric]:
        return {name: self.read(name, values) for name, values in metrics.items()}

    def read(self, name: str, values: Any) -> Metric:
        """New arrays, with a leading axis if the metric changes by period."""
        if isinstance(values, ByPeriod):
            periods = [self.read(name, period) for period in values.periods]
            by_pair = np.stack([period.by_pair for period in periods])
            if all(period.by_outcome is None for period in periods):
                return Metric(by_pair)
            return Metric(by_pair, np.stack([self._each_outcome(period) for period in periods]))
        pairs, terminal = self.structure.pairs, self.structure.terminal
        what = f"metric {name!r}"
        (by_pair, by_outcome, by_event), by_state = self._parts(values, name, what)
        if terminal.any():
            by_pair[terminal[pairs.state]] = 0
        if by_state is not None:
            with np.errstate(over="ignore"):
                by_pair += state_values(pairs.states, by_state, what)[pairs.state]
        if not np.isfinite(by_pair).all():
            bad = np.isfinite(by_pair).argmin()
            remedy = "Give a finite number" + ("" if np.isnan(by_pair[bad]) else ", or remove the action")
            raise ModelError(f"Found {by_pair[bad]} for {what} in {pairs.mention(bad)}. {remedy}.")
        return Metric(by_pair, by_outcome, by_event)

    def _parts(self, values: Any, name: str, what: str) -> tuple[Metric, Any]:
        """What is earned by pair, and what by state: only the latter counts in a terminal state."""
        pairs, source = self.structure.pairs, self.structure.outcome_source
        if isinstance(values, Metric):
            return values._replace(by_pair=values.by_pair.copy()), None
        if isinstance(values, OnPositions):
            return self._on_positions(values.function, values.count, what)
        if isinstance(values, Earnings):
            return Metric(self._sorted(values.rows)), values.states
        if isinstance(values, ByOutcome):
            arrival = None if values.states is None else np.where(self.structure.terminal, values.states, 0)
            return self._paying(values.entries[source]), arrival
        if isinstance(values, ByNextState):
            return self._paying(values.amounts.astype(float)[self.outcomes.next_state]), None
        if callable(values) and (count := argument_count(values, what)) > 1:
            return self._called(values, count, what), None
        if metric_tables.is_table(values, pairs.states, pairs.actions):
            return self._from_entries(*metric_tables.from_table(values, name, pairs, self.outcomes))
        if metric_tables.is_keyed_by_pair(values, pairs.states):
            return self._from_entries(*metric_tables.from_mapping(values, what, pairs))
        if is_matrix_list(values, self.action_axis):
            return self._from_matrices(values, what), None
        if is_stacked(values, pairs.states) and not self._has_each_row(values):
            values = unstacked(values.index, numbers(values, what), pairs.states, pairs.actions)
        if callable(values) or isinstance(values, Mapping) or self._is_series_by_state(values):
            return Metric(np.zeros(len(pairs))), values
        return self._from_array(self._aligned(values) if is_pandas(values) else values, what)

    def _from_entries(self, keys: list[Ints], amounts: Floats) -> tuple[Metric, Any]:
        """From the states, and perhaps the actions and next states, at which a metric is not 0."""
        pairs = self.structure.pairs
        if len(keys) == 1:
            return Metric(np.zeros(len(pairs))), add_up(keys[0], amounts, len(pairs.states))
        paid = metric_tables.by_pair(keys, amounts, pairs)
        return Metric(paid.toarray().ravel()) if len(keys) == 2 else self._on_arrival(paid), None

    def _called(self, function: Any, count: int, what: str) -> Metric:
        """From a function of the first ``count`` of the state, the action, the next state and the reward."""
        pairs = self.structure.pairs
        if count == 2:
            return Metric(_one_each([function(*pair) for pair in pairs], what))
        outcomes, pair = self.outcomes, self.outcomes.pair
        named = (
            (pairs.states, pairs.state[pair]),
            (pairs.actions, pairs.action[pair]),
            (pairs.states, outcomes.next_state),
        )
        arguments: list[Any] = [map(names.__getitem__, positions.tolist()) for names, positions in named]
        if count == 4:
            arguments.append(self._rewards(what).tolist())
        return self._paying(_one_each(list(map(function, *arguments)), what))

    def _on_positions(self, function: Any, count: int, what: str) -> tuple[Metric, Any]:
        pairs = self.structure.pairs
        if count == 1:
            return Metric(np.zeros(len(pairs))), function(np.arange(len(pairs.states)))
        if count == 2:
            return Metric(numbers(function(pairs.state, pairs.action), what)), None
        outcomes, rewards = self.outcomes, [self._rewards(what)] if count == 4 else []
        positions = outcomes.spread(pairs.state), outcomes.spread(pairs.action), outcomes.next_state
        return self._paying(numbers(function(*positions, *rewards), what)), None

    def _rewards(self, what: str) -> Floats:
        reward = self.reward
        if not isinstance(reward, Metric | None):
            reward = replace(self, reward=None).read("reward", reward)
        if reward is None or reward.by_pair.ndim > 1:
            raise ModelError(
                f"The function for {what} takes a reward, but the model has no 'reward' that is the same in every "
                "period. Give a function of (state, action, next_state)."
            )
        return self._each_outcome(reward)

    def _from_matrices(self, matrices: Any, what: str) -> Metric:
        pairs = self.structure.pairs
        n_states, n_actions = len(pairs.states), len(pairs.actions)
        stacked = by_action(listed_by_action(matrices, pairs.actions, pairs.states, pairs.states), what)
        if stacked.shape != (n_actions * n_states, n_states):
            raise self._misshapen(what, (len(matrices), *stacked.shape[1:] * 2))
        return self._on_arrival(stacked[pairs.action.astype(np.int64) * n_states + pairs.state])

    def _from_array(self, values: Any, what: str) -> tuple[Metric, Any]:
        pairs, n_rows = self.structure.pairs, None if self.rows is None else len(self.rows)
        n_states, n_actions = len(pairs.states), len(pairs.actions)
        if sp.issparse(values):
            if values.shape == (n_rows, n_states) != (n_states, n_actions):
                return self._on_arrival(self._sorted(sp.csr_array(values))), None
            values = values.toarray()
        array = numbers(values, what)
        if array.ndim == 0:
            return Metric(np.full(len(pairs), array)), None
        if array.shape == (n_rows,):
            return Metric(self._sorted(array)), None
        if array.shape == (n_states,):
            return Metric(np.zeros(len(pairs))), array
        if array.shape == (n_states, n_actions):
            return Metric(array[pairs.state, pairs.action]), None
        if array.shape == (n_rows, n_states):
            return self._on_arrival(self._sorted(array)), None
        if array.ndim == 3 and sorted(array.shape) == sorted((n_states, n_actions, n_states)):
            array, pair = (
                state_first(array, self.action_axis if n_states == n_actions else None, what),
                self.outcomes.pair,
            )
            metric = self._paying(array[pairs.state[pair], pairs.action[pair], self.outcomes.next_state])
            metric.by_pair[np.asarray(np.isnan(array).any(axis=2))[pairs.state, pairs.action]] = np.nan
            return metric, None
        raise self._misshapen(what, array.shape)

    def _is_series_by_state(self, values: Any) -> bool:
        states = self.structure.pairs.states
        if is_partial(values, states):  # where a metric may be given by row, integers may be row numbers
            return self.rows is None or not (self._has_each_row(values) or values.index.dtype.kind in "iu")
        if not is_pandas(values) or values.shape != (len(states),):
            return False
        if self.rows is None or len(self.rows) != len(states):
            return True
        index = values.index  # there are as many rows as states, so the labels must tell
        row_numbers = index.dtype.kind in "iu" and (not is_labelled(index) or index.equals(self.row_labels))
        return not row_numbers and all(label in states for label in index)

    def _has_each_row(self, values: Any) -> bool:
        return self.rows is not None and len(values) == len(self.rows)

    def _aligned(self, values: Any) -> Any:
        pairs = self.structure.pairs
        if values.shape == (len(pairs.states), len(pairs.actions)):
            return aligned(values, pairs.states, pairs.actions)
        if self._has_each_row(values):
            return aligned(aligned_rows(values, self.rows, self.row_labels), None, pairs.states)
        return values

    def _sorted(self, rows: Any) -> Any:
        return rows.copy() if self.structure.source is None else rows[self.structure.source]

    def _on_arrival(self, paid: Any) -> Metric:
        """From a matrix with a row for each pair and a column for each next state."""
        outcomes = self.outcomes
        return self._paying(np.asarray(paid[outcomes.pair, outcomes.next_state] if len(outcomes) else [], float))

    def _paying(self, values: Floats) -> Metric:
        """From a value for each outcome."""
        outcomes = self.outcomes
        if (time := self.structure.continuous_time) is not None:  # a pair with no events only seems to have one
            values = np.where(outcomes.spread(time.rates) > 0, values, 0.0)
        means = averaged(values, outcomes.probability, outcomes.offsets)
        return Metric(means, values if outcomes.differ(values) else None, by_event=True)

    def _each_outcome(self, metric: Metric) -> Floats:
        return self.outcomes.spread(metric.by_pair) if metric.by_outcome is None else np.asarray(metric.by_outcome)

    def _misshapen(self, what: str, shape: tuple[int, ...]) -> ModelError:
        n_states, n_actions = len(self.structure.pairs.states), len(self.structure.pairs.actions)
        rows = "" if self.rows is None else f"({len(self.rows)},) by pair, "
        turn = " Transpose it." if shape == (n_actions, n_states) else ""
        if len(shape) == 2 and sorted(shape) == [1, n_states]:  # MATLAB has no vectors
            turn = " If it is by state, give its .squeeze()."
        return ModelError(
            f"The {what} has shape {shape}.{turn} Give one number, or the shape {rows}({n_states},) by state, "
            f"({n_states}, {n_actions}) by state and action, or that of the transitions."
        )


def argument_count(function: Any, what: str) -> int:
    """The fewest arguments that a function takes."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in with no signature
        return 1
    for count in range(1, 5):
        with suppress(TypeError):
            signature.bind(*[None] * count)
            return count
    raise ModelError(
        f"The function for {what} takes {signature}. Give one of (state), (state, action), "
        "(state, action, next_state) or (state, action, next_state, reward)."
    )


def _one_each(results: list[Any], what: str) -> Floats:
    values = numbers(results, what)
    if values.size != len(results):
        raise ModelError(f"The function for {what} must return one number.")
    return values.reshape(len(results))
