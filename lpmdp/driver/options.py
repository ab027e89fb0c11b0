"""Checks the arguments of `solve` that are not part of the question."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from lpmdp.dp import stopping
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.formulations.occupancy_lp import DPResult, OccupancyLP
from lpmdp.model.names import unknown
from lpmdp.policy import Policy
from lpmdp.policy.forms import as_policy
from lpmdp.question import Question
from lpmdp.solution import Solution

LP_METHODS = ("primal_lp", "dual_lp")
METHODS = ("auto", *LP_METHODS, *stopping.METHODS)


def stopping_rule_for(
    question: Question, method: str, tolerance: float, sweeps: int | None, time_limit: float | None
) -> stopping.StoppingRule:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if question.limits and method in stopping.METHODS:
        raise UnsupportedError(f"The method {method!r} cannot take limits. Use 'auto', 'dual_lp' or 'primal_lp'.")
    if not isinstance(tolerance, float | Real) or not 0 < tolerance < 1:
        raise ModelError(f"The tolerance is {tolerance!r}. Give a relative error between 0 and 1, such as 1e-8.")
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) >= 0):
        raise ModelError(f"The time limit is {time_limit!r}. Give a number of seconds, or None.")
    if sweeps is None:
        return stopping.StoppingRule(method, float(tolerance), final=True, everywhere=True)
    if not isinstance(sweeps, Integral) or sweeps < 0:
        raise ModelError(f"sweeps is {sweeps!r}. Give a whole number, 0 or more.")
    return stopping.StoppingRule(method, float(tolerance), int(sweeps), final=True, everywhere=True)


def first_guess(question: Question, lp: OccupancyLP, initial: Any) -> DPResult | None:
    """The warm start that ``initial`` gives. Floats, one for each state, are values; anything else is a policy."""
    mdp = question.mdp
    values, policy = None, initial
    if isinstance(initial, Solution):
        if initial.mdp.n_states != mdp.n_states:
            raise ModelError(
                f"`initial` solves a model of {initial.mdp.n_states} states, not this one of {mdp.n_states}."
            )
        values = initial.values if initial.certificate.kind == "solver" else initial.lagrangian_values
        policy = initial.policy if initial.mdp.pairs == mdp.pairs else None
    elif _holds_values(question, initial):
        values, policy = mdp.state_values(initial, "the initial values"), None
    else:
        policy = as_policy(mdp, initial, lp.periods)
    if question.limits or lp.product.copies > 1 or lp.periods is not None or (values is not None and values.ndim > 1):
        return None
    if values is not None:
        values = question.sign * (values - lp.product.constant_term(question.objective))
    rule = policy.rule if isinstance(policy, Policy) and policy.periods is None else None
    return lp.guess(rule, values, lp.reward([1.0]))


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
