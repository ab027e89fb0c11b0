"""The numbers of a solution or an evaluation that pictures show."""

from typing import Any

import numpy as np

from lpmdp.arrays import Floats
from lpmdp.criteria import Average
from lpmdp.errors import ModelError
from lpmdp.evaluation import Evaluation
from lpmdp.policy import Policy
from lpmdp.quantities import Quantity, as_quantity, choose_objective
from lpmdp.solution import Solution
from lpmdp.solution.summary import state_visits


class Subject:
    """One result, perhaps in one period."""

    def __init__(self, result: Any, period: int | None):
        if not isinstance(result, Solution | Evaluation):
            raise ModelError(f"Give the result of solve or evaluate to draw, not a {type(result).__name__}.")
        self.result, self.mdp, self.period, self.periods = result, result.mdp, period, result.criterion.periods
        self.evaluation = result.evaluation if isinstance(result, Solution) else result
        if period is not None and not (isinstance(period, int | np.integer) and 0 <= period < (self.periods or 0)):
            known = f"They are numbered from 0 to {self.periods - 1}." if self.periods else "Only Horizon has periods."
            raise ModelError(f"There is no period {period!r}. {known}")
        self.when = "" if self.periods is None else f" in period {period or 0}"

    def values(self, quantity: Quantity | str | None) -> tuple[str, Floats]:
        """What they are called, and the values. A gain that is the same everywhere gives way to the bias."""
        result = self.result
        if quantity is None and isinstance(result, Solution):
            quantity, values = result.question.objective, result.values
        else:
            quantity = choose_objective(self.mdp, quantity, None)[0]
            values = self.evaluation.values_of(quantity)
        if not isinstance(result.criterion, Average):
            return f"{quantity}{self.when}", values if values.ndim == 1 else values[self.period or 0]
        if np.ptp(values) > 1e-6 * np.abs(values).max():
            return f"gain of {quantity}", values
        return f"bias of {quantity} (gain {values[0]:.4g})", self.evaluation.bias_of(as_quantity(quantity))

    def flow(self) -> Floats:
        """The occupancy of each pair, in the period or else in all."""
        flow = self.evaluation.pair_occupancy
        return flow if flow.ndim == 1 else flow.sum(axis=0) if self.period is None else flow[self.period]

    def visits(self) -> tuple[str, Floats]:
        """What the occupancy means, and its sum in each state."""
        title, visits = state_visits(self.evaluation)
        if self.period is None:
            return title, visits
        return title + self.when, np.bincount(self.mdp.pair_state, self.flow()).astype(float)

    def shares(self, period: int) -> Floats:
        """The probability of each pair. For a policy that remembers or mixes, its share of the visits, if any."""
        policy, state = self.result.policy, self.mdp.pair_state
        if isinstance(policy, Policy):
            return policy.at(period).pair_probabilities
        layers, flow = policy.layers, np.atleast_2d(self.evaluation.pair_occupancy)[period]
        fresh = layers.weights @ [plan[0].at(period).pair_probabilities for plan in layers.policies]
        visits = np.bincount(state, flow)[state]
        return np.asarray(np.divide(flow, visits, out=fresh, where=visits > 0))
