"""The occupancy LP ``sum_a z(s, a) - discount * sum P(s | s', a) z(s', a) = start(s)``, for `Discounted` and `Total`.

A rule that is discounted or sure to end has exactly one flow: its expected visits. Playing each pair in proportion to
its flow gives that flow back.
"""

import numpy as np

from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.dp.occupancy import Occupancy, proven_visits
from lpmdp.dp.visits import visits
from lpmdp.formulations.occupancy_lp import TransientLP
from lpmdp.formulations.tabular import TabularLP
from lpmdp.policy.rule import DecisionRule
from lpmdp.reductions.flow_balance import outflow


class StationaryLP(TabularLP, TransientLP):
    def balance(self, start: Floats) -> tuple[Sparse, Floats]:
        return outflow(self.reduction.dynamics, self.bellman.discount), start

    def response(self, rule: DecisionRule, pairs: Ints, shifts: Floats, accuracy: float) -> Floats:
        chain = self._model.chain(rule).policy_system(np.arange(rule.n_states))
        return chain.solve(self.bellman.inflow(pairs, shifts), accuracy, transposed=True)

    def visits(self, rule: DecisionRule, tolerance: float = 0.0, guess: Floats | None = None) -> Floats:
        return visits(self._model.chain(rule), self.start, tolerance, guess)

    def _occupancy(self, rule: DecisionRule, entrywise: bool) -> Occupancy:
        return proven_visits(self._model.chain(rule), self.start, entrywise=entrywise)
