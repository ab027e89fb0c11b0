"""Checks the arguments of `solve` that are not part of the question."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.constrained.warm_start import WarmStart, ignoring_poor_guess, rule_in
from lpmdp.criteria import Average
from lpmdp.dp import stopping
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.model.names import unknown
from lpmdp.policy.forms import as_policy
from lpmdp.question import Question
from lpmdp.solution import Solution
from lpmdp.tolerances import require_tolerance

LP_METHODS = ("primal_lp", "dual_lp")
METHODS = ("auto", *LP_METHODS, *stopping.METHODS)


def stopping_rule_for(
    question: Question, method: str, tolerance: float, sweeps: int | None, time_limit: float | None
) -> stopping.StoppingRule:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if question.limits and method in stopping.METHODS:
        raise UnsupportedError(f"The method {method!r} cannot take limits. Use 'auto', 'dual_lp' or 'primal_lp'.")
    require_tolerance(tolerance)
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise ModelError(f"The time limit is {time_limit!r}. Give a number of seconds, or None.")
    if sweeps is None:
        return stopping.StoppingRule(method, float(tolerance), final=True, everywhere=True)
    if not isinstance(sweeps, Integral) or sweeps < 0:
        raise ModelError(f"sweeps is {sweeps!r}. Give a whole number, 0 or more.")
    return stopping.StoppingRule(method, float(tolerance), int(sweeps), final=True, everywhere=True)


class UnusableGuess(UnsupportedError):
    """No method for this question can start from what ``initial`` holds."""


def first_guess(question: Question, lp: OccupancyLP, initial: Any) -> WarmStart:
    """The warm start that ``initial`` gives. Floats, one for each state, are values; anything else is a policy."""
    mdp = question.mdp
    if lp.periods is not None and not question.limits:
        raise UnusableGuess("Under Horizon, backward induction takes one pass whatever the guess. Leave out initial=.")
    values, policy, prices = None, None, np.zeros(len(lp.rows) - 1)
    if isinstance(initial, Solution):
        if initial.mdp.n_states != mdp.n_states:
            raise ModelError(
                f"`initial` solves a model of {initial.mdp.n_states} states, not this one of {mdp.n_states}."
            )
        if initial.mdp.pairs == mdp.pairs:
            policy = initial.policy if initial.policy.periods in (None, lp.periods) else initial.policy.at(0)
        if policy is None or not isinstance(initial.criterion, Average):  # a gain says nothing about the actions
            values = initial.values if initial.certificate.kind == "solver" else initial.lagrangian_values
            values = np.atleast_2d(values)[0]
        prices = _earlier_prices(question, lp, initial)
    elif lp.periods is not None and getattr(initial, "shape", None) == (lp.periods + 1, mdp.n_states):
        values = mdp.state_values(initial[0], "the initial values")
    elif _holds_values(question, initial):
        values = mdp.state_values(initial, "the initial values")
    else:
        policy = as_policy(mdp, initial, lp.periods)
    rules = [] if policy is None else [rule_in(lp, component[0]) for component in policy.layers.policies]
    if values is not None:
        values = question.sign * np.tile(values - lp.product.constant_term(question.objective), lp.product.copies)
    dp_result = None
    with ignoring_poor_guess():
        dp_result = lp.pricing.guess(rules[0] if rules else None, values, lp.pricing.reward([1.0, *-prices]))
    if dp_result is None and not rules and not prices.any():
        raise UnusableGuess("Values alone cannot start this solve. Give a policy or a solution, or leave out initial=.")
    return WarmStart(prices, rules, dp_result)


def _earlier_prices(question: Question, lp: OccupancyLP, earlier: Solution) -> Floats:
    """For each limit row, the earlier price of the limit with its name, or 0 if there is none that could be right."""
    prices = np.zeros(len(lp.rows) - 1)
    for k, row in enumerate(lp.rows[1:]):
        limit = earlier.limits.get(row.name)
        if limit is not None and limit.price is not None and (lp.ban is None or k not in lp.ban.sides):
            by_period = np.ravel(limit.price)
            price = question.sign * by_period[min(row.period or 0, len(by_period) - 1)]
            prices[k] = price if np.isfinite(price) and price * row.side >= 0 else 0.0
    return prices


def _holds_values(question: Question, initial: Any) -> bool:
    items = list(initial.values()) if isinstance(initial, Mapping) else initial
    if isinstance(items, np.ndarray) and items.dtype != object:
        floats = items.dtype.kind == "f"
        return items.ndim == 1 and (
            floats or (items.dtype.kind == "i" and not set(items.tolist()) <= set(question.mdp.actions))
        )
    if not isinstance(items, list | tuple) or not all(isinstance(item, Real) for item in items):
        return False
    return any(isinstance(item, float) for item in items) or not set(items) <= set(question.mdp.actions)
