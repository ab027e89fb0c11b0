"""Policy evaluation on the user's model, with proven error bounds, independent of whatever produced the policy.

A mixture is evaluated one component at a time, and a quantity one part at a time: each probability, and the expected
metrics together. The criterion's `PolicyEvaluator` does each solve, and the results add up by linearity.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask, Sparse, frozen
from lpmdp.criteria import Criterion
from lpmdp.dp.chain_values import Estimate
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.visits import Unmeasurable
from lpmdp.errors import ConvergenceError, UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.evaluator import PolicyEvaluator, summation_error
from lpmdp.model import MDP
from lpmdp.model.periods import in_period
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.columns import named_frame, policy_columns
from lpmdp.policy.rule import DecisionRule
from lpmdp.policy.tables import by_state_and_action
from lpmdp.quantities import EachPeriod, Event, Objective, Quantity, Ratio, as_quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.time_change import time_change
from lpmdp.tolerances import DEFAULT, EPSILON, TERMS


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """One policy under one criterion. Everything is computed on first use, with a proven error bound.

    Arrays follow ``mdp.states`` and ``mdp.actions``, with a leading period axis under `Horizon`.
    """

    mdp: MDP
    policy: AnyPolicy
    criterion: Criterion
    start: Floats
    _components: list[tuple[float, "_Component"]] = field(init=False)

    def __post_init__(self) -> None:
        policy, criterion, start = self.policy, self.criterion, frozen(self.start)
        criterion.accept_model(self.mdp)
        parts = zip(policy.weights, policy.policies) if isinstance(policy, Mixture) else [(1.0, policy)]
        components = [(float(weight), _Component(part, criterion, start)) for weight, part in parts if weight > 0]
        object.__setattr__(self, "start", start)
        object.__setattr__(self, "_components", components)

    def measure(self, quantity: Objective | EachPeriod) -> Any:
        """The quantity from the start: a number, or for `each_period` an array."""
        if isinstance(quantity, Ratio):
            return self._ratio(quantity)
        if isinstance(quantity, EachPeriod):
            return frozen(self.estimate(quantity).values)
        values, error = self.by_state(as_quantity(quantity))
        if not self._from_start(error) <= DEFAULT * self._from_start(np.abs(values)) < np.inf:
            self.values_of(quantity)  # which raises unless they are proven on the scale of the largest
        value = float(self._from_start(values))
        if np.isnan(value):
            raise UnsupportedError(
                f"Under this policy the total of {quantity} has no value: gains and losses both go on for ever. "
                "Use Average(), Discounted(...) or Horizon(periods)."
            )
        return value

    def range(self, quantity: Objective | EachPeriod) -> tuple[Any, Any]:
        """With ``uncertainty``: the least and the greatest of a quantity from the start, over that set of models."""
        raise UnsupportedError(
            "A range is over a set of models, under Discounted, Horizon or Total. Pass one as `uncertainty`, or use "
            "measure for the model as given."
        )

    def values_of(self, quantity: Objective) -> Floats:
        """The quantity from each state. A total that oscillates is NaN, as is a ratio with no positive denominator."""
        if isinstance(quantity, Ratio):
            self.values_of(quantity.numerator), self.values_of(quantity.denominator)  # they raise unless proven
            return frozen(_quotient(self.by_state(quantity.numerator), self.by_state(quantity.denominator)).values)
        quantity = as_quantity(quantity)
        values, error = self.by_state(quantity)
        size = self.mdp.dynamics.comm.max_scalar(np.abs(values[np.isfinite(values)]).max(initial=0))
        worst = self.mdp.dynamics.comm.max(error)
        if not worst <= DEFAULT * size and not worst <= DEFAULT * size + TERMS * self._largest(quantity):
            raise ConvergenceError(
                f"float64 can bound the error of {quantity} under this policy only by {worst:.3g}, because its "
                "episodes last too long. Use a discount further from 1."
            )
        return frozen(values)

    def q_of(self, quantity: Quantity | str) -> Floats:
        """``(S, A)``: the quantity if each action is played once and the policy afterwards. NaN for a missing one."""
        return by_state_and_action(self.mdp, self.pair_q_of(quantity), np.nan, "pair_q_of")

    def pair_q_of(self, quantity: Quantity | str) -> Floats:
        """`q_of` for each of ``mdp.pairs``."""
        self.values_of(quantity)  # which raises unless the values are proven
        return frozen(self.pair_q_or_nan(as_quantity(quantity)))

    def bias_of(self, quantity: Quantity | str) -> Floats:
        """Under `Average`, the expected total of the quantity's excess over its gain."""
        biases = [component.evaluator().bias(as_quantity(quantity)) for _, component in self._components]
        if biases[0] is None:
            raise UnsupportedError(f"A bias belongs to Average(), not {self.criterion}. Use the values.")
        return frozen(self._mean(biases)[: self.mdp.n_states])

    @property
    def pair_occupancy(self) -> Floats:
        """`occupancy` for each of ``mdp.pairs``."""
        return self._occupancy.flow

    @cached_property
    def pair_occupancy_or_nan(self) -> Floats:
        """`pair_occupancy`, or NaN if it cannot be proven, for tables whose other columns are still useful."""
        try:
            return self.pair_occupancy
        except Unmeasurable:
            periods = self.criterion.periods
            return frozen(np.full((periods, self.mdp.n_pairs) if periods else self.mdp.n_pairs, np.nan))

    @property
    def occupancy_error(self) -> float:
        """A proven bound on the errors of `occupancy`, summed over all of its entries."""
        return self._occupancy.error

    @cached_property
    def occupancy(self) -> Floats:
        """``(S, A)``: discounted visits, visits or shares of time, from the start.

        Under `Total`, arriving in a closed class of states counts once, as arriving in a terminal state does.
        It raises a `ConvergenceError` if float64 cannot prove it.
        """
        return by_state_and_action(self.mdp, self.pair_occupancy, 0.0, "pair_occupancy")

    @cached_property
    def chain(self) -> Sparse:
        """The induced Markov chain as a sparse ``(S, S)`` matrix, or a list with one for each period."""
        policy, dynamics = self.policy, self.mdp.dynamics
        if not isinstance(policy, Policy):
            raise UnsupportedError("This policy has a memory, so it induces no chain. Evaluate each of its .policies.")
        if policy.periods is None:
            return policy.rule.chain(dynamics).matrix
        return [policy.at(t).rule.chain(in_period(dynamics, t)).matrix for t in range(policy.periods)]

    def to_frame(self, quantity: Quantity | str | None = None) -> Any:
        """A DataFrame like `Solution.to_frame`. It has ``q`` and ``value`` if a quantity is given."""
        if quantity is None:
            return named_frame(self.mdp, self.frame_columns())
        columns = self.frame_columns(lambda: (self.pair_q_of(quantity), {"value": self.values_of(quantity)}))
        return named_frame(self.mdp, columns)

    def frame_columns(self, values: Callable[[], tuple[Floats, dict[str, Floats]]] | None = None) -> dict[str, Any]:
        """The columns of `to_frame`. ``values`` gives Q and named arrays by state, if the policy has no memory."""
        periods = self.criterion.periods
        columns = policy_columns(self.policy, periods)
        if not isinstance(self.policy, Policy):
            return columns | {"occupancy": self._occupancy_by_layer()}
        columns["occupancy"] = self.pair_occupancy_or_nan.flatten()
        if values is not None:
            q, by_state = values()
            columns["q"] = q.flatten()
            for name, array in by_state.items():
                columns[name] = np.atleast_2d(array)[: periods or 1, self.mdp.pair_state].flatten()
        return columns

    def by_state(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        """`values_of` with its error bound, however large that is. If ``absolute``, nothing in the sum cancels."""
        self.criterion.accept(self.mdp, quantity)
        values, errors = zip(*(component.values(quantity, absolute) for _, component in self._components))
        return Estimate(self._mean(values), self._mean(errors))

    def pair_q_or_nan(self, quantity: Quantity, unproven: Mask | None = None) -> Floats:
        """`pair_q_of` with no check of the values, and NaN for the pairs that may enter an ``unproven`` state."""
        q: Floats = self._mean([component.q(quantity) for _, component in self._components])
        return q if unproven is None else np.where(self.mdp.transitions @ unproven > 0, np.nan, q)

    def estimate(self, quantity: Quantity | Ratio | EachPeriod, absolute: bool = False) -> Estimate:
        """`measure` with its error bound, however large that is."""
        if isinstance(quantity, Ratio):
            return _quotient(self.estimate(quantity.numerator, absolute), self.estimate(quantity.denominator))
        if isinstance(quantity, Quantity):
            values, error = self.by_state(quantity, absolute)
            total = self._from_start(values)
            return Estimate(total, self._from_start(error) + self._rounding_from_start(quantity, values, total))
        inner = quantity.quantity
        self.criterion.accept(self.mdp, inner)
        totals, errors = zip(*(component.evaluator().each_period(inner, absolute) for _, component in self._components))
        return Estimate(self._mean(totals) + (abs(inner.constant) if absolute else inner.constant), self._mean(errors))

    def size_of(self, quantity: Quantity | Ratio | EachPeriod) -> Any:
        """A lower bound on `measure` with rewards taken by absolute value: the scale of its rounding errors."""
        return self.estimate(quantity, absolute=True).least_size()[()]

    def _ratio(self, ratio: Ratio) -> float:
        numerator, denominator = self.measure(ratio.numerator), self.measure(ratio.denominator)
        if not self.estimate(ratio.denominator).error < abs(denominator) < np.inf:
            raise UnsupportedError(
                f"Under this policy {ratio} has no value: its denominator is {denominator:.3g}. Measure the two parts."
            )
        return float(numerator / denominator)

    @cached_property
    def _occupancy(self) -> Occupancy:
        evaluators = [component.evaluator() for _, component in self._components]
        flows, errors = zip(*(evaluator.occupancy() for evaluator in evaluators))
        flow = self._mean([evaluator.product.merged(flow) for evaluator, flow in zip(evaluators, flows)])
        return Occupancy(frozen(flow), float(self._mean(errors)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluation, (self.mdp, self.policy, self.criterion.tabulated(self.mdp), self.start)

    def __repr__(self) -> str:
        return f"<Evaluation of {self.policy!r} under {self.criterion!r}>"

    def _occupancy_by_layer(self) -> Floats:
        """The occupancy split by component and memory, or NaN where it cannot be proven."""
        criterion, layers = self.criterion, self.policy.layers
        flows = []
        for weight, component in zip(layers.weights, layers.policies):
            policy = MemoryPolicy(layers.events, tuple(component))
            product, rule = _product_of(policy, criterion)
            try:
                flow = formulation_of(criterion).evaluator(product, rule, self.start).occupancy().flow
            except Unmeasurable:
                flow = np.full(product.dynamics.n_pairs, np.nan)
            flows.append(weight * flow.reshape(-1, product.copies, self.mdp.n_pairs).swapaxes(0, 1).ravel())
        return np.concatenate(flows)

    def _largest(self, quantity: Quantity) -> float:
        return self.mdp.dynamics.comm.max_scalar(max(component.largest(quantity) for _, component in self._components))

    def _from_start(self, values: Floats) -> Any:
        first_period = values if values.ndim == 1 else values[0]
        with np.errstate(invalid="ignore"):
            return self.mdp.dynamics.comm.add((self.start * first_period).sum(where=self.start > 0))

    def _rounding_from_start(self, quantity: Quantity, values: Floats, total: float) -> float:
        """The rounding in a ``total`` from `_from_start`, and in adding up the parts of its values."""
        comm, starts = self.mdp.dynamics.comm, self.start > 0
        terms = self.start[starts] * np.atleast_2d(values)[0, starts]
        terms = terms[np.isfinite(terms)]
        # A masked sum need not be pairwise, so it is compared with one that is.
        pairwise = comm.sum(terms)
        difference = abs(total - pairwise) if np.isfinite(total) else 0.0
        additions = len(quantity.events) + len(self._components)
        return difference + (summation_error(len(terms), comm) + additions * EPSILON) * comm.sum(np.abs(terms))

    def _mean(self, arrays: Any) -> Floats:
        if len(arrays) == 1:
            return np.asarray(arrays[0])
        with np.errstate(invalid="ignore"):
            return np.asarray(sum(weight * array for (weight, _), array in zip(self._components, arrays)))


class _Component:
    """Evaluates a policy that is not a mixture. Each probability is found on a chain that ends with its event."""

    def __init__(self, policy: Policy | MemoryPolicy, criterion: Criterion, start: Floats):
        self._mdp, self._criterion, self._start = policy.mdp, criterion, start
        self._product, self._rule = _product_of(policy, criterion)
        self._evaluators: dict[Event | None, PolicyEvaluator] = {}
        self._values: dict[tuple[Any, ...], Estimate] = {}

    def evaluator(self, event: Event | None = None) -> PolicyEvaluator:
        if event not in self._evaluators:
            product = self._product if event is None else self._product.ending_at(event.decided(self._mdp))
            self._evaluators[event] = formulation_of(self._criterion).evaluator(product, self._rule, self._start)
        return self._evaluators[event]

    def values(self, quantity: Quantity, absolute: bool = False) -> Estimate:
        values, errors = [], []
        for event, part in _parts(quantity):
            estimate = self._part(event, part, absolute)
            values.append(self._in_units_of(quantity, part, estimate.values))
            errors.append(self._in_units_of(quantity, part, estimate.error))
        n = self._mdp.n_states
        constant = self._product.constant_term(_unsigned(quantity) if absolute else quantity)
        return Estimate(reduce(add, values)[..., :n] + constant, reduce(add, errors)[..., :n])

    def q(self, quantity: Quantity) -> Floats:
        total: Any = np.broadcast_to(self._product.constant_term(quantity), self._mdp.n_states)[self._mdp.pair_state]
        for event, part in _parts(quantity):
            evaluator = self.evaluator(event)
            values = self._part(event, part).values
            bias = evaluator.bias(part)
            q = formulation_of(self._criterion).q(evaluator.product, part, values, bias)
            total = (total if bias is None else 0) + self._in_units_of(quantity, part, q)[..., : self._mdp.n_pairs]
        return np.asarray(total, float)

    def largest(self, quantity: Quantity) -> float:
        """The largest reward that the policy plays."""
        change = self._product.change
        earned = quantity.per_pair(self._mdp) if change is None else change.rewards(quantity)
        period, pair = np.divmod(self._rule.pairs, self._product.dynamics.n_pairs)
        played = earned[pair % self._mdp.n_pairs] if earned.ndim == 1 else earned[period, pair % self._mdp.n_pairs]
        return float(np.abs(played).max() + sum(map(abs, quantity.events.values())))

    def _part(self, event: Event | None, part: Quantity, absolute: bool = False) -> Estimate:
        if absolute and (event is not None or self._one_signed(part)):
            values, error = self._part(event, part)
            return Estimate(np.abs(values), error)
        key = absolute, *part.terms.items()
        if key not in self._values:
            self._values[key] = self.evaluator(event).values(part, absolute)
        return self._values[key]

    def _in_units_of(self, quantity: Quantity, part: Quantity, by_period: Floats) -> Floats:
        """A probability is never discounted, so the expected part of a sum with one is discounted to period 0."""
        factors = self._criterion.discounts_beside_probability() if quantity.events and part.metrics else None
        return by_period if factors is None else by_period * factors[: len(by_period)]

    def _one_signed(self, part: Quantity) -> bool:
        earned = part.per_pair(self._mdp)
        comm = self._mdp.dynamics.comm
        no_final_payment = self._criterion.periods is None and self._mdp.endings is None  # no more is paid at the end
        return no_final_payment and (comm.min(earned) >= 0 or comm.max(earned) <= 0)


def _product_of(policy: Policy | MemoryPolicy, criterion: Criterion) -> tuple[ProductMDP, DecisionRule]:
    return ProductMDP.of(policy, criterion.periods, criterion.ends(policy.mdp), time_change(policy.mdp, criterion))


def _quotient(numerator: Estimate, denominator: Estimate) -> Estimate:
    """NaN where the denominator is not proven positive and finite."""
    with np.errstate(all="ignore"):
        least = denominator.values - denominator.error
        values = np.where((least > 0) & (least < np.inf), np.divide(numerator.values, denominator.values), np.nan)
        return Estimate(
            values, (numerator.error + np.abs(values) * denominator.error) / least + EPSILON * np.abs(values)
        )


def _unsigned(quantity: Quantity) -> Quantity:
    return Quantity({term: abs(weight) for term, weight in quantity.terms.items()}, abs(quantity.constant))


def _parts(quantity: Quantity) -> list[tuple[Event | None, Quantity]]:
    """Splits a quantity into one part for each event, and one for all its expected metrics."""
    parts: list[tuple[Event | None, Quantity]] = [(e, Quantity({e: weight})) for e, weight in quantity.events.items()]
    if quantity.metrics or not parts:
        metrics = Quantity({name: weight for name, weight in quantity.terms.items() if isinstance(name, str)})
        parts.append((None, metrics))
    return parts
