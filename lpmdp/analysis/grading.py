"""Grades someone else's values, Q-table or policy against the certified optimum."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lpmdp.analysis.mistakes import Optimum, regret_or_nan
from lpmdp.analysis.report import Report
from lpmdp.analysis.robust_grading import RobustOptimum, grade_safe_answer
from lpmdp.arrays import Floats
from lpmdp.certify import negligible_gap_of
from lpmdp.criteria import Criterion
from lpmdp.driver.solving import solve
from lpmdp.errors import ModelError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.formulations import formulation_of
from lpmdp.model import MDP
from lpmdp.model.by_state import numbers
from lpmdp.model.labelled import aligned
from lpmdp.policy import Policy
from lpmdp.policy.forms import as_policy
from lpmdp.quantities import Limit
from lpmdp.robust.results import RobustSolution
from lpmdp.solution import Solution
from lpmdp.tolerances import DEFAULT, TERMS
from lpmdp.verify.arithmetic import Arithmetic
from lpmdp.verify.check import limit_excess
from lpmdp.verify.policies import Estimate


def check(
    mdp: MDP,
    criterion: Criterion,
    *,
    values: Any = None,
    q: Any = None,
    policy: Any = None,
    tolerance: float = 1e-6,
    **question: Any,
) -> Report:
    """How far an answer is from the optimum. Ties are accepted, and each state is judged on its own scale.

    Parameters
    ----------
    values
        One for each state, as a list or a mapping; under `Horizon` those of period 0, or a row for each period.
        Under `Average` they are gains. With limits, only the value of the start is graded.
    q
        An ``(S, A)`` table, one entry for each pair, or a mapping by state or by ``(state, action)``. Unless a policy
        is also given, its greedy policy is graded too. Under `Average` only differences within a state count.
    policy
        In any form that `evaluate` takes. It must be optimal from every state, or with limits from the start.
    tolerance
        The error allowed, relative to what the optimal policy gains and loses from each state.
    question
        As for `solve`: ``maximize``, ``minimize``, ``limits``, ``start``, ``uncertainty``,
        ``deterministic`` and ``time_limit``.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> mdp = MDP.from_pairs([[1.0]] * 3, [0, 0, 0], [0, 1, 2], [1, 3, 3])
    >>> check(mdp, Discounted(0.5), policy=[2], values=[6]).ok, check(mdp, Discounted(0.5), policy=[0]).regret
    (True, 4.0)
    """
    if values is None and q is None and policy is None:
        raise ModelError("There is nothing to check. Give values=, q= or policy=.")
    if not isinstance(tolerance, Real) or not 0 <= tolerance < np.inf:
        raise ModelError(f"The tolerance is {tolerance!r}. Give a relative error, such as 1e-6.")
    solution = solve(mdp, criterion, **question)
    periods = criterion.periods
    values = None if values is None else _read_values(mdp, values, periods)
    policy = None if policy is None else as_policy(mdp, policy, periods)
    if solution.question.limits or solution.question.ratio or solution.certificate.kind == "solver":
        if q is not None:
            raise UnsupportedError("With limits or a ratio there is no one optimal Q-table. Check the policy instead.")
        if isinstance(solution, RobustSolution):
            return grade_safe_answer(solution, values, policy, tolerance)
        return _from_start(solution, values, policy, tolerance)
    if solution.method == "inexact_policy_iteration":
        # The default is accurate on the scale of the largest value, and here each state is judged on its own.
        solution = solve(mdp, criterion, **{**question, "method": "policy_iteration", "initial": solution})

    optimum = (RobustOptimum if isinstance(solution, RobustSolution) else Optimum)(solution, tolerance)
    report = Report(solution)
    if values is not None:
        report = optimum.grade_values(report, values)
    if q is not None:
        q = _read_q(mdp, q, periods)
        report = optimum.grade_q(report, q)
    if policy is not None:
        return optimum.grade_policy(report, policy)
    return report if q is None else optimum.grade_policy(report, Policy.from_pair_probabilities(mdp, optimum.greedy(q)))


def _from_start(solution: Solution, values: Floats | None, policy: Any, tolerance: float) -> Report:
    """Grades values and a policy under limits, where only the objective from the start has an optimum."""
    question, certificate = solution.question, solution.certificate
    report = Report(solution)
    size = solution.evaluation.size_of(question.stated_objective)
    allowed_error = max(
        (tolerance + TERMS) * size,
        2
        * negligible_gap_of(question, solution.criterion, solution._verdict.proof, size > 0)
        / solution._verdict.denominators.get(None, 1),
    )
    if values is not None:
        error = _error_at_start(solution, values[0])
        wrong = not error - certificate.gap <= allowed_error
        unproven = not (wrong or error + certificate.gap <= allowed_error)
        report = replace(report, value_error=error, wrong_values=int(wrong), unproven=int(unproven))
    if policy is None:
        return report

    evaluation = Evaluation(question.mdp, policy, solution.criterion, question.start)
    broken = {}
    unproven = False
    for name, limit in question.limits.items():
        # Another solver's policy meets a binding limit only to that solver's accuracy.
        used, met, is_broken = _limit_use(limit, evaluation, max(tolerance, DEFAULT))
        unproven |= not met
        if is_broken:
            broken[name] = used
    earned, error_bound = map(float, evaluation.estimate(question.stated_objective))
    regret = question.sign * (solution.objective - earned)
    if np.isnan(regret) or not formulation_of(solution.criterion).admits(policy, question.start):
        regret, error_bound = np.inf, 0.0
    falls_short = regret - error_bound - certificate.gap > allowed_error
    unproven = (unproven and not broken) or not (falls_short or regret + error_bound + certificate.gap <= allowed_error)
    regret = regret_or_nan(regret if broken else max(regret, 0.0), error_bound, allowed_error)
    return replace(
        report, regret=regret, broken=broken, falls_short=falls_short, unproven=int(report.unproven or unproven)
    )


def _error_at_start(solution: Solution, values: Floats) -> float:
    """How far the values miss the optimum. The ratios from several states count in proportion to their denominators."""
    start, ratio = solution.question.start, solution.question.ratio
    weights = start[used := start > 0]
    if ratio is None:
        return abs(float(values[used] @ weights) - solution.objective)
    weights = weights * np.atleast_2d(solution.evaluation.values_of(ratio.denominator))[0, used]
    misses = (values[used] - np.atleast_2d(solution.values)[0, used])[weights != 0]
    return abs(float(misses @ weights[weights != 0] / weights.sum()))


def _limit_use(limit: Limit, evaluation: Evaluation, tolerance: float) -> tuple[Any, bool, bool]:
    """What a policy uses of a limit, and whether that is proven to meet it, and to break it. It may be neither."""
    used, error = evaluation.estimate(limit.measured)
    size, stated = evaluation.size_of(limit.measured), replace(limit, bound=limit.stated_bound)
    with np.errstate(invalid="ignore"):
        most, least = (limit_excess(stated, Estimate(used, e, size), Arithmetic(), tolerance) for e in (error, -error))
    return used if limit.each_period else float(used), bool(most <= 0), not least <= 0


def _read_values(mdp: MDP, values: Any, periods: int | None) -> Floats:
    """The user's values as an array, with a row for each period that is given."""
    if isinstance(values, Mapping) or callable(values):
        values = [values(state) for state in mdp.states] if callable(values) else _by_state(mdp, values, "values")
    one_column = getattr(values, "shape", None) == (mdp.n_states, 1)
    values = aligned(values, mdp.states, None) if one_column else aligned(values, None, mdp.states)
    table = numbers(aligned(values, mdp.states), "the values")
    shapes = [(), (mdp.n_states,), *([(periods, mdp.n_states), (periods + 1, mdp.n_states)] if periods else [])]
    if table.shape == (mdp.n_states, 1) and table.shape not in shapes:
        table = table[:, 0]
    if table.shape not in shapes:
        raise ModelError(
            f"The values have shape {table.shape}. Give {' or '.join(map(str, shapes[1:]))}, by mdp.states."
        )
    return np.atleast_2d(table + np.zeros(mdp.n_states))


