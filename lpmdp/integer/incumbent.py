"""The best deterministic policy found so far, and the test that prunes against it."""

from collections.abc import Callable
from itertools import islice
from math import inf

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints
from lpmdp.integer.decisions import Decisions
from lpmdp.policy import Policy

_MOST_ROUNDINGS = 32  # the deterministic roundings of a randomised policy that are tried

Judge = Callable[[Policy], tuple[float, float] | None]
"""Evaluates a policy: the objective as it is maximised and the size of its terms, or ``None`` if it is not allowed."""


class Incumbent:
    """Only a policy that the judge has evaluated on the model becomes the incumbent.

    Attributes
    ----------
    policy, value, size
        The incumbent, its objective, and the size of that objective's terms.
    pruned
        The largest bound of anything that has been pruned.
    preferred
        The decisions to take where nothing else tells, as in states that a policy never reaches.
    noise
        The gap that is accepted if the objective has no size.
    """

    def __init__(self, decisions: Decisions, start: Floats, judge: Judge, tolerance: float):
        self.decisions, self.start, self._judge, self._tolerance = decisions, start, judge, tolerance
        self.policy: Policy | None = None
        self.value, self.size, self.pruned, self.noise = -inf, 0.0, -inf, 0.0
        self.preferred: Ints = decisions.firsts
        self._last_offered: Ints | None = None

    @property
    def allowance(self) -> float:
        """The gap that the tolerance accepts."""
        return self._tolerance * self.size or self.noise

    @property
    def cutoff(self) -> float:
        """No policy is sought whose objective is at most this."""
        return self.value + self.allowance

    def prunes(self, bound: float) -> bool:
        """Whether policies with this bound may be left out. If so, the bound is recorded."""
        if not bound <= self.cutoff:
            return False
        self.pruned = max(self.pruned, bound)
        return True

    def offer(self, choice: Ints) -> None:
        """Makes the policy the incumbent if it meets the limits and is better."""
        monitor.check()
        decisions = self.decisions
        choice = np.where(decisions.reached(choice, self.start), choice, self.preferred)
        if self._last_offered is not None and (choice == self._last_offered).all():
            return
        self._last_offered = choice
        policy = decisions.policy(choice)
        found = self._judge(policy) if decisions.keeps_ban(choice, self.start) else None
        if found is not None and found[0] > self.value:
            self.policy = policy
            self.value, self.size = found

    def offer_roundings(self, probabilities: Floats) -> None:
        """Rounding heuristic: offers deterministic policies within the support of these probabilities."""
        self.preferred = self.decisions.greatest(probabilities)
        for choice in islice(self.decisions.choices(probabilities > 0), _MOST_ROUNDINGS):
            self.offer(choice)
