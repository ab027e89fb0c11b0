"""Turns decisions that take different times into steps that are all alike, with the same states and pairs.

Each pair has a ``divisor``. What it earns from one decision to the next is divided by that, and so are its transitions.

Discounting in continuous time
    At the interest rate ``b``, the next event of a pair with mean duration ``t`` is discounted by ``1 / (1 + b t)`` on
    average. So the sum is a total in which the rest of the probability ends the episode. Nothing is uniformised, so
    a fast rate in one state does not slow the others.
Long-run averages
    The divisor is the duration. Schweitzer's transformation leaves a state at the same rate as before, in steps of one
    length, and keeps it otherwise. The gain is unchanged and a flow is a share of time. A rule of that model divides a
    state's time between its actions, so a quick action must be drawn more often than its share.
"""

from dataclasses import replace

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average, ContinuouslyDiscounted, Criterion
from lpmdp.model import MDP
from lpmdp.model.draft import csr
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import Quantity, expected


class TimeChange:
    """Divides each pair's rewards.

    Attributes
    ----------
    dynamics
        The transitions of the model with equal steps.
    step
        How long each of them is, by which a bias of that model must be multiplied.
    """

    dynamics: Dynamics
    step = 1.0

    def __init__(self, mdp: MDP, divisor: Floats):
        self._mdp, self.divisor = mdp, divisor

    def rewards(self, quantity: Quantity) -> Floats:
        parts = [weight * self._reward(name) for name, weight in quantity.metrics.items()]
        return sum(parts[1:], parts[0]) if parts else np.zeros(self._mdp.n_pairs)

    def by_step(self, rule: DecisionRule) -> DecisionRule:
        """The rule of the model with equal steps that does the same as one that is drawn at each decision."""
        return rule

    def by_decision(self, rule: DecisionRule) -> DecisionRule:
        """The inverse of `by_step`."""
        return rule

    def _reward(self, name: str) -> Floats:
        mdp, time = self._mdp, self._mdp.continuous_time
        earned = expected(name).per_pair(mdp)
        if time is None:
            return earned / self.divisor
        # In two parts, so that an amount per unit of time stays exactly that.
        accrual = mdp.labels[name][mdp.pair_state] if name in mdp.labels else time.accruals.get(name, 0.0)
        return np.asarray(time.lumps.get(name, 0.0) / self.divisor + accrual * (time.durations / self.divisor))


class _Discounting(TimeChange):
    def __init__(self, mdp: MDP, interest: float):
        assert mdp.continuous_time is not None
        ended, matrix = mdp.terminal[mdp.pair_state], mdp.transitions
        lost = np.where(ended, 0, interest * mdp.continuous_time.durations)
        super().__init__(mdp, 1 + lost)
        kept = matrix.data / self.divisor.repeat(np.diff(matrix.indptr))
        termination = np.where(ended, 1, lost / self.divisor)
        self.dynamics = Dynamics(
            csr(kept, matrix.indices, matrix.indptr, mdp.n_states), mdp.dynamics.offsets, termination
        )


class _Uniformisation(TimeChange):
    def __init__(self, mdp: MDP, durations: Floats):
        super().__init__(mdp, durations)
        # A power of two, so that scaling a bias rounds nothing. It leaves every pair some chance to stay.
        self.step = float(np.ldexp(1.0, -np.frexp((mdp.dynamics.leaving() / durations).max())[1]))
        self.dynamics = mdp.dynamics.hastened(self.step / durations)

    def by_step(self, rule: DecisionRule) -> DecisionRule:
        return self._weighted(rule, self.divisor)

    def by_decision(self, rule: DecisionRule) -> DecisionRule:
        return self._weighted(rule, 1 / self.divisor)

    @staticmethod
    def _weighted(rule: DecisionRule, factors: Floats) -> DecisionRule:
        if rule.weights is None:
            return rule
        amounts = rule.weights * factors[rule.pairs % len(factors)]
        return replace(rule, weights=amounts / np.bincount(rule.states, amounts)[rule.states])


def time_change(mdp: MDP, criterion: Criterion) -> TimeChange | None:
    """``None`` if the criterion counts all decisions alike."""
    if isinstance(criterion, ContinuouslyDiscounted):
        return _Discounting(mdp, criterion.interest)
    if isinstance(criterion, Average) and criterion.per is not None:
        return _Uniformisation(mdp, criterion.durations(mdp))
    return None
