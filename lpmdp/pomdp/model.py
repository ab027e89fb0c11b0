"""An MDP whose state is hidden behind a sensor, and the filter that follows it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse, read_only
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.model import MDP
from lpmdp.model.by_state import ROUNDING, ROW_TOLERANCE, normalize_advice, numbers
from lpmdp.model.draft import csr, normalized, row_sums
from lpmdp.model.labelled import aligned, aligned_matrix, is_pandas, listed_by_action, names_of
from lpmdp.model.layouts import is_matrix_list, own_matrix
from lpmdp.model.names import Names, quoted
from lpmdp.pickling import Picklable
from lpmdp.pomdp.process import row_of_entries
from lpmdp.pomdp.tracking import History, Tracker


@dataclass(frozen=True, eq=False, init=False, repr=False)
class POMDP(Picklable):
    """An immutable partially observed MDP.

    A belief is an ``(S,)`` distribution over ``mdp.states``, or anything that can be a start. A batch is an ``(n, S)``
    array, dense or sparse, and comes back in the same form. It takes one action or observation, or a list of ``n``.

    Parameters
    ----------
    mdp
        Every state must have every action, since the agent cannot know which it is in. A terminal state is exempt;
        the filter takes it to stay as it is.
    observation_probabilities
        ``O[a, s', z]``, the chance of seeing ``z`` on arriving in ``s'`` by action ``a``; a list or a mapping with one
        (sparse) matrix for each action; or one matrix ``O[s', z]`` for all. DataFrames are matched by their labels.
    observations
        Their names; by default the DataFrames' columns, or 0, 1, and so on.
    normalize
        Whether to divide each row of those probabilities by its sum.

    Attributes
    ----------
    sensor, moves
        CSR, with row ``action * n_states + state``: what is seen on arriving in that state, and where it leads.

    Examples
    --------
    >>> mdp = MDP.from_arrays([np.eye(2)], states=["ill", "well"], actions=["test"])
    >>> clinic = POMDP(mdp, [[0.9, 0.1], [0.3, 0.7]], observations=["positive", "negative"])
    >>> clinic.update([0.5, 0.5], "test", "positive")
    array([0.75, 0.25])
    """

    mdp: MDP
    observations: Names
    sensor: Sparse

    def __init__(
        self,
        mdp: MDP,
        observation_probabilities: Any,
        observations: Iterable[Hashable] | None = None,
        *,
        normalize: bool = False,
    ):
        _check_hideable(mdp)
        matrices, observations = _matched(mdp, observation_probabilities, observations)
        sensor = _stacked(mdp, matrices)
        sensor = normalized(sensor) if normalize else sensor
        names = Names.checked("observation", observations, sensor.shape[1])
        vars(self).update(mdp=mdp, observations=names, sensor=read_only(_normalised(sensor, mdp, names)))

    def __repr__(self) -> str:
        count = len(self.observations)
        return f"<POMDP with {count:,} observation{'s' * (count != 1)}, " + repr(self.mdp).removeprefix("<MDP with ")

    @cached_property
    def pair_rows(self) -> Ints:
        """``(A, S)``: each pair's place in ``mdp.pairs``. In a terminal state, all actions share one."""
        live = ~self.mdp.terminal
        return np.asarray(self.mdp.dynamics.offsets[:-1] + np.arange(self.mdp.n_actions)[:, None] * live)

    @cached_property
    def moves(self) -> Sparse:
        moves = self.mdp.transitions[self.pair_rows.ravel()]
        stay = sparse.diags_array(self.mdp.terminal.astype(float), format="csr")
        return read_only(moves + sparse.vstack([stay] * self.mdp.n_actions, format="csr"))

    def predict(self, belief: Any, action: Any) -> Any:
        """The belief after taking an action, before anything is seen."""
        rows = self.belief_rows(belief)
        return _like(belief, self.predicted(rows, positions(self.mdp.actions, action, rows.shape[0])))

    def observe(self, belief: Any, observation: Any, action: Any = None) -> Any:
        """The belief after seeing an observation. The last action is needed only if the sensor depends on it."""
        rows = self.belief_rows(belief)
        seen = positions(self.observations, observation, rows.shape[0])
        return _like(belief, self.observed(rows, self.sensing_actions(action, rows.shape[0]), seen))

    def update(self, belief: Any, action: Any, observation: Any) -> Any:
        """The belief after an action and the observation that followed it. An impossible one is a ``ModelError``."""
        rows = self.belief_rows(belief)
        taken = positions(self.mdp.actions, action, rows.shape[0])
        seen = positions(self.observations, observation, rows.shape[0])
        return _like(belief, self.observed(self.predicted(rows, taken), taken, seen))

    def filter(self, steps: Iterable[tuple[Any, Any]], start: Any = None) -> History:
        """The beliefs along a history of ``(action, observation)`` steps, and its likelihood.

        An action of ``None`` looks without moving. No state's probability underflows on the way, however long the
        evidence runs against it, so later evidence can still bring it back.
        """
        return History.follow(Tracker(self, start), steps)

    def belief_rows(self, belief: Any) -> Sparse:
        """One belief or a batch, checked, as the rows of a new CSR matrix."""
        if not is_batch(belief):
            try:
                return sparse.csr_array(self.mdp.start_vector(_unwrapped(belief, self.mdp))[None])
            except ModelError as error:
                raise ModelError(str(error).replace("he start", "he belief")) from None
        belief = aligned(belief, None, self.mdp.states)
        rows = own_matrix(belief.reshape(1, -1) if np.ndim(belief) == 1 else belief, "the beliefs")
        if rows.shape[1] != self.mdp.n_states:
            raise ModelError(f"The beliefs have shape {rows.shape}. Give each a row of {self.mdp.n_states} numbers.")
        if (bad := _normalise(rows)) is not None:
            raise ModelError(
                f"Belief {bad} of the batch is not a distribution. Give numbers from 0 to 1 that sum to 1."
            )
        return rows

    def predicted(self, rows: Sparse, actions: Ints) -> Sparse:
        """`predict` for checked rows and numbered actions."""
        columns = rows.indices + actions[row_of_entries(rows)] * self.mdp.n_states
        return csr(rows.data, columns, rows.indptr, self.moves.shape[0]) @ self.moves

    def observed(self, rows: Sparse, actions: Ints, observations: Ints) -> Sparse:
        """`observe` for checked rows and numbered actions and observations."""
        row = row_of_entries(rows)
        joint = rows.data * self.chances(actions[row], rows.indices, observations[row])
        totals = row_sums(joint, rows.indptr)
        if not totals.all():
            bad = int(totals.argmin())
            where = f"belief {bad} of the batch" if len(totals) > 1 else "this belief"
            raise self.impossible(observations[bad], rows[[bad]].indices, f"under {where}")
        posterior = csr(joint / totals[row], rows.indices.copy(), rows.indptr.copy(), self.mdp.n_states)
        posterior.eliminate_zeros()
        return posterior

    def chances(self, actions: Ints | int, states: Ints, observations: Ints | int) -> Floats:
        """``O[actions, states, observations]``."""
        wanted = (states + np.int64(self.mdp.n_states) * actions) * len(self.observations) + observations
        place = self._cells[:-1].searchsorted(wanted)
        return np.asarray(self.sensor.data[place] * (self._cells[place] == wanted))

    def impossible(self, observation: int, states: Ints, where: str) -> ModelError:
        """The error for an observation that none of these states can give."""
        return ModelError(
            f"The observation {quoted(self.observations[observation])} is impossible {where}: it is never seen in "
            f"the states still possible ({self.mdp.name_states(np.sort(states))}). Check the actions and observations, "
            "or give the sensor a small chance of error."
        )

    def sensing_actions(self, action: Any, count: int) -> Ints:
        """The numbers of the actions whose sensors apply; ``None`` will do if all share one."""
        if action is not None or None in self.mdp.actions:
            return positions(self.mdp.actions, action, count)
        if not self._one_sensor:
            raise ModelError("What is seen in this model depends on the action, so name the action that came before.")
        return np.zeros(count, dtype=np.int64)

    @cached_property
    def _cells(self) -> Ints:
        return np.asarray(row_of_entries(self.sensor) * len(self.observations) + self.sensor.indices)

    @cached_property
    def _one_sensor(self) -> bool:
        return not (self.sensor[self.mdp.n_states :] != self.sensor[: -self.mdp.n_states]).nnz


def positions(names: Names, given: Any, count: int) -> Ints:
    """The numbers of ``count`` actions or observations, from one name for all or a list of them."""
    if not isinstance(given, list) and not getattr(given, "ndim", 0):
        return np.full(count, names.index(given))
    if len(given) != count:
        raise ModelError(f"{len(given)} {names.kind}s were given for {count} beliefs. Give one, or one for each.")
    return names.indices(given)


def is_batch(belief: Any) -> bool:
    """Whether this is several beliefs, or one in sparse form."""
    nested = isinstance(belief, list) and bool(belief) and isinstance(belief[0], list | np.ndarray)
    return nested or sparse.issparse(belief) or getattr(belief, "ndim", 1) == 2


def _unwrapped(belief: Any, mdp: MDP) -> Any:
    if belief is None:
        raise ModelError("The belief is None. Give a probability for each state, such as `pomdp.mdp.start`.")
    return list(belief) if isinstance(belief, tuple) and belief not in mdp.states else belief


def _like(belief: Any, rows: Sparse) -> Any:
    if sparse.issparse(belief):
        return rows.reshape(belief.shape).tocsr()
    return rows.toarray() if is_batch(belief) else rows.toarray()[0]


def _check_hideable(mdp: MDP) -> None:
    if not isinstance(mdp, MDP):
        raise ModelError(f"A POMDP is built on an MDP, not on {quoted(mdp)}. See MDP.from_arrays.")
    if mdp.continuous_time is not None:
        raise UnsupportedError(
            "A POMDP cannot have rates. Give the probabilities for steps of one length, or use lpmdp.solve if the "
            "state is seen."
        )
    if mdp.periods is not None:
        raise UnsupportedError(
            "A POMDP cannot have transitions that change by period. Put the period into the state, or use "
            "lpmdp.solve if the state is seen."
        )
    if mdp.uncertainty is not None:
        raise UnsupportedError(
            "A POMDP cannot have intervals. Build it on mdp.nominal(), or use lpmdp.solve if the state is seen."
        )
    short = np.flatnonzero((np.diff(mdp.dynamics.offsets) < mdp.n_actions) & ~mdp.terminal)
    if len(short):
        missing = np.setdiff1d(np.arange(mdp.n_actions), mdp.pair_action[mdp.pair_state == short[0]])
        raise ModelError(
            f"State {mdp.name_states(short[:1])} lacks the action {mdp.actions.mention(missing)}, but an agent that "
            "cannot see the state may take any. Say what every action does there, such as staying put at a cost."
        )
    if mdp.endings is not None:
        raise UnsupportedError(
            f"The episode can end on arriving in state {mdp.name_states(mdp.endings.indices[:1])}, which is not "
            "terminal, and a belief over states cannot say whether it has. Lead such moves to a terminal state."
        )


def _matched(mdp: MDP, given: Any, observations: Any) -> tuple[Any, Any]:
    """The matrices in the model's order, and the observations, which DataFrames name if nothing else does."""
    keyed = isinstance(given, Mapping)
    matrices = list(given.values()) if keyed else given if isinstance(given, list | tuple) else [given]
    columns = [matrix.columns for matrix in matrices if is_pandas(matrix) and matrix.ndim == 2]
    if not columns and not keyed:
        return given, observations
    if observations is None:
        observations = names_of(columns)
    names = Names.checked("observation", observations)
    if is_pandas(given):
        return aligned_matrix(given, mdp.states, names), names
    return listed_by_action(given, mdp.actions, mdp.states, names), None if observations is None else names


def _stacked(mdp: MDP, given: Any) -> Sparse:
    """The matrix of each action, one below the other."""
    what = "the observation probabilities"
    listed = isinstance(given, list | tuple) and any(map(is_pandas, given[:1])) and given[0].ndim == 2
    if not (sparse.issparse(given) or listed or is_matrix_list(given)):
        given = numbers(given, what)
    shared = getattr(given, "ndim", 3) < 3
    blocks = [own_matrix(given, what)] * mdp.n_actions if shared else [own_matrix(block, what) for block in given]
    shapes = sorted({block.shape for block in blocks})
    if len(blocks) != mdp.n_actions or len(shapes) != 1 or shapes[0][0] != mdp.n_states:
        found = " or ".join(str(shape if shared else (len(blocks), *shape)) for shape in shapes)
        raise ModelError(
            f"The observation probabilities have shape {found or '(0,)'}. Give O[action, next state, observation], "
            f"of shape ({mdp.n_actions}, {mdp.n_states}, Z), or O[next state, observation] for all actions."
        )
    stacked = sparse.vstack(blocks, format="csr")
    return csr(stacked.data, stacked.indices, stacked.indptr, stacked.shape[1])


def _normalised(sensor: Sparse, mdp: MDP, observations: Names) -> Sparse:
    if (bad := _normalise(sensor)) is None:
        return sensor
    action, state = divmod(bad, mdp.n_states)
    where, row = f"On arriving in state {quoted(mdp.states[state])} by {quoted(mdp.actions[action])}", sensor[[bad]]
    for observation, chance in zip(row.indices, row.data):
        if not chance >= 0:
            name = quoted(observations[observation])
            raise ModelError(f"{where}, the probability of seeing {name} is {chance:.10g}. Give a number from 0 to 1.")
    remedy = "Make them sum to 1." + normalize_advice(row.data, row.sum())
    raise ModelError(f"{where}, the observations' probabilities sum to {row.sum():.10g}, not 1. {remedy}")


def _normalise(rows: Sparse) -> int | None:
    """Makes each row sum to 1, in place, or returns the first that is not nearly a distribution."""
    rows.sum_duplicates()
    rows.eliminate_zeros()
    sums, row = row_sums(rows.data, rows.indptr), row_of_entries(rows)
    bad = ~(np.abs(sums - 1) <= ROW_TOLERANCE + ROUNDING)
    bad[row[rows.data < 0]] = True
    if bad.any():
        return int(bad.argmax())
    rows.data /= np.where(np.abs(sums - 1) <= ROUNDING, 1, sums)[row]
    return None
