"""The gain, bias and limiting distribution of a Markov chain, from its recurrent classes.

For any ``h``, the gain of a class lies between the least and the largest ``r + P h - h`` in it (Odoni's bounds). If the
chain mixes too slowly for those to be tight, the renewal-reward theorem gives the gain: the reward between two visits
to a reference state, divided by the time between them. A transient state averages the classes' gains by the
probabilities of absorption. Gains and `Recurrence.proven_shares` come with proven error bounds.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.backends.size import is_modest
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.bounds import GainBound, enclose_gains, plain_gain_bound
from lpmdp.dp.chain_values import ChainValues, Estimate, chain_values
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.poisson import PoissonEquation
from lpmdp.dp.relative_values import Groups, relative_values
from lpmdp.dp.slow_chains import long_gain_bound
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import visits
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import EPSILON, EVALUATION, TERMS
from lpmdp.verify.proof import Values, Witness


class _ClassGains(NamedTuple):
    gain: Floats
    error: Floats
    bias: Floats
    above: GainBound
    below: GainBound
    is_loose: Mask


class Recurrence:
    """A Markov chain, split into its closed (recurrent) classes and its transient states.

    Attributes
    ----------
    closed
        The recurrent states.
    single
        Whether every run ends up in one and the same class.
    inner, groups, poisson
        The chain on the recurrent states, the class of each, and its equations. They exist only if there are any.
    """

    def __init__(self, chain: BellmanOperator, classes: Ints | None = None):
        """``classes`` numbers the closed classes, with -1 for a transient state, if the caller has done so."""
        classes = chain.graph.end_components()[0] if classes is None else classes
        self.chain, self.closed = chain, classes >= 0
        self.single = classes.max() == 0 and chain.dynamics.termination is None
        if self.closed.any():
            self.groups = Groups(classes[self.closed])
            self.inner = bellman_like(chain, chain.dynamics.restricted(self.closed)[0])
            self.poisson = PoissonEquation(self.inner, self.groups.labels)

    @cached_property
    def entry(self) -> BellmanOperator:
        """The chain that ends on entering a closed class."""
        return bellman_like(self.chain, self.chain.dynamics.ending_at(self.closed))

    def gains(
        self, reward: Floats, error_bound: Floats | float, start: Floats | None = None, bias: Floats | None = None
    ) -> tuple[Estimate, Floats]:
        """Each state's gain, accurate on the scale of the start's, and relative values in the closed classes."""
        n = len(reward)
        closed = self.closed
        if not closed.any():
            return Estimate(np.zeros(n), np.zeros(n)), np.zeros(0)
        reward, error_bound = reward[closed], np.broadcast_to(error_bound, n)[closed]
        found = self._class_gains(reward, error_bound, None, None if bias is None else bias[closed])
        gain, error, bias = found.gain, found.error, found.bias
        if found.is_loose.any() and (elimination := self._cycles.elimination) is not None:
            # Renewal-reward: the gain is the expected reward of one cycle, divided by its expected length.
            earned, earned_error = elimination.values(reward, error_bound)
            length = elimination.steps[self._references]
            exact = earned[self._references] / length
            exact_error = earned_error[self._references] / length + elimination.accuracy * np.abs(exact)
            exact_error *= 1 + 4 * elimination.accuracy  # the length is itself only that accurate
            better = exact_error < error
            gain, error = np.where(better, exact, gain), np.where(better, exact_error, error)
            labels = self.groups.labels
            bias = np.where(better[labels], elimination.values(reward - gain[labels])[0], bias)
        if self.single or closed.all():
            return Estimate(self._by_state(gain), self._by_state(error)), bias
        return chain_values(self.entry, self._by_state(gain), self._by_state(error), start), bias

    def proven_gains(
        self,
        reward: Floats,
        error_bound: Floats | float,
        start: Floats | None = None,
        goal: float | None = None,
        bias: Floats | None = None,
    ) -> Values:
        """`gains` with witnesses for the checker."""
        n, closed = len(reward), self.closed
        ranks = () if closed.all() else (self.chain.graph.distances(closed | self.chain.graph.terminating),)
        if not closed.any():
            nothing = Witness(np.zeros(n), ranks=ranks)
            return Values(nothing.values, nothing, nothing)
        reward, error_bound = reward[closed], np.broadcast_to(error_bound, n)[closed]
        found = self._class_gains(reward, error_bound, goal, None if bias is None else bias[closed])
        gain, above, below = found.gain, found.above, found.below
        if found.is_loose.any():
            above, below = self.tightened(above, error_bound + reward), self.tightened(below, error_bound - reward)
            gain = np.where(found.is_loose, (above.gain - below.gain) / 2, gain)
        payoff, error = self._by_state(gain), self._by_state(np.maximum(above.padded - gain, below.padded + gain))
        if self.single or closed.all():
            carried = Values(payoff, Witness(payoff, error), Witness(-payoff, error))
        else:
            carried = ChainValues(self.entry, payoff, error, start).proven()

        def witness(side: Witness, bound: GainBound, own: Floats) -> Witness:
            """In the closed classes the bound is exactly constant, as it must be in a chain that goes on there."""
            assert side.correction is not None
            bias = np.zeros((len(bound.bias), n))
            bias[:, closed] = bound.bias
            values, correction = (
                _with_constant(side.values, closed, own),
                _with_constant(side.correction, closed, error),
            )
            return Witness(values, correction, bias[0] if len(bias) == 1 else bias, ranks)

        values = np.where(closed, payoff, carried.values)
        return Values(values, witness(carried.above, above, payoff), witness(carried.below, below, -payoff))

    def tightened(self, bound: GainBound, reward: Floats) -> GainBound:
        """A bound on each class's gain, improved by state elimination if that is possible."""
        if (cycles := self._cycles.elimination) is None:
            return bound
        return bound.least(long_gain_bound(self.inner, self.groups, cycles, self._references, reward), self.groups)

    def bias(self, reward: Floats, error_bound: Floats | float = 0.0, proven: bool = True) -> Floats:
        """The expected total of ``r - gain``, which averages to 0 in each closed class.

        Unless ``proven``, that average uses an estimated stationary distribution, which is enough inside a solver.
        """
        (gains, _), relative = self.gains(reward, error_bound)
        excess = reward - gains
        if self.closed.any():
            labels = self.groups.labels
            shares = self._class_shares(np.ones(self.groups.count)).flow if proven else self._stationary
            excess[self.closed] = relative - np.bincount(labels, shares * relative)[labels]
        return chain_values(self.entry, excess).values

    def shares(self, start: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """An estimate of the long-run share of time in each state."""
        closed = self.closed
        shares = np.zeros(len(start))
        if closed.any():
            labels = self.groups.labels
            mass = 1.0 if self.single else np.bincount(labels, visits(self.entry, start, tolerance)[closed])[labels]
            first = None if guess is None else guess[closed]
            shares[closed] = mass * self.poisson.stationary(tolerance, first)
        return shares

    def proven_shares(self, start: Floats, entrywise: bool = False) -> Occupancy:
        """`shares` with a proven error bound."""
        closed = self.closed
        shares = np.zeros(len(start))
        if not closed.any():
            return Occupancy(shares, 0.0)
        mass, mass_error = np.ones(1), 0.0
        if not self.single:
            arrivals, mass_error = proven_visits(self.entry, start, ends=closed, entrywise=entrywise)
            mass = add_up(self.groups.labels, arrivals[closed])
        shares[closed], error = self._class_shares(mass, entrywise)
        return Occupancy(shares, error + mass_error)

    def _class_gains(self, reward: Floats, error_bound: Floats, goal: float | None, bias: Floats | None) -> _ClassGains:
        """Each class's gain by relative value iteration, with Odoni's bounds."""
        groups, inner = self.groups, self.inner
        stopping = StoppingRule(tolerance=0 if is_modest(inner.dynamics) else EVALUATION / 2, residual=(goal or 0) / 2)
        bias = self.poisson.bias(reward, stopping.tolerance, bias)
        choice, gain, bias = relative_values(inner, groups, reward, stopping, bias)
        goal = EVALUATION * np.abs(gain).min() if goal is None else goal
        above, below = enclose_gains(inner, groups, reward, choice, bias, goal, error_bound, self.poisson)
        most, least = (
            plain_gain_bound(inner, groups, error_bound + reward),
            plain_gain_bound(inner, groups, error_bound - reward),
        )
        above, below = above.least(most, groups), below.least(least, groups)
        gain = np.clip(gain.clip(groups.least(reward), groups.greatest(reward)), -below.gain, above.gain)
        error = np.maximum(above.gain - gain, gain + below.gain)
        mixed_signs = (least.gain > 0) & (most.gain > 0)
        cancellation_error = np.where(mixed_signs, TERMS * np.maximum(most.gain, least.gain), 0.0)
        is_loose = error > np.maximum(np.maximum(EVALUATION * np.abs(gain), goal), cancellation_error)
        return _ClassGains(gain, error, bias, above, below, is_loose)

    def _by_state(self, by_class: Floats) -> Floats:
        """Each recurrent state's entry, and 0 in the others unless all end in one class."""
        by_state = np.full(len(self.closed), by_class[0] if self.single else 0.0)
        by_state[self.closed] = by_class[self.groups.labels]
        return by_state

    def _class_shares(self, mass: Floats, entrywise: bool = False) -> Occupancy:
        """The share of time in each recurrent state: its visits in one cycle, scaled to its class's ``mass``."""
        labels = self.groups.labels
        start = np.zeros(len(labels))
        guess = mass[labels] * self._stationary
        start[self._references] = guess[self._references]
        if not start.any():
            return Occupancy(start, float(mass.sum()))
        flow, error = proven_visits(self._cycles, start, guess, entrywise=entrywise)
        totals = np.bincount(labels, flow)
        scales = np.divide(mass, totals, out=np.zeros(len(mass)), where=totals > 0)
        rounding = (len(labels) + 2) * EPSILON * mass.sum()
        return Occupancy(flow * scales[labels], 2 * error * scales.max() + rounding)

    @cached_property
    def _stationary(self) -> Floats:
        """A guess at each class's stationary distribution."""
        return np.nan_to_num(self.poisson.stationary(), nan=1.0)

    @cached_property
    def _references(self) -> Ints:
        """Each class's reference state: the one with the largest estimated share, so that cycles are short."""
        labels = self.groups.labels
        references = np.zeros(self.groups.count, np.intp)
        top = np.flatnonzero(~(self._stationary < self.groups.greatest(self._stationary)[labels]))
        references[labels[top]] = top
        return references

    @cached_property
    def _cycles(self) -> BellmanOperator:
        """The closed classes as a chain that ends when it next enters a reference state."""
        dynamics = self.inner.dynamics
        ending = np.zeros(dynamics.n_states)
        ending[self._references] = 1
        matrix = sp.csr_array(dynamics.matrix @ sp.diags_array(1 - ending))
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return bellman_like(self.inner, Dynamics(matrix, dynamics.offsets, dynamics.matrix @ ending))


def _with_constant(terms: Floats, states: Mask, constant: Floats) -> Floats:
    """Values in one row or several, whose sum is exactly ``constant`` in these states."""
    changed = np.where(states, 0.0, terms)
    np.atleast_2d(changed)[0, states] = constant[states]
    return changed
