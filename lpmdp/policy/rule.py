"""A decision rule: a stationary policy as arrays of pair numbers, with no names attached."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.model.dynamics import Dynamics


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """The pairs that a policy plays, in ascending order, at least one in each state.

    A randomised rule also has each pair's probability in ``weights`` and its state in ``owners``.
    """

    pairs: Ints
    weights: Floats | None = None
    owners: Ints | None = None

    @classmethod
    def proportional(cls, pairs: Ints, amounts: Floats, states: Ints) -> Self:
        """Plays each pair in proportion to its amount. Every state needs a pair with a positive amount."""
        played = amounts > 0
        pairs, amounts, states = pairs[played].astype(np.intp), amounts[played], states[played]
        if len(pairs) == states[-1] + 1:
            return cls(pairs)
        return cls(pairs, amounts / np.bincount(states, amounts)[states], states)

    @property
    def n_states(self) -> int:
        return len(self.pairs) if self.owners is None else int(self.owners[-1]) + 1

    @property
    def states(self) -> Ints:
        """The state of each played pair."""
        return np.arange(len(self.pairs)) if self.owners is None else self.owners

    @property
    def probabilities(self) -> Floats:
        """The probability of each played pair."""
        return np.ones(len(self.pairs)) if self.weights is None else self.weights

    def mean(self, per_played_pair: Floats) -> Floats:
        """The expectation in each state, of one number for each played pair or of a row of them."""
        if self.weights is None:
            return per_played_pair
        if per_played_pair.ndim > 1:
            entries = self.weights, np.arange(len(self.pairs)), self.states.searchsorted(np.arange(self.n_states + 1))
            means: Floats = sp.csr_array(entries) @ per_played_pair
            return means
        return add_up(self.states, self.weights * per_played_pair)

    def spread(self, per_state: Floats) -> Floats:
        """Each state's amount, shared among the pairs that it plays."""
        return per_state if self.weights is None else self.weights * per_state[self.owners]

    def likeliest(self) -> Ints:
        """The most probable pair in each state."""
        if self.weights is None:
            return self.pairs
        firsts = np.flatnonzero(np.diff(self.states, prepend=-1))
        top = self.weights == np.maximum.reduceat(self.weights, firsts)[self.owners]
        return np.maximum.reduceat(np.where(top, self.pairs, -1), firsts)

    def block(self, number: int, n_states: int, n_pairs: int) -> "DecisionRule":
        """One block, such as a period, of a rule over several copies of a model."""
        first, last = np.searchsorted(self.pairs, [number * n_pairs, (number + 1) * n_pairs])
        pairs = self.pairs[first:last] - number * n_pairs
        if self.weights is None or last - first == n_states:
            return DecisionRule(pairs)
        return DecisionRule(pairs, self.weights[first:last], self.states[first:last] - number * n_states)

    @staticmethod
    def joined(blocks: "list[DecisionRule]", n_pairs: int) -> "DecisionRule":
        """The inverse of `block`."""
        pairs = np.concatenate([block.pairs + number * n_pairs for number, block in enumerate(blocks)])
        if all(block.weights is None for block in blocks):
            return DecisionRule(pairs)
        states = np.concatenate([block.states + number * block.n_states for number, block in enumerate(blocks)])
        return DecisionRule(pairs, np.concatenate([block.probabilities for block in blocks]), states)

    def chain(self, dynamics: Dynamics) -> Dynamics:
        """The Markov chain that the rule induces, as a model with one action in each state."""
        n = dynamics.n_states
        matrix = dynamics.rows(self.pairs)
        if self.weights is not None:
            firsts = np.searchsorted(self.states, np.arange(n + 1))
            data = matrix.data * self.weights.repeat(np.diff(matrix.indptr))
            matrix = sp.csr_array((data, matrix.indices, matrix.indptr[firsts]), shape=(n, matrix.shape[1]))
            matrix.sum_duplicates()
        termination = None if dynamics.termination is None else self.mean(dynamics.termination[self.pairs])
        return Dynamics(matrix, np.arange(n + 1), termination, dynamics.comm)
