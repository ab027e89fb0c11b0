"""The search for the best deterministic policy within limits.

The mixed-integer program contains every such policy, but it may also admit flows that are no policy's: through an
action whose binary is 0, or round a loop that nothing enters. So each policy that it proposes is evaluated on the
model, and if that does not confirm HiGHS's bound, the proposal is cut off and the search goes on.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from math import inf

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.criteria.base import OccupancyLP, TransientLP
from lpmdp.errors import ConvergenceError
from lpmdp.integer.decisions import Decisions
from lpmdp.integer.local_search import FEWEST_STATES, swapped
from lpmdp.lp.integer import IntegerProgram, Proposal, is_delicate
from lpmdp.lp.rational import Unbounded
from lpmdp.lp.whole import Scaled
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import DEFAULT, LIMIT

_MOST_ROUNDINGS = 32
_MOST_PROPOSALS = 1000
_MOST_ENUMERATED_BITS = 11  # where HiGHS is in doubt, up to 2,048 policies are simply tried
_TRIAL_FLOW = 1e4  # where no bound on a flow is known, this one is tried, to find a good policy early
_STRAY = 1e-7

Judge = Callable[[Policy], tuple[float, float] | None]
"""The objective as it is maximised and the size of its terms, or ``None`` if the policy is not allowed."""


class BranchAndCut:
    """Maximises the objective of a process over deterministic policies.

    Attributes
    ----------
    best, worth
        The best policy so far, and what it earns.
    bound
        No deterministic policy does better.
    """

    def __init__(self, lp: OccupancyLP, start: Floats, judge: Judge, tolerance: float, bound: float):
        self._lp, self._start, self._judge, self._tolerance = lp, start, judge, tolerance
        self._decisions = Decisions(lp)
        self._elsewhere: Ints | None = None
        self.worth, self._size = -inf, 0.0
        self.best: Policy | None = None
        self.bound = bound

    def round(self, probabilities: Floats) -> None:
        """Tries the policies that play one of the decisions with a positive probability in each situation."""
        self._elsewhere = self._decisions.greatest(probabilities)
        for choice in islice(self._decisions.choices(probabilities > 0), _MOST_ROUNDINGS):
            self._try(choice)

    def improve(self, rule: DecisionRule, prices: Floats) -> None:
        """Tries policies near a rule of the process that is optimal at these prices."""
        lp = self._lp
        worthwhile = lp.product.copies == 1 and len(lp.start) >= FEWEST_STATES and not self._closes(self.bound)
        if worthwhile and isinstance(lp, TransientLP):
            for nearby in swapped(lp, DecisionRule(rule.likeliest()), prices):
                self._try(lp.lift(nearby).pairs)

    def run(self) -> None:
        """Searches until the best policy meets the bound, or there is none."""
        if self._closes(self.bound):
            return
        scaled, constant = Scaled.of(self._lp, self._lp.start), self._lp.constants[0]
        if is_delicate(scaled) and np.log2(np.bincount(self._decisions.situation)).sum() <= _MOST_ENUMERATED_BITS:
            for choice in self._decisions.choices(np.ones(len(self._decisions.situation), bool)):
                self._try(choice)
            self.bound = self.worth
            return
        self._program = program = IntegerProgram(scaled, self._decisions.links(scaled.balance.shape[1]))
        program.tighten(self.worth - constant)
        # Each branch is a set of barred decisions, with a bound on what is left.
        branches, proven, tried = [(np.zeros(len(self._decisions.situation), bool), self.bound)], -inf, False
        for _ in range(_MOST_PROPOSALS):
            while branches and self._closes(branches[-1][1], LIMIT * program.unit):
                proven = max(proven, branches.pop()[1])
            if not branches:
                self.bound = max(min(self.bound, proven), self.worth)
                return
            barred, bound = branches.pop()
            try:
                proposal = self._propose(barred)
            except Unbounded:
                branches += [(part, bound) for part in self._break_loop(barred, scaled.reward)]
                continue
            if proposal is None:
                proven = max(proven, self.worth + self._step)
                continue
            choice, bound = self._examine(proposal), min(bound, proposal.bound + constant)
            branches += [(part, bound) for part in self._split(barred, choice, proposal.flow)]
            self.bound = min(self.bound, max(proven, *(bound for _, bound in branches)))
            monitor.report(max(self.bound - self.worth, 0.0))
            if program.loose and not tried and not self._closes(bound, LIMIT * program.unit):
                tried = True
                if (proposal := self._propose(barred, _TRIAL_FLOW)) is not None:
                    self._examine(proposal)
                    program.tighten(self.worth - constant)
        raise ConvergenceError(
            f"After {_MOST_PROPOSALS:,} proposals the best deterministic policy is still not proven, because nothing "
            "bounds how long a policy may loop. Limit the expected number of steps, or raise the tolerance."
        )

    @property
    def gap(self) -> float:
        """The tolerance that the best policy so far meets."""
        return (self.bound - self.worth) / self._size if self._size else inf

    @property
    def _step(self) -> float:
        """The least gain that is worth a search. By default HiGHS's own gap is as good as 0."""
        return self._size * self._tolerance * (0.5 if self._tolerance > DEFAULT else 1e-3)

    def _closes(self, bound: float, noise: float = 0.0) -> bool:
        return self.best is not None and bound - self.worth <= (self._tolerance * self._size or noise)

    def _propose(self, barred: Mask, most_flow: float = inf) -> Proposal | None:
        least = self.worth + self._step - self._lp.constants[0]
        return self._program.solve(barred, least, self._step, most_flow)

    def _examine(self, proposal: Proposal) -> Ints:
        """Evaluates the proposed policy, and cuts off all that do the same wherever it goes."""
        choice = self._decisions.greatest(proposal.chosen)
        for decisions in (choice[self._try(choice)], *self._decisions.subtours(choice, proposal.flow)):
            self._program.exclude(decisions)
        return choice

    def _try(self, choice: Ints) -> Mask:
        """Keeps the policy if it is the best so far. Returns the situations that it reaches."""
        monitor.check()
        reached = self._decisions.reached(choice, self._start)
        policy = self._decisions.policy(
            choice if self._elsewhere is None else np.where(reached, choice, self._elsewhere)
        )
        found = self._judge(policy) if self._decisions.keeps_ban(choice, self._start) else None
        if found is not None and found[0] > self.worth:
            self.best, (self.worth, self._size) = policy, found
            monitor.report(max(self.bound - self.worth, 0.0))
        return reached

    def _split(self, barred: Mask, choice: Ints, flow: Floats) -> list[Mask]:
        """Where most flow takes an action that was not chosen, one branch bars that action and one all the others."""
        stray = flow * ~barred
        stray[choice] = 0
        if stray.max() <= _STRAY:
            return [barred]
        return list(self._either(barred, int(stray.argmax())))

    def _break_loop(self, barred: Mask, reward: Floats) -> Iterator[Mask]:
        """A branch for each decision of a loop that pays, in which it is the first that is not taken."""
        loop = self._decisions.paying_loop(~barred, reward)
        for decision in () if loop is None else loop:
            without, barred = self._either(barred, decision)
            if np.bincount(self._decisions.situation, ~without).all():
                yield without

    def _either(self, barred: Mask, decision: int) -> tuple[Mask, Mask]:
        """The branch without a decision, and the one with it."""
        situation, taken = self._decisions.situation, np.arange(len(barred)) == decision
        return barred | taken, barred | (situation == situation[decision]) & ~taken
