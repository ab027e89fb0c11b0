"""Value iteration, policy iteration and their kin, for a process that is discounted or ends.

All are one loop: improve the policy, stop if the residual proves the values good enough, and otherwise correct them.
They differ in the correction. Working on residuals makes every round also a round of iterative refinement.
"""

from itertools import count

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats, Ints
from lpmdp.dp.hurrying import MANY_ROUNDS, Hurry
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.search import SWEEPING, Search, Stall, partial_sum
from lpmdp.engine.bellman import Engine
from lpmdp.engine.size import is_modest
from lpmdp.errors import ConvergenceError, ModelError
from lpmdp.tolerances import SMALL_VALUES, UNDERFLOW

_FIRST_HORIZON = 400.0  # how many steps an episode is taken to last, until a solve shows more
_NEAR_NOISE = 1e3
_HUGE_REWARD = 1e250  # with less, only an episode of over 1e40 steps overflows
_REHEARSED = 1.0  # the tolerance of a discounted solve that only finds a first policy


def iterate(
    engine: Engine,
    reward: Floats,
    search: Search,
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
    return _Iteration(engine, reward, search, start, choice if loops else None).run(values, choice)


class _Iteration:
    def __init__(self, engine: Engine, reward: Floats, search: Search, start: Floats | None, proper: Ints | None):
        self.engine, self.reward, self.search, self.start, self.proper = engine, reward, search, start, proper
        self.team, self.hurry, self.cascaded = engine.team, Hurry(engine, reward, search), False
        self.record, self.least, self.free = (-np.inf, 0), np.inf, free_pairs(engine, reward)
        self.n, self.sweeping = engine.n_states, search.method in SWEEPING
        self.finest = np.inf  # the residual that the smallest value has been found to need
        self.horizon = 1 / (1 - engine.discount) if engine.discount < 1 else _FIRST_HORIZON

    def run(self, values: Floats | None, choice: Ints | None) -> tuple[Ints, Floats]:
        engine, reward, search, team = self.engine, self.reward, self.search, self.team
        improve, stalled = engine.improver(reward, self._goal), Stall(search.method, self.n)
        closed = engine.dynamics.leak is None and search.tolerance > 0
        choice, values = self._begin(values, choice)
        if self.free is not None and choice is not None:
            choice = choice.copy()
            choice[engine.dynamics.owner[self.free]] = self.free
        for iteration in count():
            new, residual, noise = improve(self._pinned(values), choice)
            high, low = team.max(residual), team.min(residual)
            size = max(high, -low)
            spread, goal = (high - low) / 2 if closed else size, self._goal(values)
            self._report(values, low, high, spread)
            if search.weights is not None and team.sum(search.weights * np.abs(residual)) <= search.residual:
                goal = size
            changes = self.n if choice is None else team.count(new != choice)
            if self.proper is not None and changes and not self.sweeping:
                self.proper = keep_proper(engine, reward, new, self.proper, values)
                if self.proper is not new:
                    new, residual = self.proper, engine.advantages(reward, values, self.proper)[0]
                    changes = team.count(new != choice)
            choice = new
            if search.hopeless < np.inf and team.max(values) > search.hopeless:
                break
            if spread <= goal and search.everywhere and search.tolerance:
                self.finest = self._own_scale_goal(values + closed * (high + low) / 2 * self.horizon, choice, goal)
                goal = min(goal, self.finest)
            if spread <= goal:
                engine.experience.swift |= self.cascaded and iteration <= 1
                if size > goal:  # a constant added to the values takes a constant off the residual
                    values += (high + low) / 2 * self.horizon
                break

            floor = team.max(noise)
            if fine := size <= _NEAR_NOISE * floor:
                # The large values are done. Smaller ones may not be, so their residuals go on alone.
                if not team.any(unsettled := np.abs(residual) > np.maximum(noise, max(goal, UNDERFLOW))):
                    if not self.sweeping and (chain := engine.chain(choice)).exact:
                        values += chain.solve(residual, 0)
                    break
                residual = np.where(unsettled, residual, 0)
                size, floor = team.max(np.abs(residual)), team.max(noise[unsettled])
            # A value that tends to 0 never settles on its own scale.
            due = fine or (iteration % 4 == 3 and not self.sweeping and (not changes or iteration > 2 * MANY_ROUNDS))
            if due and (zeros := exact_zeros(engine, reward, choice, values, 2 * self.horizon * size)) is not None:
                values[zeros] = 0
            elif stalled(size, max(goal, floor), size > _NEAR_NOISE * floor and self._busy(values, size, changes)):
                break
            else:
                self.hurry.note(spread, changes)
                values = self._corrected(values, choice, residual, changes, size, max(goal, floor), floor)
                self.hurry.spread_values(values, self.horizon)
        assert choice is not None
        if self.proper is not None and self.sweeping:
            choice = keep_proper(engine, reward, choice, self.proper, values)
        return choice, self._pinned(values)

    def _pinned(self, values: Floats) -> Floats:
        """Puts into the values what the graph knows of them."""
        if self.free is not None:
            np.minimum(values, 0, out=values)[self.engine.dynamics.owner[self.free]] = 0
        return values

    def _busy(self, values: Floats, size: float, changes: int) -> bool:
        """Whether there is progress that the residual may not show. In the end better policies raise the values."""
        iteration = self.hurry.round
        if self.sweeping or iteration < MANY_ROUNDS:
            return self.sweeping or changes > 0
        discounted = self.engine.discount < 1
        if (total := self.team.sum(values)) - 1e-9 * abs(total) > self.record[0] or (
            discounted and 2 * size < self.least
        ):
            self.record, self.least = (max(total, self.record[0]), iteration), size
        circling = iteration > self.record[1] + 2 * MANY_ROUNDS
        self.engine.experience.circled |= circling and not discounted
        return changes > 0 and not circling

    def _begin(self, values: Floats | None, choice: Ints | None) -> tuple[Ints | None, Floats]:
        engine, cold = self.engine, values is None
        values = np.zeros(engine.dynamics.n_states) if values is None else values.copy()
        if self.sweeping or (engine.discount == 1 and self.hurry.cascade(values, self.horizon)):
            self.cascaded = cold and not self.sweeping
            return choice, values
        if cold and (faded := self.hurry.rehearsal()) is not None:
            found, values = iterate(faded, self.reward, Search(tolerance=_REHEARSED), self.start, None, choice)
            choice = found if self.proper is None else keep_proper(engine, self.reward, found, self.proper, values)
            self.proper = None if self.proper is None else choice
            return choice, values
        if cold:
            choice = self.hurry.first_choice() if choice is None else choice
            earned, search = self.reward[choice], self.search
            enough = max(search.tolerance / 1000, search.residual / 4 / (self.team.max(np.abs(earned)) or 1), 1e-12)
            rough, sweeps = self.hurry.evaluation(self.horizon)
            values = engine.chain(choice).solve(earned, max(enough, rough), sweeps=sweeps)
        elif choice is not None and self.hurry.on and engine.experience.slow and not self.hurry.small:
            # Improving on the values of other rewards would scatter the policy with traps, which are slow to solve.
            residual = engine.advantages(self.reward, values, choice)[0]
            if self.team.max(np.abs(residual)) <= self._goal(values):
                return choice, values
            values += engine.chain(choice).solve(residual, self.hurry.evaluation(self.horizon)[0])
        self.hurry.spread_values(values, self.horizon)
        return choice, values

    def _corrected(
        self, values: Floats, choice: Ints, residual: Floats, changes: int, size: float, goal: float, floor: float
    ) -> Floats:
        engine, method = self.engine, self.search.method
        if method == "value_iteration":
            return values + residual
        if method == "gauss_seidel":
            self.hurry.sweep(values, 1)
            return values
        chain = engine.chain(choice)
        if method == "modified_policy_iteration":
            return values + partial_sum(chain, residual, self.search.sweeps)
        if chain.exact and changes and size > _NEAR_NOISE**2 * floor:
            return chain.solve(self.reward[choice], 0)  # afresh, so that large old values leave no trace in small ones
        enough, sweeps = self.hurry.evaluation(self.horizon)
        correction = chain.solve(residual, max(goal / size / 4 * self.hurry.caution, enough, 1e-10), sweeps=sweeps)
        if engine.discount == 1:
            self.horizon = max(self.horizon, 4 * self.team.max(np.abs(correction)) / size)
        return values + correction

    def _goal(self, values: Floats) -> float:
        """The residual that proves the values good enough, with a margin for the certifier's rounding."""
        search, start = self.search, self.start
        least = search.residual if search.weights is None else 0.0
        if not search.tolerance:
            return least
        scale = self.team.max(np.abs(values)) if start is None else self.team.sum(start * np.abs(values))
        return max(least, min(search.tolerance * scale / (2.5 * self.horizon), self.finest))

    def _own_scale_goal(self, values: Floats, choice: Ints, residual: float) -> float:
        """The residual that proves the smallest value good enough on its own scale, given the present one."""
        sizes = np.maximum(np.abs(values), np.abs(self.reward[choice]))
        if (zeros := exact_zeros(self.engine, self.reward, choice, values, 2 * self.horizon * residual)) is not None:
            sizes[zeros] = 0
        least = -self.team.highest(-float(sizes.min(where=sizes > 0, initial=np.inf)))
        return max(SMALL_VALUES * self.search.tolerance * least / (2.5 * self.horizon), UNDERFLOW)

    def _report(self, values: Floats, low: float, high: float, spread: float) -> None:
        if not max(high, -low) < 1e290:
            if self.team.max(np.abs(self.reward)) > _HUGE_REWARD:
                raise ModelError("The values are too large for float64. Divide the rewards by a constant.")
            raise ConvergenceError(
                "A policy passes between some states so rarely, or lasts so long, that its values are beyond float64. "
                "Use Horizon(periods), or Discounted with a discount of at most 0.9999."
            )
        if not self.search.final:
            watch.check()
        elif self.engine.discount == 1 or self.start is None:
            watch.report(spread * self.horizon)
        else:
            centre = self.team.sum(self.start * values)
            rounding = 4 * self.engine.rounding * (self.team.max(np.abs(values)) + max(high, -low))
            below, above = (min(low, 0) - rounding) * self.horizon, (max(high, 0) + rounding) * self.horizon
            watch.report(spread * self.horizon, (centre + below, centre + above))


def free_pairs(engine: Engine, reward: Floats) -> Ints | None:
    """If every discounted reward is a cost: a pair for each state that can avoid them all, if there may be many.

    Iteration would bring those values ever nearer to 0, and on the way each new scale would reorder the actions.
    """
    if engine.discount == 1 or not engine.has_choices or engine.team.size > 1 or is_modest(engine.dynamics):
        return None
    if reward.max() != 0 or np.count_nonzero(idle := reward == 0) < engine.n_states / 100:
        return None
    return engine.graph.staying(idle)


def exact_zeros(engine: Engine, reward: Floats, choice: Ints, values: Floats, error: Floats | float) -> Ints | None:
    """The states that the policy's graph shows to earn nothing, if a value within ``error`` of 0 says otherwise."""
    earning, team = reward[choice] != 0, engine.team
    if team.all(earning) or not team.any(~earning & (values != 0) & (np.abs(values) <= error)):
        return None
    zeros = np.flatnonzero(~engine.graph.reaching(earning, engine.graph.pair_mask(choice)))
    return zeros if team.any(values[zeros]) else None
