"""A partially observed problem with no names attached: the form that both solvers work on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.pomdp.envelope import best_vectors


@dataclass(frozen=True, eq=False)
class Branches:
    """Every belief that can follow some others, one for each action and possible observation.

    Attributes
    ----------
    beliefs
        CSR, a row for each branch.
    source
        Where each one came from: ``row * n_actions + action``.
    observation, chance
        What was seen, and how likely that was.
    """

    beliefs: Sparse
    source: Ints
    observation: Ints
    chance: Floats


@dataclass(frozen=True, eq=False)
class Bracket:
    """What a solver hands back: alpha vectors and their actions for each period, or one set for all, and two bounds."""

    stages: list[tuple[Floats, Ints]]
    lower: float
    upper: float
    stopped_by: str | None
    """``"time limit"``, ``"interrupt"``, ``"size"`` or ``"precision"``, if the search ended before its goal."""


@dataclass(frozen=True, eq=False)
class Process:
    """Rewards to maximise in a hidden chain that never ends and always offers every action.

    Attributes
    ----------
    transitions, sensor
        CSR, with row ``action * n_states + state``: where that state leads, and what is seen on arriving in it.
    rewards
        ``(S, A)``.
    """

    transitions: Sparse
    sensor: Sparse
    rewards: Floats
    discount: float

    @property
    def n_states(self) -> int:
        return int(self.rewards.shape[0])

    @property
    def n_actions(self) -> int:
        return int(self.rewards.shape[1])

    @property
    def n_observations(self) -> int:
        return int(self.sensor.shape[1])

    @cached_property
    def by_action(self) -> list[tuple[Sparse, Sparse]]:
        """Each action's transition matrix and sensor."""
        cuts = [slice(a * self.n_states, (a + 1) * self.n_states) for a in range(self.n_actions)]
        return [(self.transitions[cut], self.sensor[cut]) for cut in cuts]

    @cached_property
    def _side_by_side(self) -> Sparse:
        return sparse.hstack([moves for moves, _ in self.by_action], format="csr")

    def branch_sizes(self, beliefs: Sparse) -> Floats:
        """For each belief, an upper limit on the entries that `branch` would store."""
        sizes = np.bincount(row_of_entries(beliefs), self._fan_out[beliefs.indices], beliefs.shape[0])
        return np.minimum(sizes, float(self.sensor.nnz))

    @cached_property
    def _fan_out(self) -> Floats:
        moves = self._side_by_side
        return np.bincount(row_of_entries(moves), np.diff(self.sensor.indptr)[moves.indices]).astype(float)

    def branch(self, beliefs: Sparse) -> Branches:
        """Bayes' rule for every row of ``beliefs``, action and observation, in time linear in the result."""
        predicted = beliefs @ self._side_by_side
        predicted.sort_indices()
        action, state = np.divmod(predicted.indices, self.n_states)
        joint = self.sensor[predicted.indices]
        joint.data *= predicted.data.repeat(np.diff(joint.indptr))
        joint.eliminate_zeros()
        joint = joint.tocsc()  # a counting sort, after which each branch's entries lie together
        source = (row_of_entries(predicted) * self.n_actions + action)[joint.indices]
        cut = np.zeros(joint.nnz + 1, dtype=bool)
        cut[1:-1] = source[1:] != source[:-1]
        cut[joint.indptr] = True
        offsets = np.flatnonzero(cut).astype(joint.indptr.dtype)
        first = offsets[:-1]
        chance = np.add.reduceat(joint.data, first)
        posterior = (joint.data / chance.repeat(np.diff(offsets)), state[joint.indices], offsets)
        observation = np.searchsorted(joint.indptr, first, side="right") - 1
        return Branches(sparse.csr_array(posterior, (len(first), self.n_states)), source[first], observation, chance)

    def look_ahead(self, beliefs: Sparse, branches: Branches, values: Floats) -> Floats:
        """The worth of each action at each belief, if its branches are worth ``values``."""
        now: Floats = beliefs @ self.rewards
        later = np.bincount(branches.source, branches.chance * values, now.size)
        return now + self.discount * later.reshape(now.shape)

    def best_plans(self, beliefs: Sparse, branches: Branches, later: Floats) -> tuple[Ints, Ints, Floats]:
        """For each belief: its best action, the best of the ``later`` vectors after each observation, and its worth.

        A plan also serves other beliefs, at which more can be seen. There it does what suits a uniform belief.
        """
        best, heights = best_vectors(branches.beliefs, later)
        q = self.look_ahead(beliefs, branches, heights)
        actions = q.argmax(axis=1)
        row, action = np.divmod(branches.source, self.n_actions)
        successors, taken = np.full((len(actions), self.n_observations), -1), action == actions[row]
        successors[row[taken], branches.observation[taken]] = best[taken]
        unseen, anywhere = np.nonzero(successors < 0), self._from_anywhere
        usual = np.zeros((self.n_actions, self.n_observations), dtype=np.intp)
        usual[actions[unseen[0]], unseen[1]] = 1
        needed = np.flatnonzero(usual[anywhere.source, anywhere.observation])
        usual[:] = 0
        usual[anywhere.source[needed], anywhere.observation[needed]] = best_vectors(anywhere.beliefs[needed], later)[0]
        successors[unseen] = usual[actions[unseen[0]], unseen[1]]
        return actions, successors, q.max(axis=1)

    def back_up(self, beliefs: Sparse, branches: Branches, later: Floats) -> tuple[Floats, Ints]:
        """The alpha vectors and actions of the distinct `best_plans`."""
        actions, successors, _ = self.best_plans(beliefs, branches, later)
        rows = distinct_plans(actions, successors)[0]
        return self.plan_values(actions[rows], successors[rows], later), actions[rows]

    @cached_property
    def _from_anywhere(self) -> Branches:
        return self.branch(sparse.csr_array(np.full((1, self.n_states), 1 / self.n_states)))

    def plan_values(self, actions: Ints, successors: Ints, later: Floats) -> Floats:
        """The alpha vector of each plan: take its action, then on seeing ``z`` earn ``later[successors[plan, z]]``."""
        vectors = np.empty((len(actions), self.n_states))
        for action, (moves, sensor) in enumerate(self.by_action):
            if not len(plans := np.flatnonzero(actions == action)):
                continue
            arrival = self.handover(sensor, successors[plans], len(later)) @ later.T.ravel()
            vectors[plans] = self.rewards[:, action] + self.discount * (moves @ arrival.reshape(self.n_states, -1)).T
        return vectors

    def handover(self, sensor: Sparse, successors: Ints, n_later: int) -> Sparse:
        """The chance that arriving in a state under a plan leads to each later plan, both as ``(state, plan)``."""
        count, size = len(successors), self.n_states
        rows = sensor[np.arange(size).repeat(count)]
        state, plan = np.divmod(np.arange(size * count), max(count, 1))
        lengths = np.diff(rows.indptr)
        columns = (state * n_later).repeat(lengths) + successors[plan.repeat(lengths), rows.indices]
        return sparse.csr_array((rows.data, columns, rows.indptr), (size * count, n_later * size))


def row_of_entries(matrix: Sparse) -> Ints:
    """The row of each stored entry of a CSR matrix."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def distinct_plans(actions: Ints, successors: Ints) -> tuple[Ints, Ints]:
    """The first plan of each kind, and the kind of each plan."""
    plans = np.column_stack([actions, successors])
    keys = plans.view(np.dtype((np.void, plans.itemsize * plans.shape[1]))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def fingerprints(beliefs: Sparse) -> Ints:
    """A hash of each belief that ignores its last four digits, so that two routes to one belief nearly always agree."""
    mixed = (beliefs.data.view(np.uint64) + np.uint64(1 << 11)) >> np.uint64(12)
    mixed += beliefs.indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(odd)
    return np.add.reduceat(mixed ^ (mixed >> np.uint64(32)), beliefs.indptr[:-1])
