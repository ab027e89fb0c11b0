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
from lpmdp.dp.occupancy import Occupancy
from lpmdp.dp.visits import FIRST_DISCOUNT_GAP, stationary, visits
from lpmdp.formulations.recurrence import Recurrence
from lpmdp.formulations.tabular import TabularLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.flow_balance import outflow
from lpmdp.tolerances import TERMS, UNDERFLOW

_MIN_OVERLAP = 1e-5
"""Two stationary distributions that share no more mass than this count as nearly disjoint."""


class MultichainLP(TabularLP):
    may_need_mixture = True

    @cached_property
    def end_component_pairs(self) -> Mask:  # type: ignore[override]
        return self.reduction.product_graph.end_components()[1]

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
            shares = stationary(recurrence.inner.dynamics, labels) + UNDERFLOW
            order = np.lexsort((discounted_visits / shares, labels))
            basic[closed[order[np.flatnonzero(np.diff(labels[order], prepend=-1))]]] = False
        transient_variables = rule.likeliest()[basic] + self.reduction.dynamics.n_pairs
        return np.concatenate([rule.pairs, transient_variables])

    def transient_visits(self, rule: DecisionRule) -> Floats:
        recurrence = self._recurrence(rule)
        return visits(recurrence.entry, self.start, TERMS) * ~recurrence.closed

    def is_nearly_decomposable(self, rule: DecisionRule, flows: Sequence[Floats | None]) -> bool:
        known = [flow for flow in flows if flow is not None]
        if all(np.minimum(known[0], flow).sum() > _MIN_OVERLAP for flow in known[1:]):
            return False
        classes = self.bellman.for_rule(rule).graph.end_components()[0]
        return len({classes[flow.argmax()] for flow in known}) == 1

    def _visits(self, rule: DecisionRule, tolerance: float, guess: Floats | None) -> Floats:
        return self._recurrence(rule).shares(self.start, tolerance, guess)

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return self._recurrence(rule).proven_shares(self.start, entrywise)

    def _recurrence(self, rule: DecisionRule) -> Recurrence:
        return Recurrence(self.bellman.for_rule(rule))
