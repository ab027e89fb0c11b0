"""A solution and an evaluation for a set of models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lpmdp.arrays import Floats, Mask, frozen
from lpmdp.errors import ConvergenceError, UnsupportedError
from lpmdp.evaluation import Evaluation
from lpmdp.model import MDP
from lpmdp.model.model_set import ModelSet
from lpmdp.policy import AnyPolicy, MemoryPolicy, Mixture, Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.quantities import EachPeriod, Objective, Quantity, as_quantity
from lpmdp.reductions.product import ProductMDP
from lpmdp.robust.nature import Nature, finite
from lpmdp.robust.saddle_points import component_of
from lpmdp.robust.worst_case import HorizonWorstCase, StationaryWorstCase, proven_values
from lpmdp.solution import Solution, summary
from lpmdp.solution.page import Page, figure
from lpmdp.solution.plain_data import jsonable
from lpmdp.tolerances import DEFAULT, TERMS
from lpmdp.verify.game import Game, memory_for
from lpmdp.verify.proof import RobustProof
from lpmdp.verify.robust import at_start, checked_member


@dataclass(frozen=True, eq=False, repr=False)
class RobustEvaluation(Evaluation):
    """An `Evaluation` of the model as given, which also knows what other models of its set would give."""

    models: ModelSet

    def range(self, quantity: Objective | EachPeriod) -> tuple[Any, Any]:
        """The least and the greatest of a quantity from the start, over the set. For `each_period` they are arrays."""
        if not isinstance(quantity, EachPeriod):
            linear = as_quantity(quantity)
            return self._least_from_start(linear), 0.0 - self._least_from_start(-linear)
        if (periods := self.criterion.periods) is None:
            raise UnsupportedError(f"each_period needs Horizon(periods), not {self.criterion}. Give the sum.")
        least, most = (
            np.array([self._least_from_start(side * quantity.quantity, t) for t in range(periods)]) for side in (1, -1)
        )
        return frozen(least), frozen(0.0 - most)

    def least(self, quantity: Quantity, period: int | None = None) -> tuple[Floats, Floats]:
        """The least of a quantity from each state, without its constant, and a proven lower bound on that."""
        game, rule = self._game(quantity, period)
        worst = StationaryWorstCase(Nature(game.at(0)), rule) if game.periods is None else HorizonWorstCase(game, rule)
        guarantee = worst.guarantee(self.mdp.n_states)
        return guarantee.values, proven_values(game, rule, guarantee)

    def arrives(self) -> Mask:
        """The states from which the policy surely reaches the label of ``Total(until=...)``, if there is one."""
        rank = component_of(*self._game(Quantity({}))).arrival
        return np.ones(self.mdp.n_states, bool) if rank is None else rank[: self.mdp.n_states] >= 0

    def worst_model(self, quantity: Quantity) -> tuple[MDP, Floats]:
        """A model of the set on which the quantity is least, and there each pair's Q, which is also its least."""
        game, rule = self._game(quantity)
        if game.memory:
            raise UnsupportedError(
                f"The worst rows depend on whether {game.memory[0]} has been decided, so no one model has them. Make "
                f"{game.memory[0].label!r} terminal."
            )
        if game.periods is not None:
            found = HorizonWorstCase(game, rule, keep_rows=True, keep_q=True)
            return self.models.member(found.rows, game.periods), found.q
        nature = Nature(game.at(0))
        values = StationaryWorstCase(nature, rule).values
        values = np.where(self.arrives(), values, -np.inf)
        ordering = finite(values)
        nature.respond(np.setdiff1d(np.arange(game.n_pairs), rule.pairs), ordering, ordering)
        rows = nature.held()
        q = nature.respond(np.arange(game.n_pairs), 0 * ordering, ordering).advantage
        for infinity, states in (np.inf, values == np.inf), (-np.inf, ~(values > -np.inf)):
            q[nature.step.going & nature.step.sets.any(states[nature.targets] & (nature.rows > 0))] = infinity
        if self.criterion.ends(self.mdp) is not None:
            q[game.astray[game.state]] = -np.inf
        return self.models.member([rows], None), q

    def __reduce__(self) -> tuple[Any, ...]:
        return RobustEvaluation, (*super().__reduce__()[1], self.models)

    def _game(self, quantity: Quantity, period: int | None = None) -> tuple[Game, DecisionRule]:
        if isinstance(policy := self.policy, Mixture):
            raise UnsupportedError(
                "Nature may learn which part of a mixture was drawn. Evaluate each of its .policies."
            )
        memory = list(dict.fromkeys([*policy.layers.events, *memory_for(self.mdp, self.criterion, quantity)]))
        rule = ProductMDP(self.mdp, memory).rule_of(policy, self.criterion.periods)
        return Game(self.models, self.criterion, quantity, memory, period), rule

    def _least_from_start(self, quantity: Quantity, period: int | None = None) -> float:
        values, sure = self.least(quantity, period)
        least, proven = at_start(self.start, values), at_start(self.start, sure)
        scale = max(np.abs(values[np.isfinite(values)]).max(initial=0), TERMS / DEFAULT * self._largest(quantity))
        if least == -np.inf or abs(least - proven) <= DEFAULT * scale:
            return least + quantity.constant
        if least == np.inf and proven > -np.inf:
            return least
        if not np.isfinite(least):
            raise UnsupportedError(
                f"Under this policy the total of {quantity} seems to have no finite value on any model of the set. Use "
                "Discounted(...) or Horizon(periods)."
            )
        raise ConvergenceError(
            f"float64 can prove only that the least of {quantity} over the set lies between {proven:.10g} and "
            f"{least:.10g}, because episodes may last too long. Use a discount further from 1, or Horizon(periods)."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustSolution(Solution):
    """A `Solution` for a set of models.

    ``objective``, ``values``, ``q`` and each limit's ``value`` are the worst over the set, each on its own worst model.
    ``measure`` and ``occupancy`` are for the model as given.
    """

    models: ModelSet
    _proof: RobustProof

    @property
    def proof(self) -> RobustProof:  # type: ignore[override]
        """The arrays from which `lpmdp.verify` finds the certificate again, given the same ``uncertainty``."""
        return self._proof

    @cached_property
    def policy(self) -> AnyPolicy:
        own, periods = self._proof.policy, self.criterion.periods
        assert own is not None
        product = ProductMDP(self.mdp, self._proof.memory)
        table = np.zeros((periods or 1, product.copies, self.mdp.n_pairs))
        if not product.events and own.probabilities is None:
            return Policy(self.mdp, DecisionRule(own.pairs), periods)
        table.ravel()[own.pairs] = 1 if own.probabilities is None else own.probabilities
        layers = [
            Policy.from_pair_probabilities(self.mdp, layer if periods else layer[0]) for layer in table.swapaxes(0, 1)
        ]
        return MemoryPolicy(product.events, tuple(layers)) if product.events else layers[0]

    @cached_property
    def evaluation(self) -> RobustEvaluation:
        return RobustEvaluation(self.mdp, self.policy, self.criterion, self.start, self.models)

    @cached_property
    def values(self) -> Floats:
        return frozen(self.question.sign * self._verdict.values + self.question.objective.constant + 0.0)

    @cached_property
    def worst_case(self) -> MDP:
        """A model of the set on which the policy earns just the objective. Without limits, none earns more there."""
        if self.question.limits:
            return self._worst[0]
        return checked_member(self.models, self._proof.member, self.criterion.periods)

    @cached_property
    def pair_q(self) -> Floats:
        return frozen(self.question.sign * self._worst[1] + self.question.objective.constant + 0.0)

    @property
    def lagrangian_values(self) -> Floats:
        self._require_no_limits()
        return self.values

    @property
    def pair_priced_q(self) -> Floats:
        self._require_no_limits()
        return self.pair_q

    def sensitivity(self, other: MDP) -> float:
        raise UnsupportedError("A worst case has no derivative toward another model. Solve solution.worst_case for it.")

    def to_dict(self, policy: bool = True) -> dict[str, Any]:
        return super().to_dict(policy) | {"uncertainty": jsonable(self.models.uncertainty)}

    @cached_property
    def _worst(self) -> tuple[MDP, Floats]:
        return self.evaluation.worst_model(self.question.sign * self.question.objective)

    def _require_no_limits(self) -> None:
        if self.question.limits:
            raise UnsupportedError("Limits that hold on a set of models have no prices. Use values and q.")

    def _page(self) -> Page:
        question, certificate = self.question, self.certificate
        head = summary.heading(self.goal, self.criterion, self.objective, question)
        head[-1] += f", at worst over {self.models.uncertainty}"
        limits = summary.limits_section(question, self.limits)
        limits[:1] = ["Limits, each on its own worst model"] * bool(limits)
        if question.limits:
            proof = [
                f"Certified: the policy meets the limits on every model, and is sure of {figure(self.objective)}.",
                f"No such policy is sure of better than {figure(certificate.bound)}. Method: {self.method}.",
            ]
        else:
            proof = [
                f"Certified from both sides: the policy is sure of {figure(self.objective)}, and on one model of the "
                "set no policy does better.",
                summary.certificate_section(question, certificate, self.method, ())[1],
            ]
        return Page([head, limits, summary.policy_section(self.evaluation, self.values, False), proof])
