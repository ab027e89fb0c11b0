"""Value iteration, policy iteration and their kin, for a process that is discounted or ends.

All are one loop: improve the policy, stop if the residual proves the values good enough, and otherwise correct them.
They differ in the correction. Working on residuals makes every round also a round of iterative refinement.
"""

from functools import cache
from itertools import count

import numpy as np

from lpmdp import watch
from lpmdp.arrays import Floats, Ints
from lpmdp.dp.proper import keep_proper
from lpmdp.dp.search import SWEEPING, Search, Stall, partial_sum
from lpmdp.engine.bellman import Engine
from lpmdp.engine.size import is_small
from lpmdp.errors import ModelError
from lpmdp.tolerances import NOISE

_FORCING = 0.02  # how far a policy that is still changing is evaluated
_FEW_ACTIONS = 8  # up to here a sweep over all actions costs about as much as a few over one policy
_MANY_ROUNDS = 8  # policy iteration that takes longer is waiting for values to spread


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
    n, discount, method = engine.dynamics.n_states, engine.discount, search.method
    improve, stalled, sweeper = engine.improver(reward), Stall(method, n), cache(lambda: engine.sweeper(reward))
    closed = engine.dynamics.leak is None and search.tolerance > 0
    horizon = 1 / (1 - discount) if discount < 1 else 400.0
    proper, changes = choice, n
    forcing = _FORCING * min(
        1, 4 * n / engine.dynamics.n_pairs
    )  # with many actions, improving costs more than evaluating
    cold, values = values is None, np.zeros(n) if values is None else values.copy()
    cascaded = method == "auto" and (discount == 1 or engine.experience.slow)
    cascaded = cascaded and engine.cascade(reward, values, max(search.tolerance / 2000, NOISE), search.residual / 4)
    if cold and not cascaded and method not in SWEEPING:
        choice = engine.best(reward) if choice is None else choice
        values = engine.chain(choice).solve(reward[choice], forcing if engine.has_choices else 1e-6)

    for iteration in count():
        if method == "auto" and engine.has_choices and engine.experience.slow and (iteration or not cascaded):
            if not engine.cascade(
                reward, values, max(search.tolerance / 2000, NOISE), search.residual / 4
            ) and _sweeps_pay(engine, iteration, changes):
                sweeper()(values, 2)
        new, residual, noise = improve(values, choice)
        changes = n if choice is None else np.count_nonzero(new != choice)
        high, low = float(residual.max()), float(residual.min())
        size = max(high, -low)
        if not size < 1e290:
            raise ModelError("The values are too large for float64. Divide the rewards by a constant.")
        spread = (high - low) / 2 if closed else size
        goal = (
            max(search.residual, search.tolerance * _scale(values, start) / (2.5 * horizon))
            if search.tolerance
            else search.residual
        )
        if search.final:
            centre = float(np.einsum("i,i", start, values))
            bounds = (centre + min(low, 0) * horizon, centre + max(high, 0) * horizon)
            watch.report(spread * horizon, bounds if discount < 1 else None)
        else:
            watch.check()
        if loops and changes and method not in SWEEPING:
            assert choice is not None
            if (mended := keep_proper(engine, reward, new, choice)) is not new:
                new, residual = mended, engine.advantages(reward, values, mended)[0]
                changes = np.count_nonzero(new != choice)
        choice = new
        if spread <= goal:
            if closed and size > goal:
                values += (high + low) / 2 * horizon  # a constant added to the values takes a constant off the residual
            break

        floor = float(noise.max())
        if size <= 1e3 * floor:
            # The large values are done. Smaller ones may not be, so their residuals go on alone.
            unsettled = np.abs(residual) > noise
            if not unsettled.any():
                if method not in SWEEPING and engine.chain(choice).exact:
                    values += engine.chain(choice).solve(residual, 0)
                break
            residual = np.where(unsettled, residual, 0)
            size, floor = float(np.abs(residual).max()), float(noise[unsettled].max())
        if size <= 1e3 * floor or (iteration % 4 == 3 and method not in SWEEPING):
            # A value that tends to 0 never settles on its own scale.
            if (zeros := exact_zeros(engine, reward, choice, values, 2 * horizon * size)) is not None:
                values[zeros] = 0
                continue
        if stalled(size, max(goal, floor, 1e-300), size > 1e3 * floor and (changes > 0 or method in SWEEPING)):
            break

        if method == "value_iteration":
            values += residual
        elif method == "gauss_seidel":
            sweeper()(values, 1)
        elif method == "modified_policy_iteration":
            values += partial_sum(engine.chain(choice), residual, search.sweeps)
        else:
            chain = engine.chain(choice)
            if chain.exact and changes and size > 1e6 * floor:
                values = chain.solve(reward[choice], 0)  # afresh, so that large old values leave no trace in small ones
                continue
            finish = max(goal, floor) / size / 4
            nearly = method != "auto" or not changes or not engine.has_choices
            correction = chain.solve(residual, max(finish, 1e-10 if nearly else min(forcing, changes / n)))
            values += correction
            if discount == 1:
                horizon = max(horizon, 4 * float(np.abs(correction).max()) / size)
    if loops and method in SWEEPING:
        assert proper is not None
        choice = keep_proper(engine, reward, new, proper)
    assert choice is not None
    return choice, values


def exact_zeros(engine: Engine, reward: Floats, choice: Ints, values: Floats, error: Floats | float) -> Ints | None:
    """The states that the policy's graph shows to earn nothing, if a value within ``error`` of 0 says otherwise."""
    earning = reward[choice] != 0
    if earning.all() or not (~earning & (values != 0) & (np.abs(values) <= error)).any():
        return None
    zeros = np.flatnonzero(~engine.graph.reaching(earning, engine.graph.pair_mask(choice)))
    return zeros if values[zeros].any() else None


def _scale(values: Floats, start: Floats | None) -> float:
    return float(np.abs(values).max() if start is None else np.einsum("i,i", start, np.abs(values)))


def _sweeps_pay(engine: Engine, iteration: int, changes: int) -> bool:
    """Whether Gauss-Seidel sweeps, which carry an improvement across many states at once, are worth their cost."""
    dynamics = engine.dynamics
    if is_small(dynamics):
        return iteration > 0 and iteration % (3 * _MANY_ROUNDS) == 0
    if dynamics.n_pairs <= _FEW_ACTIONS * dynamics.n_states and changes > dynamics.n_states / 100:
        return True
    return iteration >= _MANY_ROUNDS and changes > 0
