"""Bellman residuals of given values on two models, and how a policy sums up any array of rewards.

Arrays are over the product MDP, with a row for each period, or just one. The objective is maximised.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria import Average, Criterion, Horizon, Total
from lpmdp.formulations import formulation_of
from lpmdp.graph.analysis import Graph
from lpmdp.model.periods import in_period
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity, expected
from lpmdp.question import Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.reductions.rewards import PeriodRewards


class ValueFunction(NamedTuple):
    """Values for each period; or under `Average` the gains, with a bias."""

    values: Floats
    bias: Floats | None = None


class Equations:
    """The optimality equations of one model, for any weighted sum of a question's rows.

    Attributes
    ----------
    criterion
        The question's, except that a horizon's terminal values, and any discount that differs by row, are in `rewards`.
    scale
        The factor by which each pair's residual becomes linear in the model's own numbers: its rates if it has them,
        and otherwise its probabilities.
    """

    def __init__(self, product: ProductMDP, rows: Sequence[Row], criterion: Criterion):
        self.product, self.rows, self.criterion, self._by_period = product, rows, criterion, None
        self._stated = criterion
        self.discount, self.periods = criterion.common_discount, criterion.periods or 1
        if isinstance(criterion, Horizon):
            self._by_period = PeriodRewards(product, rows, criterion)
            self.discount = self._by_period.bellman.discount
            self.criterion = Horizon(criterion.periods, self.discount)
        change, time = product.change, product.mdp.continuous_time
        self.step = 1.0 if change is None else change.step
        scale = np.ones(product.mdp.n_pairs) if change is None else change.divisor
        self.scale = product.tiled(scale if time is None else scale / time.durations)

    def rewards(self, weights: Floats) -> Floats:
        if self._by_period is None:
            used = [(row.quantity, weight) for row, weight in zip(self.rows, weights) if weight]
            total = np.zeros((1, self.product.dynamics.n_pairs))
            for quantity, weight in used:
                total += weight * self.product.metric_rewards(quantity, self.discount)
                total += weight * self.product.event_rewards(quantity) if quantity.events else 0
            return total
        schedule = self._by_period.schedule(weights)
        rewards = np.array([schedule.at(period) for period in range(self.periods)])
        rewards[-1] += self._by_period.bellman.last.expect(schedule.final)
        return rewards

    def term_sizes(self, weights: Floats) -> Floats:
        """The size of `rewards` if no row, and no metric in a row, were subtracted from another."""
        rows = [
            row._replace(quantity=Quantity({term: abs(weight) for term, weight in row.quantity.terms.items()}))
            for row in self.rows
        ]
        return np.abs(Equations(self.product, rows, self._stated).rewards(np.abs(weights)))

    def onward(self, values: Floats) -> Floats:
        """The discounted expectation of the next state's value. After a horizon there is none."""
        dynamics = self.product.dynamics
        if self._by_period is None:
            return self.discount * dynamics.expect(values[0])[None]
        later = [in_period(dynamics, period).expect(own) for period, own in enumerate(values[1:])]
        return self.discount * np.array([*later, np.zeros(dynamics.n_pairs)])

    def here(self, values: Floats) -> Floats:
        """The value of each pair's own state."""
        return values.take(self.product.dynamics.pair_state, axis=-1)

    def of_states(self, states: Mask) -> Mask:
        """The pairs of these states."""
        return states.take(self.product.dynamics.pair_state, axis=-1)

    def rule_of(self, amounts: Floats | Mask) -> DecisionRule:
        """The rule that plays each pair in proportion to its amount."""
        dynamics, pairs = self.product.dynamics, np.flatnonzero(amounts)
        period, pair = np.divmod(pairs, dynamics.n_pairs)
        states = period * dynamics.n_states + dynamics.pair_state[pair]
        return DecisionRule.proportional(pairs, amounts.ravel()[pairs].astype(float), states)

    def greatest(self, amounts: Floats) -> Floats:
        """For each pair, the greatest amount among the pairs of its state."""
        return self.here(np.maximum.reduceat(amounts, self.product.dynamics.offsets[:-1], axis=1))

    def drift(self, values: Floats) -> tuple[Floats, Floats]:
        """``P v - v`` per unit of time, and the size of its terms."""
        change = self.onward(values) - self.here(values)
        return change / self.step, (self.onward(np.abs(values)) + np.abs(self.here(values))) / self.step

    def residuals(self, rewards: Floats, function: ValueFunction) -> tuple[Floats, Floats]:
        """Each pair's advantage, and the size of its terms."""
        gains = 0.0 if function.bias is None else self.here(function.values)
        drift, size = self.drift(function.values if function.bias is None else function.bias)
        return rewards - gains + drift, np.abs(rewards) + np.abs(gains) + size


