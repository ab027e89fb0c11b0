"""The stationary distribution ``d = d P`` of a Markov chain, and its Poisson equation ``g + h = r + P h``.

Both systems are singular. Each is solved by iterative refinement with the one matrix ``I - discount * P``, for a
discount just below 1, so a single factorisation serves the distribution and the bias of every reward. A round leaves
about ``(1 - discount) * T`` of the error, where ``T`` is the time that the chain takes to mix. For the distribution
this is inverse iteration. No result comes with an error bound: `lpmdp.formulations.recurrence` proves those.

A state that is seldom left, as with rates of very different sizes, would make ``T`` long and its row of the matrix
tiny. So the matrix is that of a hastened chain, which makes the same moves and waits less between them.
"""

from functools import cached_property

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask, add_up
from lpmdp.backends.size import is_tiny
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.forcing import SOLVE_MARGIN
from lpmdp.tolerances import NOISE

DISCOUNT_GAP, LAST_DISCOUNT_GAP = 2.0**-36, 2.0**-52
"""The usual and the least ``1 - discount``. The usual one leaves five digits of the last pivot."""

_TRAPPED = 1e-3 / DISCOUNT_GAP  # steps to a likely state: with fewer, each round of refinement gains three digits
_ROUNDS = 60  # halving the error in each would reach rounding
_GAP_STEP = 256  # divides 1 - discount after a slow round: two steps lead from the usual gap to the last
_SLOW = 0.1  # a round that leaves more of the error is held up by its discount
_REDUCTIONS = (1e-6, 1e-2)  # the range for one step of inverse iteration, whose residual says little about its error
_ROUGH = 1e-3  # the error of a distribution that only centres a right-hand side
_SETTLED = 1e-13  # a change in a distribution that is mere rounding, summed over its states
_LEAST_SHARE = 1e-30  # added to a guess, so that every class has some weight


