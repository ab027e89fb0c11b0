"""Value iteration, Gauss-Seidel, and modified, exact and inexact policy iteration, for discounted or total reward.

All solve ``v = T v = max_a (r + discount * P v)`` in one loop: improve the policy, stop if the residual ``T v - v`` is
small enough, and otherwise correct the values. With a discount, no value errs by more than
``max |T v - v| / (1 - discount)``.

They differ in the correction: the residual itself, a sweep, a truncated Neumann series, or a solve of
``(I - discount * P) d = T v - v``. Working on residuals makes every round also a round of iterative refinement.
"""

from itertools import count

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_modest
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.forcing import MANY_ROUNDS, ForcingTerms
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.stopping import SWEEPING, StagnationTest, StoppingRule, partial_sum
from lpmdp.errors import ConvergenceError, ModelError
from lpmdp.tolerances import SMALL_VALUES, UNDERFLOW

_FIRST_HORIZON = 400.0  # how many steps an episode is taken to last, until a solve shows more
_NEAR_NOISE = 1e3  # a residual within this factor of its rounding error is treated state by state
_HUGE_REWARD = 1e250  # with less, only an episode of over 1e40 steps overflows
_WARM_START_TOLERANCE = 1.0  # the tolerance of a discounted solve that only finds a first policy


def iterate(
    bellman: BellmanOperator,
    reward: Floats,
    stopping: StoppingRule,
    start: Floats | None = None,
    values: Floats | None = None,
    choice: Ints | None = None,
    loops: bool = False,
) -> tuple[Ints, Floats]:
    """An optimal choice of pair in each state, and the optimal values.

    With a discount, no value errs by more than the largest residual over ``1 - discount``, and that bound stops the
    loop. Without one the horizon is estimated here, and `lpmdp.dp.bounds.enclose` supplies the proof.

    Parameters
    ----------
    start
        The weights by which the tolerance is relative to the values. By default it is relative to the largest.
    values, choice
        Initial guesses.
    loops
        Some policies are improper: they may never end. Then ``choice`` must be proper, and so is the result.
    """
    return _Iteration(bellman, reward, stopping, start, choice if loops else None).run(values, choice)