def _read_q(mdp: MDP, q: Any, periods: int | None) -> Floats:
    """The user's Q-table as an array, with an entry for each pair in each period."""
    if hasattr(q, "iloc"):
        q = aligned(q, mdp.states, mdp.actions) if q.ndim == 2 else q.to_dict()
    if isinstance(q, Mapping):
        q = _from_mapping(mdp, q)
    table = numbers(q, "the Q-table")
    leading = (periods,) if periods else ()
    if table.shape == (*leading, mdp.n_states, mdp.n_actions):
        return np.asarray(table[..., mdp.pair_state, mdp.pair_action])
    if table.shape != (*leading, mdp.n_pairs):
        raise ModelError(
            f"The Q-table has shape {table.shape}. Give {(*leading, mdp.n_states, mdp.n_actions)} by mdp.states and "
            f"mdp.actions, or {(*leading, mdp.n_pairs)} by mdp.pairs."
        )
    return table


def _by_state(mdp: MDP, given: Mapping[Any, Any], what: str) -> list[Any]:
    """The mapping's entries in the order of the states. A terminal state that is left out has 0."""
    missing = ~mdp.terminal
    missing[mdp.states.indices(given)] = False
    if missing.any() and not hasattr(given, "__missing__"):
        raise ModelError(f"The {what} leave out {mdp.name_states(np.flatnonzero(missing))}. Give every state.")
    return [given[state] if state in given else _default(given) for state in mdp.states]


def _default(given: Mapping[Any, Any]) -> Any:
    """What a ``defaultdict`` would give, without adding the key to it."""
    return (getattr(given, "default_factory", None) or float)()


def _from_mapping(mdp: MDP, q: Mapping[Any, Any]) -> list[Any]:
    flat = all(isinstance(entry, Real) for entry in q.values())
    rows = [] if flat else _by_state(mdp, q, "Q-values")
    entries = []
    for (state, action), s, a in zip(mdp.pairs, mdp.pair_state, mdp.pair_action):
        row, key = (q, (state, action)) if flat else (rows[s], action)
        if not isinstance(row, Mapping):
            if np.shape(row) not in ((), (mdp.n_actions,)):
                raise ModelError(f"The Q-values of state {state!r} are {row!r}. Give one for each of mdp.actions.")
            entries.append(row[a] if np.ndim(row) else row)
        elif key in row or mdp.terminal[s] or hasattr(row, "__missing__"):
            entries.append(row[key] if key in row else _default(row))
        else:
            raise ModelError(f"The Q-values leave out the action {action!r} in state {state!r}. Give every pair.")
    return entries
