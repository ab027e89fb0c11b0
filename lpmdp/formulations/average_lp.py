"""Hordijk and Kallenberg's multichain LP, over shares of time ``x`` and the transient flow ``y`` that leads to them.

``x`` is stationary, ``(I - P^T) x = 0``, and ``x + (I - P^T) y = start``, with each state's pairs added up. Only ``x``
earns. Every policy has such a flow, but a flow may need a mixture of stationary policies.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Ints, Mask, Sparse
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.accelerations import heading_for
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.relative_values import FIRST_DISCOUNT_GAP
from lpmdp.dp.visits import visits
from lpmdp.formulations.average_pricing import AveragePricing
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.formulations.tabular import TabularLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.flow_balance import outflow
from lpmdp.tolerances import EVALUATION, TERMS, UNDERFLOW

_MIN_OVERLAP = 1e-4
"""Two stationary distributions that share no more mass than this count as nearly disjoint."""


class MultichainLP(TabularLP):
    """With one maximal end component, every stationary flow can be reached from any start, and ``y`` does not matter.

    A rule that has one recurrent class, and soon reaches it, then has a flow that changes smoothly with its actions.
    """

    may_need_mixture = True
    pricing: AveragePricing

    @cached_property
    def has_smooth_rules(self) -> bool:  # type: ignore[override]
        return self.pricing.one_component and self.reduction.excluded is None

    @cached_property
    def end_component_pairs(self) -> Mask:  # type: ignore[override]
        return self.product.graph.end_components()[1]

    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        dynamics = self.reduction.dynamics
        out = outflow(dynamics, 1.0)
        leaving = sp.csr_array((np.ones(dynamics.n_pairs), np.arange(dynamics.n_pairs), dynamics.offsets))
        matrix = sp.block_array([[leaving, out], [out, None]], format="csr")
        return matrix, np.concatenate([start, np.zeros(len(start))])

    def basis(self, rule: DecisionRule) -> Ints:
        recurrence = self._recurrence(rule)
        basic = np.ones(len(self.start), bool)
        if recurrence.closed.any():
            # Within a recurrent class, y is determined only up to adding a multiple of x. The least y >= 0 is 0 in one
            # state, whose variable is then not basic. Discounted visits per share of time find that state.
            closed, labels = np.flatnonzero(recurrence.closed), recurrence.groups.labels
            discounted = bellman_for(recurrence.chain.dynamics, 1 - FIRST_DISCOUNT_GAP)
            discounted_visits = visits(discounted, self.start, 0.0)[closed]
            shares = recurrence.poisson.stationary() + UNDERFLOW
            order = np.lexsort((discounted_visits / shares, labels))
            basic[closed[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]] = False
        transient_variables = rule.likeliest()[basic] + self.reduction.dynamics.n_pairs
        return np.concatenate([rule.pairs, transient_variables])

    def transient_visits(self, rule: DecisionRule) -> Floats:
        recurrence = self._recurrence(rule)
        return visits(recurrence.entry, self.start, TERMS) * ~recurrence.closed

    def is_smooth(self, rule: DecisionRule) -> bool:
        return self.has_smooth_rules and not self._model.poisson(rule).trapped.any()

    def without_traps(self, rule: DecisionRule, guess: Floats | None = None) -> DecisionRule:
        """Where prices make two regions tie, an optimal rule stays in both. This leads from one to the other."""
        if not self.has_smooth_rules:
            return rule
        poisson = self._model.poisson(rule)
        poisson.stationary(np.inf, guess)
        if not (trapped := poisson.trapped).any() or trapped.all():
            return rule
        toward = heading_for(self.bellman, ~trapped, rule.likeliest())
        kept = ~trapped[rule.states]
        pairs = np.append(rule.pairs[kept], toward[trapped])
        order = np.argsort(pairs)
        amounts = np.append(rule.probabilities[kept], np.ones(trapped.sum()))
        freed = DecisionRule.proportional(pairs[order], amounts[order], self.pair_state[pairs[order]])
        self._model.poisson(freed).stationary(np.inf, poisson.stationary(np.inf) * ~trapped)
        return freed if self.is_smooth(freed) else rule

    def response(self, rule: DecisionRule, pairs: Ints, shifts: Floats, accuracy: float) -> Floats:
        return self._model.poisson(rule).response(self.bellman.inflow(pairs, shifts), accuracy)

    def regimes(self, flows: Sequence[Floats]) -> list[int]:
        regimes = list(range(len(flows)))
        for later, flow in enumerate(flows):
            for earlier in range(later):
                if regimes[earlier] != regimes[later] and np.minimum(flows[earlier], flow).sum() > _MIN_OVERLAP:
                    regimes = [regimes[earlier] if regime == regimes[later] else regime for regime in regimes]
        return regimes

    def is_nearly_decomposable(self, rule: DecisionRule, flows: Sequence[Floats]) -> bool:
        classes = self.bellman.for_rule(rule).graph.end_components()[0]
        return len({classes[flow.argmax()] for flow in flows}) < len(flows)

    def visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        if not self.has_smooth_rules:
            return self._recurrence(rule).shares(self.start, tolerance, guess)
        poisson = self._model.poisson(rule)
        shares = poisson.stationary(tolerance, guess)
        if tolerance > EVALUATION:  # a rough column need only be a stationary flow
            return shares
        if poisson.trapped.any():
            return self._recurrence(rule).shares(self.start, tolerance, guess)
        return shares * poisson.chain.graph.reachable(np.arange(len(shares)) == shares.argmax())

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return self._recurrence(rule).proven_shares(self.start, entrywise)

    def _recurrence(self, rule: DecisionRule) -> Recurrence:
        return Recurrence(self.bellman.for_rule(rule))
