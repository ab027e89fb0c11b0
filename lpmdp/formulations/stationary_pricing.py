"""Pricing by policy or value iteration on the Bellman equation ``v = max(r + discount * P v)``.

The witness is the result ``v`` with a correction ``w``, such that ``v + w`` is feasible for the primal LP and so bounds
the optimum. `lpmdp.dp.bounds` finds it.
"""

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.dp.bounds import enclose
from lpmdp.dp.chain_values import with_exact_zeros
from lpmdp.dp.iteration import iterate
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.tabular import TabularPricing
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import EVALUATION
from lpmdp.verify.proof import Witness

_ROUGH_MARGIN = 10  # the mean residual understates the error where a policy spends its time in few states


class StationaryPricing(TabularPricing):
    """The pricing of `Discounted`, on which that of `Total` builds."""

    def optimise(self, reward: Floats, stopping: StoppingRule, guess: DPResult | None = None) -> DPResult:
        first = (None, None) if guess is None else (guess.values, guess.rule.pairs)
        choice, values = iterate(self._bellman, reward, stopping, self.reduction.start, *first)
        return DPResult(DecisionRule(choice), values)

    def witnesses(self, reward: Floats, dp_result: DPResult, goal: float, both_sides: bool) -> tuple[Witness, Witness]:
        choice, values = dp_result.rule.pairs, dp_result.values
        above, below = enclose(self._bellman, reward, choice, values, goal, both_sides=both_sides)
        return Witness(above.values, above.correction), Witness(below.values, below.correction)

    def guess(self, rule: DecisionRule | None, values: Floats | None, reward: Floats) -> DPResult | None:
        if values is None or not np.isfinite(values).all():
            return None if rule is None else DPResult(DecisionRule(rule.likeliest()), self.evaluate(rule, reward))
        choice = self._bellman.improver(reward)(values, None).choice if rule is None else rule.likeliest()
        return DPResult(DecisionRule(choice), values)

    def polish(self, reward: Floats, dp_result: DPResult) -> DPResult:
        """Iterative refinement: a second solve, with the advantages as rewards, finds what rounding hid."""
        rule, values, _ = self.optimise(reward, StoppingRule(), dp_result)
        advantage = self.advantages(reward, values)
        correction = self.optimise(advantage, StoppingRule(), DPResult(rule, np.zeros(len(values))))
        return DPResult(correction.rule, values + correction.values)

    def with_exact_zeros(self, reward: Floats, dp_result: DPResult, error: float) -> Floats:
        return with_exact_zeros(self._bellman, reward, dp_result.rule.pairs, dp_result.values, error)

    def evaluate(
        self, rule: DecisionRule, reward: Floats, tolerance: float = 0.0, guess: Floats | None = None
    ) -> Floats:
        chain, earned = self._model.chain(rule), rule.mean(reward[rule.pairs])
        system = chain.policy_system(np.arange(rule.n_states))
        if system.exact and tolerance:
            values = system.solve(earned, 0)
            if tolerance <= EVALUATION:  # a step of iterative refinement restores the digits that the pivots have lost
                values += system.solve(chain.advantages(earned, values)[0], 0)
            return values
        if tolerance <= EVALUATION:
            return iterate(chain, earned, StoppingRule(tolerance=tolerance), self.reduction.start, guess)[1]

        # One solve, until the residual is about that share of the rewards. A proven error would take far more digits.
        residual = earned if guess is None else earned + system.step(guess) - guess
        size, goal = chain.comm.sum(np.abs(residual)), tolerance / _ROUGH_MARGIN * chain.comm.sum(np.abs(earned))
        values = np.zeros(len(earned)) if guess is None else guess
        return values + system.solve(residual, goal / size) if size > goal else values
