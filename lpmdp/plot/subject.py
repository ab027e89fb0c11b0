"""The numbers of a solution or an evaluation that pictures show."""

from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask
from lpmdp.criteria import Average
from lpmdp.errors import ModelError
from lpmdp.evaluation import Evaluation
from lpmdp.model.names import unknown
from lpmdp.plot.canvas import rounded
from lpmdp.plot.layout import Layout, View
from lpmdp.policy import Policy
from lpmdp.quantities import Objective, Ratio, choose_objective
from lpmdp.solution import Solution
from lpmdp.solution.reach import reached_states
from lpmdp.solution.summary import state_visits


class Subject:
    """One result, perhaps in one period."""

    def __init__(self, result: Any, period: int | None):
        if not isinstance(result, Solution | Evaluation):
            raise ModelError(f"Give the result of solve or evaluate to draw, not a {type(result).__name__}.")
        self.result, self.mdp, self.period, self.periods = result, result.mdp, period, result.criterion.periods
        self.evaluation = result.evaluation if isinstance(result, Solution) else result
        self.uncertainty = result.models.uncertainty if hasattr(result, "models") else None
        if period is not None and not (isinstance(period, int | np.integer) and 0 <= period < (self.periods or 0)):
            known = f"They are numbered from 0 to {self.periods - 1}." if self.periods else "Only Horizon has periods."
            raise ModelError(f"There is no period {period!r}. {known}")
        self.when = "" if self.periods is None else f" in period {period or 0}"

    def layout(self, view: View, usual: bool, asked: bool = False) -> Layout | None:
        """The picture by variables, if the options ask for it, or if it is the ``usual`` one and the model has them."""
        for option in view.keys() - View.__annotations__.keys():
            raise unknown("option", option, View.__annotations__)
        asked = asked or any(value is not None for value in view.values())
        if asked and not usual:
            raise ModelError("A picture is laid out either by variables, or by `shape` or by_action. Give one of them.")
        by_variables = asked or (usual and self.mdp.variables)
        if not by_variables:
            return None
        has_clock = not (view.get("x") or view.get("y")) and self._has_clock()
        return Layout.of(self.mdp, self.periods, period=self.period, has_clock=has_clock, **view)

    @cached_property
    def reached(self) -> Mask:
        return reached_states(self.evaluation)

    @property
    def live(self) -> Mask:
        """The states in which there is a decision."""
        ends = self.result.criterion.ends(self.mdp)
        return np.asarray(~self.mdp.terminal if ends is None else ~(self.mdp.terminal | ends))

    def _has_clock(self) -> bool:
        """Whether a variable, such as an age, has just one value in each period, and another in every period."""
        if (self.periods or 1) == 1:
            return False
        period, state = np.nonzero(self.reached & self.live)
        later = np.diff(period) > 0
        for name in self.mdp.variables:
            codes = self.mdp.states.variable(name).codes[state]
            if np.array_equal(np.diff(codes) != 0, later) and len(np.unique(codes)) > later.sum() > 0:
                return True
        return False

    def values(self, quantity: Objective | None) -> tuple[str, Floats]:
        """`all_values` in one period."""
        meaning, values = self.all_values(quantity)
        return meaning + self.when, np.atleast_2d(values)[self.period or 0]

    def all_values(self, quantity: Objective | None) -> tuple[str, Floats]:
        """What they are called, and the values. A gain that is the same everywhere gives way to the bias."""
        result = self.result
        if quantity is None and isinstance(result, Solution):
            quantity, values = result.question.stated_objective, result.values
            model = " at worst"
        else:
            quantity = quantity if isinstance(quantity, Ratio) else choose_objective(self.mdp, quantity, None)[0]
            values, model = self.evaluation.values_of(quantity), " on the model as given"
        name = rounded(str(quantity)) + model * (self.uncertainty is not None)
        if not isinstance(result.criterion, Average):
            return name, values
        if not np.ptp(values) <= 1e-6 * np.abs(values).max():
            return name if isinstance(quantity, Ratio) else f"gain of {name}", values
        if isinstance(quantity, Ratio):
            linear = quantity.excess(values[0])
            return f"bias of {rounded(str(linear))}", self.evaluation.bias_of(linear)
        return f"bias of {name} (gain {values[0]:.4g})", self.evaluation.bias_of(quantity)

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