class _WithRewards(ProductMDP):
    """The same product, in which every quantity pays the given rewards."""

    def __init__(self, product: ProductMDP, rewards: Floats):
        super().__init__(product.mdp, product.events, product.ends, product.change)
        vars(self).update(dynamics=product.dynamics)
        self._rewards = rewards if len(rewards) > 1 else rewards[0]

    def metric_rewards(self, quantity: Quantity, discount: float = 1.0) -> Floats:
        return self._rewards


class FixedPolicy:
    """One rule of the product, which a policy follows from the start with the probability ``weight``."""

    def __init__(self, equations: Equations, rule: DecisionRule, start: Floats, weight: float):
        self.equations, self.rule, self.start, self.weight = equations, rule, start, weight
        product = equations.product
        self.played = np.zeros((equations.periods, product.dynamics.n_pairs), bool)
        self.played.ravel()[rule.pairs] = True
        self.sources = product.lift_start(start) > 0
        self.reached = self.reach(rule)

    @cached_property
    def flow(self) -> Floats:
        equations = self.equations
        evaluator = formulation_of(equations.criterion).evaluator(equations.product, self.rule, self.start)
        return evaluator.occupancy().flow.reshape(self.played.shape)

    @cached_property
    def occupied(self) -> Mask:
        """The states that have some of the occupancy."""
        if not isinstance(self.equations.criterion, Average):
            return self.reached
        return np.asarray(self.reached & (self.classes >= 0))

    @cached_property
    def classes(self) -> Ints:
        """The number of each state's closed class in the rule's chain, or -1 if it is transient."""
        return Graph(self.rule.chain(self.equations.product.dynamics)).end_components()[0]

    def improved(self, advantage: Floats) -> "FixedPolicy":
        """The rule with the best pairs in the states where some advantage is positive."""
        greatest, probabilities = self.equations.greatest(advantage), np.zeros(self.played.shape)
        probabilities.ravel()[self.rule.pairs] = self.rule.probabilities
        rule = self.equations.rule_of(np.where(greatest > 0, advantage == greatest, probabilities))
        return FixedPolicy(self.equations, rule, self.start, self.weight)

    def at_start(self, values: Floats) -> float:
        return float(self.start @ values[0, : len(self.start)])

    def while_transient(self, rewards: Floats) -> Floats:
        """What the rule collects from each state before it enters a closed class."""
        if not rewards.any():
            return np.zeros(self.reached.shape)
        return self.evaluate(np.where(self.equations.of_states(self.classes >= 0), 0, rewards), Total()).values

    def reach(self, rule: DecisionRule) -> Mask:
        equations = self.equations
        return equations.product.reached(rule, equations.criterion.periods, self.sources).reshape(equations.periods, -1)

    def evaluate(self, rewards: Floats, criterion: Criterion | None = None) -> ValueFunction:
        """What the rule collects of any rewards from each state."""
        criterion, anything = criterion or self.equations.criterion, expected("anything")
        paying = _WithRewards(self.equations.product, rewards)
        evaluator = formulation_of(criterion).evaluator(paying, self.rule, self.start)
        values = np.atleast_2d(evaluator.values(anything).values)[: self.equations.periods]
        bias = evaluator.bias(anything) if isinstance(criterion, Average) else None
        return ValueFunction(np.where(np.isfinite(values), values, 0), None if bias is None else bias[None])
