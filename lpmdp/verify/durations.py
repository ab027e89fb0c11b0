"""Decisions that take different times: a model with rates, or an average per unit of a metric.

The checker works on the model's own jump chain, and a policy is drawn anew at each decision.

Discounted
    With interest ``b`` and an exponential duration of mean ``t``, the next event is discounted by ``1 / (1 + b t)`` on
    average, and so is what accrues until then. That is a total in which the rest of the probability ends the episode.
Average
    A run that settles among some pairs gains at most their largest ``(r + P h - h) / t``, where ``t`` is the duration.
    Rewards are held per unit of it, since that is what a limit bounds.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lpmdp.criteria import ContinuouslyDiscounted, Criterion
from lpmdp.model import MDP
from lpmdp.verify.arithmetic import Arithmetic, Numbers
from lpmdp.verify.transitions import Transitions

_ROUNDINGS = 4  # in epsilons: a reward takes at most seven operations here
# A discounted probability takes four operations. Rewards and termination use the room that a row's sum leaves unused.
_PROBABILITY_ROUNDINGS = 2


class Durations:
    """``per`` is what each pair takes of the metric by which an average is divided, or ``None``."""

    def __init__(self, mdp: MDP, criterion: Criterion, arithmetic: Arithmetic):
        self._mdp, self._arithmetic, self._time = mdp, arithmetic, mdp.continuous_time
        self._ended = mdp.terminal[mdp.pair_state]
        self._means = 1 / arithmetic.numbers(self._time.decision_rates if self._time else np.ones(1))
        self._divisor: Any = 1
        self._lost = self.per = None
        if isinstance(criterion, ContinuouslyDiscounted):
            self._lost = arithmetic.number(criterion.interest) * np.where(self._ended, 0, self._means)
            self._divisor = 1 + self._lost
        elif (name := getattr(criterion, "per", None)) is not None:
            per = self.reward(name, arithmetic.numbers(mdp.metrics[name]))
            self._divisor = self.per = np.where(self._ended, per[~self._ended].max(initial=0) or 1, per)

    def reward(self, name: str, stored: Numbers) -> Numbers:
        """A metric or label as the criterion counts it, given the model's number for each pair."""
        if self._time is None:
            return stored / self._divisor
        numbers = self._arithmetic.numbers
        accrual = stored if name in self._mdp.labels else numbers(self._time.accruals.get(name, np.zeros(1)))
        return numbers(self._time.lumps.get(name, np.zeros(1))) / self._divisor + accrual * (
            self._means / self._divisor
        )

    def transitions(self, moves: Transitions) -> Transitions:
        """The model's rows as the criterion counts them. No two may share their entries."""
        if self._lost is None:
            return moves
        kept = moves.probabilities / self._divisor.repeat(moves.ends - moves.begins)
        termination = np.where(self._ended, 1, self._lost / self._divisor)
        roundings = moves.extra_roundings + _PROBABILITY_ROUNDINGS
        return replace(moves, probabilities=kept, termination=termination, extra_roundings=roundings)


def per_decision(reward: Numbers, per: Numbers, arithmetic: Arithmetic) -> Numbers:
    """An upper bound on what rewards for each unit add up to in so many units."""
    earned = reward * per
    return earned + 2 * _ROUNDINGS * arithmetic.epsilon * abs(earned) + arithmetic.smallest * (reward != 0)


def per_unit(earned: Numbers, per: Numbers, roundings: int, arithmetic: Arithmetic) -> Numbers:
    """An upper bound on ``earned / per``, where ``per`` may be a mean that has taken so many more roundings."""
    rate = earned / per
    return rate + (roundings + _ROUNDINGS) * arithmetic.epsilon * abs(rate) + arithmetic.smallest * (earned != 0)
