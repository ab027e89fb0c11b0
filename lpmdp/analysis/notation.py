"""An occupancy LP in the user's terms: its statement, its names, and the affine maps to the model's arrays."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lpmdp.arrays import Floats, Sparse
from lpmdp.criteria import Criterion
from lpmdp.errors import UnsupportedError
from lpmdp.formulations import formulation_of
from lpmdp.formulations.occupancy_lp import Posed
from lpmdp.lp.statement import Statement
from lpmdp.quantities import EachPeriod, Quantity
from lpmdp.question import Question, Row
from lpmdp.reductions.product import ProductMDP
from lpmdp.solution.page import named


class Notation:
    """The occupancy LP of a question, as `formulate` shows it."""

    def __init__(self, question: Question, criterion: Criterion):
        self._question, self._criterion, self._mdp = question, criterion, question.mdp
        # The LP that `solve` uses may end the episode once the objective is decided, but added terms may need the rest.
        quantities = [question.objective, *(limit.quantity for limit in question.limits.values())]
        self.lp = lp = formulation_of(criterion).pose(question)
        if lp.product.ends is not None and criterion.ends(self._mdp) is None:
            product = ProductMDP.tracking(self._mdp, quantities, change=lp.product.change)
            self.lp = formulation_of(criterion).lp(Posed(question, product, lp.rows))
        self._origins = self.lp.reduction.pair_to_product
        self._period_shape = () if criterion.periods is None else (criterion.periods,)

    @cached_property
    def flows(self) -> Statement:
        """The LP over flows: the balance of each state, and then the limits."""
        return Statement.of_flows(self.lp, self.lp.start, self._question.sign)

    def occupancy(self) -> tuple[Sparse, Floats]:
        """The occupancy of the model's pairs, as a matrix times the flows plus a constant."""
        n_pairs = self._mdp.n_pairs
        flows = np.flatnonzero(self._origins >= 0)
        periods, pairs = np.divmod(self._origins[flows], self.lp.product.dynamics.n_pairs)
        fading = np.broadcast_to(self.lp.reduction.period_discounts, self._period_shape or 1)
        constant = np.zeros((*self._period_shape, n_pairs))
        places = periods * n_pairs + pairs % n_pairs, flows
        return sp.csr_array((fading[periods], places), (constant.size, len(self._origins))), constant

    def values(self) -> tuple[Sparse, Floats]:
        """The values of the model's states, as a matrix times the primal's variables plus a constant.

        A state that the LP leaves out, because its total is not finite, has 0.
        """
        lp, n = self.lp, self._mdp.n_states
        places = lp.reduction.state_from_product[..., :n].ravel()
        base = self._question.sign * lp.reduction.lift_values(np.zeros(len(lp.start)))[..., :n]
        constant = np.where(np.isfinite(base), base, 0) + lp.product.constant_term(self._question.objective)
        known = np.flatnonzero(places >= 0)
        return sp.csr_array((np.ones(len(known)), (known, places[known])), (len(places), len(lp.start))), constant

    def total(self, quantity: Quantity | EachPeriod) -> tuple[Sparse, Floats]:
        """A quantity's total from the start, as a matrix times the flows plus a constant."""
        lp, criterion, product = self.lp, self._criterion, self.lp.product
        inner = quantity.quantity if isinstance(quantity, EachPeriod) else quantity
        criterion.accept(self._mdp, inner)
        if not set(ProductMDP.tracking(self._mdp, [inner], product.ends).events) <= set(product.events):
            raise UnsupportedError(
                f"{inner} needs a memory that this program lacks. Give formulate a limit on it, however loose."
            )
        rows = Question(self._mdp, inner, 1, {"it": quantity <= 0}, self._question.start).rows(criterion.periods)[1:]
        constant = np.full(
            len(rows) if isinstance(quantity, EachPeriod) else (),
            (self._question.start * product.constant_term(inner)).sum(),
        )
        if criterion.periods is None:
            earned = product.metric_rewards(inner, criterion.common_discount) + product.event_rewards(inner)
            if lp.reduction.zero_reward_pairs is not None and earned[lp.reduction.zero_reward_pairs].any():
                raise UnsupportedError(
                    f"{inner} can grow for ever where this program lets a policy stop. Give formulate a limit on it."
                )
            return sp.csr_array(np.append(earned, 0)[None, self._origins]), constant
        other = formulation_of(criterion).lp(
            Posed(self._question, product, [Row(self._question.objective), *lp.rows[1:], *rows])
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(
                other.reduction.period_discounts == lp.reduction.period_discounts,
                1.0,
                np.divide(lp.reduction.period_discounts, other.reduction.period_discounts),
            )
        if not np.isfinite(ratio).all():
            raise UnsupportedError(f"The discount leaves no trace of {inner}. Give formulate a limit on it.")
        scale = sp.diags_array(ratio.repeat(product.dynamics.n_pairs))
        return sp.csr_array(other.coefficients()[-len(rows) :] @ scale), constant

    def flow_names(self, first: str, second: str) -> list[str]:
        """A name for each flow variable. Under `Average`, ``second`` is the prefix of the transient flows."""
        mdp, dynamics, states = self._mdp, self.lp.product.dynamics, self._states
        pairs = np.where(self._origins < 0, -1, self._origins % dynamics.n_pairs)
        names = []
        for state, pair in zip(self.lp.pair_state.tolist(), pairs.tolist()):
            action = "(stay for ever)" if pair < 0 else named(mdp.actions.labelled(mdp.pair_action[pair % mdp.n_pairs]))
            names.append(f"{states[state]}, {action}")
        return [f"{word}[{name}]" for word in (first, second)[: self._layers] for name in names]

    def row_names(self, first: str, second: str, limit: str) -> list[str]:
        """A name for each row of `flows`."""
        limits = [
            named(row.name) + ("" if row.period is None else f", period {row.period}") for row in self.lp.rows[1:]
        ]
        states = [f"{word}[{name}]" for word in (first, second)[: self._layers] for name in self._states]
        return states + [f"{limit}[{name}]" for name in limits]

    @property
    def _layers(self) -> int:
        """The number of flow variables for each pair: 2 under `Average`, and otherwise 1."""
        return len(self.flows.cost) // len(self._origins)

    @cached_property
    def _states(self) -> list[str]:
        """A name for each state of the LP."""
        product, n = self.lp.product, self._mdp.n_states
        places = np.atleast_2d(self.lp.reduction.state_from_product)
        names = []
        for period, state in zip(*np.nonzero(places >= 0)):
            memory = [f"after {event}" for bit, event in enumerate(product.events) if state // n >> bit & 1]
            when = [f"period {period}"] if self._period_shape else []
            names.append(", ".join([*when, named(self._mdp.states.labelled(state % n)), *memory]))
        return names
