"""`whittle_index` and `gittins_index`: their arguments, and what they say when there is no answer."""

from collections.abc import Hashable
from math import ceil, log10
from numbers import Real

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Criterion, criterion_for
from lpmdp.errors import ConvergenceError, LpmdpError, ModelError, UnsupportedError
from lpmdp.indices.arm import Arm, rested_arm, restless_arm
from lpmdp.indices.indexability import Counterexample, find_indices
from lpmdp.model import MDP
from lpmdp.model.stages import require_known
from lpmdp.monitor import Monitor
from lpmdp.quantities import Objective, Quantity
from lpmdp.question import ask
from lpmdp.tolerances import DEFAULT, require_tolerance

_LOOSEST = 1e-3  # no looser tolerance is advised


def whittle_index(
    mdp: MDP,
    criterion: Criterion,
    active: Hashable,
    *,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
) -> Floats:
    """For each state of an arm with two actions, the subsidy for resting at which acting ties.

    At every subsidy farther than the tolerance from the indices, it is proven optimal to act in just those states whose
    index is higher. A state that can only act has the index ``inf``, and one that can only rest has ``-inf``.

    Parameters
    ----------
    criterion
        `Discounted` or `Average`. Under `Average` the index is the limit of the discounted one, and may be infinite.
    active
        The name of the action that is rationed. The other one rests.
    maximize, minimize
        As for `solve`. The subsidy adds to a reward or comes off a cost, so a higher index is always more urgent.
    tolerance
        The error allowed in each index, relative to its own size, or near 0 to the smaller differences in reward.
    time_limit
        Seconds after which a `ConvergenceError` is raised.

    Raises
    ------
    UnsupportedError
        If the arm is not indexable. The message names a state and two subsidies that prove it.

    Examples
    --------
    >>> from lpmdp import Average
    >>> wait, send = np.eye(4)[[1, 2, 3, 3]], np.eye(4)[[0, 0, 0, 0]]
    >>> age = MDP.from_arrays([wait, send], actions=["wait", "send"], metrics={"cost": [1, 2, 3, 4]})
    >>> whittle_index(age, Average(), "send").round(6)
    array([1., 3., 6., 6.])
    """
    criterion, objective = _pose(mdp, criterion, maximize, minimize, tolerance, time_limit)
    if mdp.n_actions != 2:
        remedy = "For a chain, use gittins_index." if mdp.n_actions == 1 else "Keep two, or solve a Fleet."
        raise UnsupportedError(f"A Whittle index needs two actions, and the model has {mdp.n_actions}. {remedy}")
    with Monitor(time_limit, progress=False):
        return _answer(mdp, criterion, restless_arm(mdp, criterion, objective, mdp.action_index(active)), tolerance)


def gittins_index(
    mdp: MDP,
    criterion: Criterion,
    *,
    maximize: Objective | None = None,
    minimize: Objective | None = None,
    tolerance: float = DEFAULT,
    time_limit: float | None = None,
) -> Floats:
    """For each state of a chain, the most reward per step that any stopping rule earns from there.

    That is the greatest ``E sum(discount**t * r_t) / E sum(discount**t)`` over at least one step. Under `Average`
    nothing is discounted. A cost counts as a negative reward, so a higher index is always better. The other arguments
    and the proof are as for `whittle_index`.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> chain = MDP.from_pairs([[0, 1, 0], [0, 0, 1], [0, 0, 1]], [0, 1, 2], [0, 0, 0], [1, 4, 0])
    >>> gittins_index(chain, Discounted(0.5))
    array([2., 4., 0.])
    """
    criterion, objective = _pose(mdp, criterion, maximize, minimize, tolerance, time_limit)
    if len(several := np.flatnonzero((np.diff(mdp.dynamics.offsets) > 1) & ~mdp.terminal)):
        raise UnsupportedError(
            f"A Gittins index is for a chain, but there are several actions in {mdp.name_states(several)}. "
            "Give only the action that plays the arm, or use whittle_index."
        )
    with Monitor(time_limit, progress=False):
        return _answer(mdp, criterion, rested_arm(mdp, criterion, objective), tolerance)


def _pose(
    mdp: MDP,
    criterion: Criterion,
    maximize: Objective | None,
    minimize: Objective | None,
    tolerance: float,
    time_limit: float | None,
) -> tuple[Criterion, Quantity]:
    """The criterion as it applies to the model, and the objective as it is maximised."""
    question = ask(mdp, maximize, minimize)
    require_known(mdp)
    if question.ratio or question.objective.events:
        raise UnsupportedError(f"An index needs an expected sum, not {question.stated_objective}. Name a metric.")
    criterion = criterion_for(mdp, criterion)
    criterion.accept(mdp, question.objective)
    require_tolerance(tolerance)
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise ModelError(f"The time limit is {time_limit!r}. Give a number of seconds, or None.")
    return criterion, question.objective if question.sign > 0 else -question.objective


def _answer(mdp: MDP, criterion: Criterion, arm: Arm, tolerance: float) -> Floats:
    found = find_indices(arm, tolerance)
    if isinstance(found, Counterexample):
        raise UnsupportedError(
            f"The arm is not indexable under {criterion}: in state {mdp.name_states([found.state])}, resting is "
            f"strictly best at a subsidy of {found.resting!r}, and acting at the higher subsidy of {found.acting!r}. "
            "Solve a Fleet of such arms, which needs no index."
        )
    if not found.error <= tolerance:
        raise _unproven(criterion, arm, found.error, tolerance)
    return found.values[: mdp.n_states] + 0.0


def _unproven(criterion: Criterion, arm: Arm, error: float, tolerance: float) -> LpmdpError:
    opening = (
        f"The indices under {criterion} cannot be proven to {tolerance:g} in floating point, and longer numbers would "
        "take too long."
    )
    if error <= _LOOSEST:
        return ConvergenceError(f"{opening} Pass tolerance={10.0 ** ceil(log10(error)):g}, which they meet.")
    if not arm.interest:
        return UnsupportedError(
            f"{opening} At some subsidy the best policy may have several recurrent classes, or nearly. "
            "Use Discounted(discount), or fewer states."
        )
    return ConvergenceError(
        f"{opening} Use a lower discount or fewer states, or remove an action in place of penalising it."
    )
