"""A solution, told to a person."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from math import ceil, log10
from sys import float_info

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.criteria import Average, ContinuouslyDiscounted, Criterion, Horizon
from lpmdp.dp.backward_induction import PeriodOperators, follow_forward
from lpmdp.evaluation import Evaluation
from lpmdp.model import MDP
from lpmdp.policy import AnyPolicy, Policy
from lpmdp.policy.layers import Layers
from lpmdp.question import Question
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.evidence import estimate_only, least_data
from lpmdp.solution.page import Table, counted, figure, named, named_value
from lpmdp.solution.parts import LimitResult
from lpmdp.solution.thresholds import rule_section
from lpmdp.verify.verdict import Certificate

_WHOLE = 24  # so many states or periods fit on a screen
_ABRIDGED = 10  # are shown of a longer list
_LINES = 6  # for one state
_ACTIONS = 4  # on one line
_START_STATES = 3  # named on one line
_VARIABLES = 6  # that get a column each
_VISIT_DIGITS = 4  # enough to compare states


def heading(goal: str, criterion: Criterion, objective: float, question: Question) -> list[str]:
    return [
        f"{goal} under {criterion}",
        f"Objective: {figure(objective)} from {name_start(question.mdp, question.start)}",
    ]


def determinism_line(cost: float, randomised: float) -> str:
    return f"Determinism costs {figure(cost)}: a policy that may randomise and remember reaches {figure(randomised)}."


def name_start(mdp: MDP, start: Floats) -> str:
    """Text that says where a distribution starts."""
    states = np.flatnonzero(start)
    if len(states) == 1:
        return f"state {named(mdp.states.labelled(states[0]))}"
    if len(states) <= _START_STATES:
        return "states " + ", ".join(f"{named(mdp.states.labelled(s))} ({_percent(start[s])})" for s in states)
    return f"a {'uniform ' * bool(np.ptp(start[states]) == 0)}start over {len(states):,} states"


def limits_section(question: Question, limits: Mapping[str, LimitResult]) -> list[str | Table]:
    rows, hidden = [], 0
    for name, limit in limits.items():
        bound, value, slack = map(np.atleast_1d, (limit.bound, limit.value, limit.slack))
        price = None if limit.price is None else np.atleast_1d(limit.price)
        periods = np.arange(len(bound))
        if len(periods) > _WHOLE:
            periods = np.sort(np.lexsort((slack, 0 * slack if price is None else -np.abs(price)))[:_ABRIDGED])
            hidden += len(bound) - _ABRIDGED
        quantity = str(question.limits[name].quantity)
        title = named(quantity if quantity == f"P({name})" else name)
        for t in periods:
            numbers = f"{limit.relation} {figure(bound[t])}", figure(value[t]), figure(slack[t])
            period = str(t) if np.ndim(limit.bound) else ""
            rows.append([title * bool(t == periods[0]), period, *numbers, "" if price is None else figure(price[t])])
    if not rows:
        return []
    priced = any(row[-1] for row in rows)
    return [
        "Limits" + " (a price is the change in the objective for one more unit of the bound)" * priced,
        Table(["limit", "period", "bound", "value", "slack", "price"], rows),
        *[f"  The tightest periods are shown, and {hidden:,} more are not."] * bool(hidden),
    ]


def policy_section(evaluation: Evaluation, values: Floats, is_ratio: bool) -> list[str | Table]:
    mdp, criterion, layers = evaluation.mdp, evaluation.criterion, evaluation.policy.layers
    ends = mdp.terminal if (until := criterion.ends(mdp)) is None else mdp.terminal | until
    mixed = np.unique(np.concatenate([policy.randomised_states for policy in layers.flat]))
    mixed = mixed[~ends[mixed]]
    meaning, visits = state_visits(evaluation)
    first_values = np.atleast_2d(values)[0]
    shown = np.arange(mdp.n_states) if mdp.n_states <= _WHOLE else _notable(visits, mixed)
    variables = [*map(named, mdp.variables)] if len(mdp.variables) <= _VARIABLES else []
    rows = []
    for state in shown.tolist():
        lines = [("", "(ends)")] if ends[state] else list(islice(_lines(layers, state), _LINES + 1))
        first, *rest = lines if len(lines) <= _LINES else [*lines[: _LINES - 1], ("...", "")]
        name = [*map(named_value, mdp.states.labelled(state))] if variables else [named(mdp.states.labelled(state))]
        worth = "none" if is_ratio and np.isnan(first_values[state]) else figure(first_values[state])
        rows.append([*name, *first, worth, figure(visits[state], _VISIT_DIGITS)])
        rows += [[*[""] * len(name), *line, "", ""] for line in rest]
    value = "ratio" if is_ratio else "gain" if isinstance(criterion, Average) else "value"
    words = [*(variables or ["state"]), "when", "action"]
    section: list[str | Table] = [
        f"Policy: {_kind(evaluation.policy, len(mixed))}",
        *([*rule, "By state:"] if (rule := rule_section(evaluation)) else []),
        Table([*words, value + " in period 0" * (values.ndim > 1), meaning], rows, len(words)),
    ]
    if len(shown) < mdp.n_states:
        chosen = "the most visited" + ", and some where it randomises" * bool(len(mixed))
        section.append(f"  These are {len(shown)} of {mdp.n_states:,} states: {chosen}.")
    return [*section, *least_data(evaluation, meaning)]


def _kind(policy: AnyPolicy, n_mixed: int) -> str:
    layers, states = policy.layers, counted(policy.mdp.n_states, "state")
    parts = [f"randomised in {n_mixed:,} of {states}" if n_mixed else "deterministic"]
    if len(layers.weights) > 1:
        weights = ", ".join(f"{number} ({_percent(weight)})" for number, weight in enumerate(layers.weights))
        parts = [f"a coin toss at the start picks one of the plans {weights}", *parts[:n_mixed]]
    if layers.events:
        parts.append(f"remembers whether {' and '.join(map(str, layers.events))} has been decided")
    return "; ".join(parts)


def state_visits(evaluation: Evaluation) -> tuple[str, Floats]:
    """What the occupancy means, and its sum in each state."""
    mdp, criterion, policy = evaluation.mdp, evaluation.criterion, evaluation.policy
    discount = criterion.common_discount
    meaning = "discounted " * (discount < 1 or isinstance(criterion, ContinuouslyDiscounted)) + "visits"
    if isinstance(criterion, Average):
        meaning = f"share of {named(criterion.per or 'time')}"
    if not isinstance(criterion, Horizon) or not isinstance(policy, Policy):
        flow = evaluation.pair_occupancy_or_nan.reshape(-1, mdp.n_pairs).sum(axis=0)
        return meaning, np.add.reduceat(flow, mdp.dynamics.offsets[:-1])
    # The occupancy of every pair in every period could take many times the memory of the solution.
    _, rule = ProductMDP.of(policy, criterion.periods, None)
    presence = follow_forward(PeriodOperators(mdp.dynamics, 1.0, criterion.periods), rule, evaluation.start)
    return meaning, discount ** np.arange(criterion.periods) @ presence


def most(amounts: Floats, count: int) -> Ints:
    """The positions of the largest amounts, the largest first and ties in order."""
    if count < len(amounts):
        least = np.partition(amounts, -count)[-count]
        chosen = np.concatenate([np.flatnonzero(amounts > least), np.flatnonzero(amounts == least)[:count]])[:count]
    else:
        chosen = np.arange(len(amounts))
    return np.asarray(chosen[np.argsort(-amounts[chosen], kind="stable")])


def _notable(visits: Floats, mixed: Ints) -> Ints:
    # In single precision, so that rounding decides no tie.
    rounded = np.nan_to_num(np.minimum(visits, np.finfo(np.float32).max)).astype(np.float32).astype(float)
    states = np.union1d(most(rounded, _ABRIDGED), mixed[most(rounded[mixed], _ABRIDGED // 2)])
    return np.asarray(states[most(rounded[states], len(states))])


def _lines(layers: Layers[Policy], state: int) -> Iterator[tuple[str, str]]:
    """When the policy does what in a state. A coin toss or an event is mentioned only if it matters there."""
    plans = [[list(islice(_runs(policy, state), _LINES + 1)) for policy in plan] for plan in layers.policies]
    tossed = any(plan != plans[0] for plan in plans)
    for number, plan in enumerate(plans if tossed else plans[:1]):
        bits = [k for k in range(len(layers.events)) if any(plan[m] != plan[m ^ 1 << k] for m in range(len(plan)))]
        for memory, runs in enumerate(plan):
            if memory & sum(1 << k for k in bits) == memory:
                known = [f"{layers.events[k]} {'decided' if memory >> k & 1 else 'open'}" for k in bits]
                for periods, action in runs:
                    yield ", ".join(filter(None, [f"plan {number}" * tossed, *known, periods])), action


def _runs(policy: Policy, state: int) -> Iterator[tuple[str, str]]:
    """The spans of periods over which the policy does the same in a state."""
    mdp, pairs, periods = policy.mdp, policy.rule.pairs, np.arange(policy.periods or 1)
    own = mdp.dynamics.offsets[state : state + 2, None] + periods * mdp.n_pairs
    first, end = pairs.searchsorted(own.astype(pairs.dtype))
    played = np.where(end - first == 1, pairs[first] % mdp.n_pairs, -1 - periods)
    cuts = [0, *(np.flatnonzero(np.diff(played)) + 1).tolist(), len(periods)]
    for begin, stop in pairwise(cuts):
        span = f"period {begin}" if stop == begin + 1 else f"periods {begin}-{stop - 1}"
        choices = sorted(policy.choices(state, begin).items(), key=lambda choice: -choice[1])
        words = [named(mdp.actions.tidy(a)) + f" ({_percent(p)})" * (len(choices) > 1) for a, p in choices[:_ACTIONS]]
        yield span * (len(cuts) > 2), ", ".join(words + ["..."] * (len(choices) > _ACTIONS))


def _percent(share: float) -> str:
    """Never rounded to 0% or 100%, which would hide that there is a choice."""
    return ">99.9%" if 0.9995 <= share < 1 else f"{100 * share:.3g}%"


def certificate_section(question: Question, certificate: Certificate, method: str, repairs: Sequence[str]) -> list[str]:
    allowed = " within the limits" * bool(question.limits)
    errors = f"Gap: {_at_most(certificate.gap)}. Error of the values: {_at_most(certificate.value_error)}."
    if certificate.kind == "duality":
        claim = f"Certified by LP duality: no policy{allowed} does better than {figure(certificate.bound)}."
    else:
        claim = f"The policy was checked on the model. The bound of {figure(certificate.bound)} is the solver's own."
    repaired = (f"Repaired: {repair}" for repair in repairs)
    return [claim, f"{errors} Method: {method}.", *repaired, *estimate_only(question.mdp)]


def _at_most(error: float) -> str:
    """Rounded up to a power of ten: its digits are only rounding noise."""
    return (
        f"at most {10.0 ** ceil(log10(error)):.0e}"
        if 0 < error < 10.0**float_info.max_10_exp
        else "0"
        if error == 0
        else "unknown"
    )
