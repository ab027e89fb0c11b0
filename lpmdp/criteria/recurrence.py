"""The long run of one Markov chain: its closed classes, their gains, and the way into them."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, add_up
from lpmdp.backends.size import is_modest
from lpmdp.bellman.compiled import bellman_like
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.criteria.base import Estimate
from lpmdp.criteria.stationary import chain_values
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.relative_values import Groups, enclose_gains, relative_values
from lpmdp.dp.stopping import StoppingRule
from lpmdp.dp.visits import stationary, visits
from lpmdp.model.dynamics import Dynamics
from lpmdp.tolerances import EPSILON, EVALUATION, TERMS


class Recurrence:
    """A Markov chain, split into its closed classes and the way into them."""

    def __init__(self, chain: BellmanOperator):
        self.chain = chain
        classes, self.closed = chain.graph.end_components()
        self.single = classes.max() == 0 and chain.dynamics.termination is None
        if self.closed.any():
            self.groups = Groups(classes[self.closed])
            self.inner = bellman_like(chain, chain.dynamics.restricted(self.closed)[0])

    @cached_property
    def entry(self) -> BellmanOperator:
        """The chain that ends on entering a closed class."""
        return bellman_like(self.chain, self.chain.dynamics.ending_at(self.closed))

    def gains(
        self,
        reward: Floats,
        error_bound: Floats | float,
        start: Floats | None = None,
        goal: float | None = None,
        bias: Floats | None = None,
    ) -> tuple[Estimate, Floats]:
        """Each state's gain, accurate on the scale of the start's, and relative values in the closed classes."""
        n, closed = len(reward), self.closed
        if not closed.any():
            return Estimate(np.zeros(n), np.zeros(n)), np.zeros(0)
        gain, error, bias = self._class_gains(
            reward[closed], np.broadcast_to(error_bound, n)[closed], goal, None if bias is None else bias[closed]
        )
        if self.single:
            return Estimate(np.full(n, gain[0]), np.full(n, error[0])), bias
        ends = np.zeros((2, n))
        ends[:, closed] = gain[self.groups.labels], error[self.groups.labels]
        return Estimate(*ends) if closed.all() else chain_values(self.entry, ends[0], ends[1], start), bias

    def bias(self, reward: Floats, error_bound: Floats | float = 0.0, proven: bool = True) -> Floats:
        """The expected total of ``r - gain``, which averages to 0 in each closed class.

        A search can do without ``proven`` shares of time to take that average by.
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
        shares, closed = np.zeros(len(start)), self.closed
        if closed.any():
            labels = self.groups.labels
            mass = 1.0 if self.single else np.bincount(labels, visits(self.entry, start, tolerance)[closed])[labels]
            first = None if guess is None else guess[closed]
            shares[closed] = mass * stationary(self.inner.dynamics, labels, max(tolerance, 1e-13), first)
        return shares

    def proven_shares(self, start: Floats, entrywise: bool = False) -> Occupancy:
        """`shares` with a proven error bound."""
        shares, closed = np.zeros(len(start)), self.closed
        if not closed.any():
            return Occupancy(shares, 0.0)
        mass, mass_error = np.ones(1), 0.0
        if not self.single:
            arrivals, mass_error = proven_visits(self.entry, start, ends=closed, entrywise=entrywise)
            mass = add_up(self.groups.labels, arrivals[closed])
        shares[closed], error = self._class_shares(mass, entrywise)
        return Occupancy(shares, error + mass_error)

    def _class_gains(
        self, reward: Floats, error_bound: Floats, goal: float | None, bias: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """Each class's gain and its error bound, and relative values."""
        groups, inner = self.groups, self.inner
        stopping = StoppingRule(tolerance=0 if is_modest(inner.dynamics) else EVALUATION / 2, residual=(goal or 0) / 2)
        only, gain, bias = relative_values(inner, groups, reward, stopping, bias)
        goal = EVALUATION * np.abs(gain).min() if goal is None else goal
        low, high = enclose_gains(inner, groups, reward, only, bias, goal, error_bound)
        least, most = groups.least(reward - error_bound), groups.greatest(reward + error_bound)
        low, high = np.maximum(low, least), np.minimum(high, most)
        gain = np.clip(gain, low, high)
        error = np.maximum(high - gain, gain - low)

        cancelling = TERMS * np.maximum(most, -least) * (least < 0) * (most > 0)
        rough = error > np.maximum(np.maximum(EVALUATION * np.abs(gain), goal), cancelling)
        if not rough.any() or (elimination := self._cycles.elimination) is None:
            return gain, error, bias
        # The gain is what one cycle earns, divided by its length.
        (earned, earned_error), length = elimination.values(reward, error_bound), elimination.steps[self._references]
        exact = earned[self._references] / length
        exact_error = (earned_error[self._references] / length + elimination.accuracy * np.abs(exact)) * 1.01
        better = exact_error < error
        gain, error = np.where(better, exact, gain), np.where(better, exact_error, error)
        return gain, error, np.where(better[groups.labels], elimination.values(reward - gain[groups.labels])[0], bias)

    def _class_shares(self, mass: Floats, entrywise: bool = False) -> Occupancy:
        """The shares of time in the closed states, given each class's in all: the visits of a cycle, rescaled."""
        labels, start = self.groups.labels, np.zeros(len(self.groups.labels))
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
        return np.nan_to_num(stationary(self.inner.dynamics, self.groups.labels), nan=1.0)

    @cached_property
    def _references(self) -> Ints:
        """The state of each class that seems to be visited most."""
        labels, references = self.groups.labels, np.zeros(self.groups.count, np.intp)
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
