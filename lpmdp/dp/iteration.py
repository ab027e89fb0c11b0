"""Value iteration, policy iteration and their kin, for a process that is discounted or ends.

All are one loop: improve the policy, stop if the residual proves the values good enough, and otherwise correct them.
They differ in the correction. Working on residuals makes every round also a round of iterative refinement.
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
_NEAR_NOISE = 1e3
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
        First guesses.
    loops
        Some policies never end. Then ``choice`` must be one that does, and so is the result.
    """
    return _Iteration(bellman, reward, stopping, start, choice if loops else None).run(values, choice)


class _Iteration:
    def __init__(
        self,
        bellman: BellmanOperator,
        reward: Floats,
        stopping: StoppingRule,
        start: Floats | None,
        proper: Ints | None,
    ):
        self.bellman, self.reward, self.stopping, self.start, self.proper = bellman, reward, stopping, start, proper
        self.comm, self.forcing_terms, self.cascaded = bellman.comm, ForcingTerms(bellman, reward, stopping), False
        self.record, self.least, self.free = (-np.inf, 0), np.inf, free_pairs(bellman, reward)
        self.n, self.sweeping = bellman.n_states, stopping.method in SWEEPING
        self.finest = np.inf  # the residual that the smallest value has been found to need
        self.horizon = 1 / (1 - bellman.discount) if bellman.discount < 1 else _FIRST_HORIZON

    def run(self, values: Floats | None, choice: Ints | None) -> tuple[Ints, Floats]:
        bellman, reward, stopping, comm = self.bellman, self.reward, self.stopping, self.comm
        improve, stalled = bellman.improver(reward, self._goal), StagnationTest(stopping.method, self.n)
        closed = bellman.dynamics.termination is None and stopping.tolerance > 0
        choice, values = self._begin(values, choice)
        if self.free is not None and choice is not None:
            choice = choice.copy()
            choice[bellman.dynamics.pair_state[self.free]] = self.free
        for iteration in count():
            new, residual, noise = improve(self._pinned(values), choice)
            high, low = comm.max(residual), comm.min(residual)
            size = max(high, -low)
            spread, goal = (high - low) / 2 if closed else size, self._goal(values)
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
            if stopping.hopeless < np.inf and comm.max(values) > stopping.hopeless:
                break
            if spread <= goal and stopping.everywhere and stopping.tolerance:
                self.finest = self._own_scale_goal(values + closed * (high + low) / 2 * self.horizon, choice, goal)
                goal = min(goal, self.finest)
            if spread <= goal:
                bellman.solver_state.swift |= self.cascaded and iteration <= 1
                if size > goal:  # a constant added to the values takes a constant off the residual
                    values += (high + low) / 2 * self.horizon
                break

            floor = comm.max(noise)
            if fine := size <= _NEAR_NOISE * floor:
                # The large values are done. Smaller ones may not be, so their residuals go on alone.
                if not comm.any(unsettled := np.abs(residual) > np.maximum(noise, max(goal, UNDERFLOW))):
                    if not self.sweeping and (chain := bellman.chain(choice)).exact:
                        values += chain.solve(residual, 0)
                    break
                residual = np.where(unsettled, residual, 0)
                size, floor = comm.max(np.abs(residual)), comm.max(noise[unsettled])
            # A value that tends to 0 never settles on its own scale.
            due = fine or (iteration % 4 == 3 and not self.sweeping and (not changes or iteration > 2 * MANY_ROUNDS))
            if due and (zeros := exact_zeros(bellman, reward, choice, values, 2 * self.horizon * size)) is not None:
                values[zeros] = 0
            elif stalled(size, max(goal, floor), size > _NEAR_NOISE * floor and self._busy(values, size, changes)):
                break
            else:
                self.forcing_terms.note(spread, changes)
                values = self._corrected(values, choice, residual, changes, size, max(goal, floor), floor)
                self.forcing_terms.spread_values(values, self.horizon)
        assert choice is not None
        if self.proper is not None and self.sweeping:
            choice = keep_proper(bellman, reward, choice, self.proper, values)
        return choice, self._pinned(values)

    def _pinned(self, values: Floats) -> Floats:
        """Puts into the values what the graph knows of them."""
        if self.free is not None:
            np.minimum(values, 0, out=values)[self.bellman.dynamics.pair_state[self.free]] = 0
        return values

    def _busy(self, values: Floats, size: float, changes: int) -> bool:
        """Whether there is progress that the residual may not show. In the end better policies raise the values."""
        iteration = self.forcing_terms.round
        if self.sweeping or iteration < MANY_ROUNDS:
            return self.sweeping or changes > 0
        discounted = self.bellman.discount < 1
        if (total := self.comm.sum(values)) - 1e-9 * abs(total) > self.record[0] or (
            discounted and 2 * size < self.least
        ):
            self.record, self.least = (max(total, self.record[0]), iteration), size
        circling = iteration > self.record[1] + 2 * MANY_ROUNDS
        self.bellman.solver_state.circled |= circling and not discounted
        return changes > 0 and not circling

    def _begin(self, values: Floats | None, choice: Ints | None) -> tuple[Ints | None, Floats]:
        bellman, cold = self.bellman, values is None
        values = np.zeros(bellman.dynamics.n_states) if values is None else values.copy()
        if self.sweeping or (bellman.discount == 1 and self.forcing_terms.cascade(values, self.horizon)):
            self.cascaded = cold and not self.sweeping
            return choice, values
        if cold and (faded := self.forcing_terms.discounted_warm_start()) is not None:
            found, values = iterate(
                faded, self.reward, StoppingRule(tolerance=_WARM_START_TOLERANCE), self.start, None, choice
            )
            choice = found if self.proper is None else keep_proper(bellman, self.reward, found, self.proper, values)
            self.proper = None if self.proper is None else choice
            return choice, values
        if cold:
            choice = self.forcing_terms.first_choice() if choice is None else choice
            earned, stopping = self.reward[choice], self.stopping
            enough = max(stopping.tolerance / 1000, stopping.residual / 4 / (self.comm.max(np.abs(earned)) or 1), 1e-12)
            rough, sweeps = self.forcing_terms.evaluation(self.horizon)
            values = bellman.chain(choice).solve(earned, max(enough, rough), sweeps=sweeps)
        elif (
            choice is not None and self.forcing_terms.on and bellman.solver_state.slow and not self.forcing_terms.small
        ):
            # Improving on the values of other rewards would scatter the policy with traps, which are slow to solve.
            residual = bellman.advantages(self.reward, values, choice)[0]
            if self.comm.max(np.abs(residual)) <= self._goal(values):
                return choice, values
            values += bellman.chain(choice).solve(residual, self.forcing_terms.evaluation(self.horizon)[0])
        self.forcing_terms.spread_values(values, self.horizon)
        return choice, values

    def _corrected(
        self, values: Floats, choice: Ints, residual: Floats, changes: int, size: float, goal: float, floor: float
    ) -> Floats:
        bellman, method = self.bellman, self.stopping.method
        if method == "value_iteration":
            return values + residual
        if method == "gauss_seidel":
            self.forcing_terms.sweep(values, 1)
            return values
        chain = bellman.chain(choice)
        if method == "modified_policy_iteration":
            return values + partial_sum(chain, residual, self.stopping.sweeps)
        if chain.exact and changes and size > _NEAR_NOISE**2 * floor:
            return chain.solve(self.reward[choice], 0)  # afresh, so that large old values leave no trace in small ones
        enough, sweeps = self.forcing_terms.evaluation(self.horizon)
        correction = chain.solve(
            residual, max(goal / size / 4 * self.forcing_terms.caution, enough, 1e-10), sweeps=sweeps
        )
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
        return max(least, min(stopping.tolerance * scale / (2.5 * self.horizon), self.finest))

    def _own_scale_goal(self, values: Floats, choice: Ints, residual: float) -> float:
        """The residual that proves the smallest value good enough on its own scale, given the present one."""
        sizes = np.maximum(np.abs(values), np.abs(self.reward[choice]))
        if (zeros := exact_zeros(self.bellman, self.reward, choice, values, 2 * self.horizon * residual)) is not None:
            sizes[zeros] = 0
        least = -self.comm.highest(-float(sizes.min(where=sizes > 0, initial=np.inf)))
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
    """If every discounted reward is a cost: a pair for each state that can avoid them all, if there may be many.

    Iteration would bring those values ever nearer to 0, and on the way each new scale would reorder the actions.
    """
    if bellman.discount == 1 or not bellman.has_choices or bellman.comm.size > 1 or is_modest(bellman.dynamics):
        return None
    if reward.max() != 0 or np.count_nonzero(idle := reward == 0) < bellman.n_states / 100:
        return None
    return bellman.graph.staying(idle)


def exact_zeros(
    bellman: BellmanOperator, reward: Floats, choice: Ints, values: Floats, error: Floats | float
) -> Ints | None:
    """The states that the policy's graph shows to earn nothing, if a value within ``error`` of 0 says otherwise."""
    earning, comm = reward[choice] != 0, bellman.comm
    if comm.all(earning) or not comm.any(~earning & (values != 0) & (np.abs(values) <= error)):
        return None
    zeros = np.flatnonzero(~bellman.graph.reaching(earning, bellman.graph.pair_mask(choice)))
    return zeros if comm.any(values[zeros]) else None