class _Iteration:
    """One run of `iterate`. ``proper`` is the latest proper policy, or ``None`` if every policy is proper."""

    def __init__(
        self,
        bellman: BellmanOperator,
        reward: Floats,
        stopping: StoppingRule,
        start: Floats | None,
        proper: Ints | None,
    ):
        self.bellman, self.reward, self.stopping, self.start, self.proper = bellman, reward, stopping, start, proper
        self.comm = bellman.comm
        self.n = bellman.n_states
        self.sweeping = stopping.method in SWEEPING
        self.forcing_terms = ForcingTerms(bellman, reward, stopping)
        self.free = free_pairs(bellman, reward)
        self.began_topologically = False
        # The largest sum of the values so far, and the round and the residual at which progress was last seen.
        self.best_total = -np.inf
        self.progress_round = 0
        self.progress_residual = np.inf
        self.smallest_goal = np.inf  # the residual that the smallest value has been found to need
        self.horizon = 1 / (1 - bellman.discount) if bellman.discount < 1 else _FIRST_HORIZON

    def run(self, values: Floats | None, choice: Ints | None) -> tuple[Ints, Floats]:
        bellman, reward, stopping, comm = self.bellman, self.reward, self.stopping, self.comm
        improve = bellman.improver(reward, self._goal)
        stalled = StagnationTest(stopping.method, self.n)
        # If no pair terminates, a constant in the residual can be extrapolated away, so only its span counts.
        use_span = bellman.dynamics.termination is None and stopping.tolerance > 0
        choice, values = self._initial_guess(values, choice)
        if self.free is not None and choice is not None:
            choice = choice.copy()
            choice[bellman.dynamics.pair_state[self.free]] = self.free
        for iteration in count():
            new, residual, noise = improve(self._pinned(values), choice)
            high, low = comm.max(residual), comm.min(residual)
            size = max(high, -low)
            spread = (high - low) / 2 if use_span else size
            goal = self._goal(values)
            self._report(values, low, high, spread)
            if stopping.weights is not None and comm.sum(stopping.weights * np.abs(residual)) <= stopping.residual:
                goal = size
            changes = self.n if choice is None else comm.count(new != choice)
            if self.proper is not None and changes and not self.sweeping:
                self.proper = keep_proper(bellman, reward, new, self.proper, values)
                if self.proper is not new:
                    new, residual = self.proper, bellman.advantages(reward, values, self.proper)[0]
                    changes = comm.count(new != choice)
            choice = new
            if stopping.give_up_above < np.inf and comm.max(values) > stopping.give_up_above:
                break
            if spread <= goal and stopping.everywhere and stopping.tolerance:
                shift = (high + low) / 2 * self.horizon if use_span else 0.0
                self.smallest_goal = self._own_scale_goal(values + shift, choice, goal)
                goal = min(goal, self.smallest_goal)
            if spread <= goal:
                bellman.solver_state.solved_topologically |= self.began_topologically and iteration <= 1
                if size > goal:  # a constant added to the values takes a constant off the residual
                    values += (high + low) / 2 * self.horizon
                break

            floor = comm.max(noise)
            near_noise = size <= _NEAR_NOISE * floor
            if near_noise:
                # The large values have converged. Smaller ones may not have, so only their residuals are corrected.
                unsettled = np.abs(residual) > np.maximum(noise, max(goal, UNDERFLOW))
                if not comm.any(unsettled):
                    if not self.sweeping and (chain := bellman.policy_system(choice)).exact:
                        values += chain.solve(residual, 0)
                    break
                residual = np.where(unsettled, residual, 0)
                size, floor = comm.max(np.abs(residual)), comm.max(noise[unsettled])
            # A value that tends to 0 never converges on its own scale, so the graph is searched for exact zeros.
            due = iteration % 4 == 3 and not self.sweeping and (not changes or iteration > 2 * MANY_ROUNDS)
            zeros = exact_zeros(bellman, reward, choice, values, 2 * self.horizon * size) if near_noise or due else None
            if zeros is not None:
                values[zeros] = 0
            elif stalled(
                size, max(goal, floor), size > _NEAR_NOISE * floor and self._is_progressing(values, size, changes)
            ):
                break
            else:
                self.forcing_terms.record_round(spread, changes)
                values = self._corrected(values, choice, residual, changes, size, max(goal, floor), floor)
                self.forcing_terms.propagate_values(values, self.horizon)
        assert choice is not None
        if self.proper is not None and self.sweeping:
            choice = keep_proper(bellman, reward, choice, self.proper, values)
        return choice, self._pinned(values)

    def _pinned(self, values: Floats) -> Floats:
        """Imposes, in place, what `free_pairs` has shown: no value is positive, and those states are worth 0."""
        if self.free is not None:
            np.minimum(values, 0, out=values)
            values[self.bellman.dynamics.pair_state[self.free]] = 0
        return values

    def _is_progressing(self, values: Floats, size: float, changes: int) -> bool:
        """Whether there is progress that the residual may not show.

        Changes of action count as progress only while the values keep rising, or a discounted residual keeps halving.
        Otherwise the policies are cycling.
        """
        iteration = self.forcing_terms.round
        if self.sweeping or iteration < MANY_ROUNDS:
            return self.sweeping or changes > 0
        discounted = self.bellman.discount < 1
        total = self.comm.sum(values)
        rising = total - 1e-9 * abs(total) > self.best_total
        if rising or (discounted and 2 * size < self.progress_residual):
            self.best_total = max(total, self.best_total)
            self.progress_round, self.progress_residual = iteration, size
        cycling = iteration > self.progress_round + 2 * MANY_ROUNDS
        self.bellman.solver_state.cycled |= cycling and not discounted
        return changes > 0 and not cycling

    def _initial_guess(self, values: Floats | None, choice: Ints | None) -> tuple[Ints | None, Floats]:
        """The policy and values from which the loop starts, given the caller's guesses."""
        bellman = self.bellman
        cold = values is None
        values = np.zeros(bellman.dynamics.n_states) if values is None else values.copy()
        if self.sweeping or (bellman.discount == 1 and self.forcing_terms.topological_sweeps(values, self.horizon)):
            self.began_topologically = cold and not self.sweeping
            return choice, values
        if cold and (discounted_bellman := self.forcing_terms.discounted_warm_start()) is not None:
            loose = StoppingRule(tolerance=_WARM_START_TOLERANCE)
            found, values = iterate(discounted_bellman, self.reward, loose, self.start, None, choice)
            choice = found if self.proper is None else keep_proper(bellman, self.reward, found, self.proper, values)
            self.proper = None if self.proper is None else choice
            return choice, values
        if cold:
            choice = self.forcing_terms.first_choice() if choice is None else choice
            earned, stopping = self.reward[choice], self.stopping
            scale = self.comm.max(np.abs(earned)) or 1
            sufficient = max(stopping.tolerance / 1000, stopping.residual / 4 / scale, 1e-12)
            forcing, sweeps = self.forcing_terms.forcing_term(self.horizon)
            values = bellman.policy_system(choice).solve(earned, max(sufficient, forcing), sweeps=sweeps)
        elif (
            choice is not None
            and self.forcing_terms.enabled
            and bellman.solver_state.slow
            and not self.forcing_terms.small
        ):
            # The values given may be for other rewards. A policy greedy for them would have many nearly closed sets,
            # which are slow to solve, so the given policy is evaluated first.
            residual = bellman.advantages(self.reward, values, choice)[0]
            if self.comm.max(np.abs(residual)) <= self._goal(values):
                return choice, values
            values += bellman.policy_system(choice).solve(residual, self.forcing_terms.forcing_term(self.horizon)[0])
        self.forcing_terms.propagate_values(values, self.horizon)
        return choice, values

    def _corrected(
        self, values: Floats, choice: Ints, residual: Floats, changes: int, size: float, goal: float, floor: float
    ) -> Floats:
        """The values after the method's correction. ``size`` is the largest residual, and ``floor`` its rounding."""
        bellman, method = self.bellman, self.stopping.method
        if method == "value_iteration":
            return values + residual
        if method == "gauss_seidel":
            self.forcing_terms.sweep(values, 1)
            return values
        chain = bellman.policy_system(choice)
        if method == "modified_policy_iteration":
            return values + partial_sum(chain, residual, self.stopping.sweeps)
        if chain.exact and changes and size > _NEAR_NOISE**2 * floor:
            return chain.solve(self.reward[choice], 0)  # afresh, so that large old values leave no trace in small ones
        forcing, sweeps = self.forcing_terms.forcing_term(self.horizon)
        reduction = max(goal / size / 4 * self.forcing_terms.tightening, forcing, 1e-10)
        correction = chain.solve(residual, reduction, sweeps=sweeps)
        if bellman.discount == 1:
            self.horizon = max(self.horizon, 4 * self.comm.max(np.abs(correction)) / size)
        return values + correction

    def _goal(self, values: Floats) -> float:
        """The residual that proves the values good enough, with a margin for the certifier's rounding."""
        stopping, start = self.stopping, self.start
        least = stopping.residual if stopping.weights is None else 0.0
        if not stopping.tolerance:
            return least
        scale = self.comm.max(np.abs(values)) if start is None else self.comm.sum(start * np.abs(values))
        return max(least, min(stopping.tolerance * scale / (2.5 * self.horizon), self.smallest_goal))

    def _own_scale_goal(self, values: Floats, choice: Ints, residual: float) -> float:
        """The residual that proves the smallest value good enough on its own scale, given the present one."""
        sizes = np.maximum(np.abs(values), np.abs(self.reward[choice]))
        if (zeros := exact_zeros(self.bellman, self.reward, choice, values, 2 * self.horizon * residual)) is not None:
            sizes[zeros] = 0
        least = self.comm.min(np.where(sizes > 0, sizes, np.inf))
        return max(SMALL_VALUES * self.stopping.tolerance * least / (2.5 * self.horizon), UNDERFLOW)

    def _report(self, values: Floats, low: float, high: float, spread: float) -> None:
        if not max(high, -low) < 1e290:
            if self.comm.max(np.abs(self.reward)) > _HUGE_REWARD:
                raise ModelError("The values are too large for float64. Divide the rewards by a constant.")
            raise ConvergenceError(
                "A policy passes between some states so rarely, or lasts so long, that its values are beyond float64. "
                "Use Horizon(periods), or Discounted with a discount of at most 0.9999."
            )
        if not self.stopping.final:
            monitor.check()
        elif self.bellman.discount == 1 or self.start is None:
            monitor.report(spread * self.horizon)
        else:
            centre = self.comm.sum(self.start * values)
            rounding = 4 * self.bellman.rounding * (self.comm.max(np.abs(values)) + max(high, -low))
            below, above = (min(low, 0) - rounding) * self.horizon, (max(high, 0) + rounding) * self.horizon
            monitor.report(spread * self.horizon, (centre + below, centre + above))


def free_pairs(bellman: BellmanOperator, reward: Floats) -> Ints | None:
    """In a large discounted model with no positive reward: a pair for each state that can avoid all costs for ever.

    Those states are worth exactly 0. Iteration would only bring their values ever nearer to it, and each new scale
    would reorder the actions. Returns ``None`` if few pairs are free, or the model is not of that kind.
    """
    if bellman.discount == 1 or not bellman.has_choices or bellman.comm.size > 1 or is_modest(bellman.dynamics):
        return None
    if reward.max() != 0:
        return None
    costless = reward == 0
    if np.count_nonzero(costless) < bellman.n_states / 100:
        return None
    return bellman.graph.staying(costless)


def exact_zeros(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats | float
) -> Ints | None:
    """The states from which the policy reaches no reward, or ``None`` if none of their values needs setting to 0.

    The graph is searched only if some state with no reward has a non-zero value within ``error`` of 0.
    """
    earning, comm = reward[choice] != 0, bellman.comm
    if comm.all(earning) or not comm.any(~earning & (values != 0) & (np.abs(values) <= error)):
        return None
    zeros = np.flatnonzero(~bellman.graph.reaching(earning, bellman.graph.pair_mask(choice)))
    return zeros if comm.any(values[zeros]) else None