class PoissonEquation:
    """For an undiscounted chain that never ends.

    ``classes`` labels its closed classes, and then every state must be in one. By default there is taken to be one
    class, and other states may be transient.
    """

    def __init__(self, chain: BellmanOperator, classes: Ints | None = None):
        self.chain, self._states = chain, np.arange(chain.n_states)
        self._classes = np.zeros(chain.n_states, np.intp) if classes is None else classes
        self._shares: Floats | None = None
        self._tolerance = np.inf  # to which the shares are known

    @cached_property
    def _hastened(self) -> tuple[BellmanOperator, Floats | float]:
        """That chain, and how many of this one's steps each of its steps takes."""
        chain, dynamics = self.chain, self.chain.dynamics
        if is_tiny(dynamics) or (waits := dynamics.waits) is None:
            return chain, 1.0
        hastened = type(chain)(dynamics.hastened(waits), 1.0, chain.solver_state)
        hastened.solves = chain.solves
        return hastened, waits

    @cached_property
    def _discounted(self) -> BellmanOperator:
        return self._hastened[0].with_discount(1 - DISCOUNT_GAP)

    def stationary(self, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """Each class's stationary distribution, to within about ``tolerance`` in sum."""
        tolerance = float(np.clip(tolerance, _SETTLED, _ROUGH))
        if self._shares is None or tolerance < self._tolerance:
            first = guess if self._shares is None else self._shares
            self._shares, self._tolerance = self._inverse_iteration(tolerance, first), tolerance
        return self._shares

    def gains(self, reward: Floats) -> Floats:
        """The average of the reward in each state's class."""
        return self._sums(self.stationary(_ROUGH) * reward)

    def bias(self, reward: Floats, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        """Relative values for which ``r + P h - h`` varies by at most ``tolerance`` of the reward's average size.

        If rounding or a very slow chain prevents that, they are the best that were found.
        """
        system, improve = self._discounted.policy_system(self._states), self.chain.improver(reward)
        goal = tolerance * self.gains(np.abs(reward)).min() / 2
        bias = best = np.zeros(len(reward)) if guess is None else guess
        least, waits = np.inf, self._hastened[1]
        for rounds in range(_ROUNDS):
            monitor.check()
            _, residual, noise = improve(bias, self._states)
            residual -= self.gains(residual)
            size = float((np.abs(residual) - noise).max())
            if not size < least / 2:
                return bias if size < least else best
            if size <= goal + self.gains(noise).max():
                break
            if rounds:  # a first guess may have a smaller residual than any solution, and still say nothing
                best, least = bias, size
            by_move = residual * waits
            bias = bias + system.solve(by_move, goal / size / SOLVE_MARGIN * _largest(residual) / _largest(by_move))
            bias -= self.gains(bias)  # the states that matter are then near 0, and keep their digits
        return bias

    def response(self, inflow: Floats, reduction: float) -> Floats:
        """The change in the distribution that a further inflow causes, which must sum to 0 in each class."""
        change = self._discounted.policy_system(self._states).solve(inflow, reduction, transposed=True)
        change = change * self._hastened[1]
        return change - self.stationary(_ROUGH) * self._sums(change)

    @cached_property
    def trapped(self) -> Mask:
        """The states that take over `_TRAPPED` waits to reach the likeliest one, or never do. It needs one class.

        For a reward of 1 in that state alone, the bias falls by the gain for each expected step that leads there.
        """
        likeliest = self.stationary(_ROUGH).argmax()
        reward = 1.0 * (self._states == likeliest)
        bias = self.bias(reward, _SLOW)
        residual = self.chain.advantages(reward, bias)[0]
        gain = self.gains(reward)
        steps = _TRAPPED * np.max(self._hastened[1])
        trapped: Mask = ~(bias[likeliest] - bias <= steps * gain) | ~(residual >= gain / 2)
        return trapped

    def _sums(self, terms: Floats) -> Floats:
        """The sum over each state's class."""
        if not self._classes.any():
            return np.full(len(terms), terms.sum())
        return add_up(self._classes, terms)[self._classes]

    def _inverse_iteration(self, tolerance: float, guess: Floats | None) -> Floats:
        shares = np.ones(len(self._states)) if guess is None else guess + _LEAST_SHARE
        if self._classes.max() == len(shares) - 1:
            return np.ones(len(shares))
        waits = self._hastened[1]
        shares = shares if guess is None else shares / waits
        shares /= self._sums(shares)

        def by_time(by_move: Floats) -> Floats:
            return by_move if isinstance(waits, float) else by_move * waits / self._sums(by_move * waits)

        # Dense elimination is accurate however singular the system is.
        bellman = self.chain if is_tiny(self.chain.dynamics) else self._discounted
        last_change, reduction = np.inf, 1.0
        for _ in range(_ROUNDS):
            monitor.check()
            system, gap = bellman.policy_system(self._states), 1 - bellman.discount
            if system.exact:
                new = np.abs(system.solve(shares, 0, transposed=True))
            else:
                imbalance = system.step(shares, transposed=True) / bellman.discount - shares
                if np.abs(imbalance).sum() <= NOISE * shares.sum():
                    break
                imbalance -= shares * self._sums(imbalance)
                reduction = float(np.clip(_SLOW * tolerance / (min(last_change, 1) * reduction), *_REDUCTIONS))
                new = np.maximum(shares + system.solve(imbalance, reduction, transposed=True), 0)
            if not (np.isfinite(new).all() and (sums := self._sums(new)).all()):  # the solve has broken down
                break
            new /= sums
            change = self._sums(np.abs(by_time(new) - by_time(shares))).max()
            shares = new
            if change <= tolerance or (change > last_change / 2 and gap <= LAST_DISCOUNT_GAP):
                break
            if change > _SLOW * last_change and gap > LAST_DISCOUNT_GAP:
                bellman = bellman.with_discount(1 - gap / _GAP_STEP)
            last_change = change
        return by_time(shares)


def _largest(array: Floats) -> float:
    return float(max(array.max(), -array.min()))
