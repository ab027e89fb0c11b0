"""Branch and cut for the best deterministic policy within limits.

The mixed-integer program is a relaxation. It contains every such policy, but may also admit flows that are no policy's:
through an action whose binary is 0, where its big-M row is missing or weak, or round a subtour that nothing enters. So
each proposal is evaluated on the model, and only then can it become the incumbent. If it does not attain HiGHS's bound,
a no-good cut removes it and the search goes on. The policy's value is checked, but the bound is HiGHS's word.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from math import inf

import numpy as np

from lpmdp import monitor
from lpmdp.arrays import Floats, Ints, Mask
from lpmdp.errors import ConvergenceError
from lpmdp.formulations.occupancy_lp import OccupancyLP, TransientLP
from lpmdp.integer.decisions import Decisions
from lpmdp.integer.local_search import FEWEST_STATES, local_search
from lpmdp.lp.integer import IntegerProgram, Proposal, is_badly_scaled
from lpmdp.lp.result import Unbounded
from lpmdp.lp.whole import Scaled
from lpmdp.policy import Policy
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import DEFAULT, LIMIT

_MOST_ROUNDINGS = 32  # the deterministic roundings of the randomised optimum that are tried as incumbents
_MOST_PROPOSALS = 1000
_MOST_ENUMERATED_BITS = 11  # if the LP is too badly scaled to trust HiGHS, up to 2,048 policies are enumerated
_TRIAL_FLOW = 1e4  # where no big-M is known, this one is tried once, to find a good incumbent early
_EXACT_SHARE = 1e-3  # of the default tolerance: an improvement that is smaller is lost in rounding
_STRAY_FLOW = 1e-7  # no more flow than this through an action that was not chosen is no reason to branch

Judge = Callable[[Policy], tuple[float, float] | None]
"""Evaluates a policy: the objective as it is maximised and the size of its terms, or ``None`` if it is not allowed."""


class BranchAndCut:
    """Maximises the objective of an occupancy LP over deterministic policies.

    Attributes
    ----------
    best, incumbent_value
        The incumbent, and its objective.
    bound
        No deterministic policy does better.
    """

    def __init__(self, lp: OccupancyLP, start: Floats, judge: Judge, tolerance: float, bound: float):
        self._lp, self._start, self._judge, self._tolerance = lp, start, judge, tolerance
        self._decisions = Decisions(lp)
        self._fallback: Ints | None = None  # the decisions to take in states that a policy never reaches
        self.incumbent_value, self._size = -inf, 0.0
        self.best: Policy | None = None
        self.bound = bound

    def round(self, probabilities: Floats) -> None:
        """Rounding heuristic: tries deterministic policies within the support of these probabilities."""
        self._fallback = self._decisions.greatest(probabilities)
        for choice in islice(self._decisions.choices(probabilities > 0), _MOST_ROUNDINGS):
            self._try(choice)

    def improve(self, rule: DecisionRule, prices: Floats) -> None:
        """Local search: tries policies near a rule of the LP that is optimal at these prices."""
        lp = self._lp
        worthwhile = lp.product.copies == 1 and len(lp.start) >= FEWEST_STATES and not self._can_prune(self.bound)
        if worthwhile and isinstance(lp, TransientLP):
            for nearby in local_search(lp, DecisionRule(rule.likeliest()), prices):
                self._try(lp.reduction.lift_rule(nearby).pairs)

    def run(self) -> None:
        """Searches until the incumbent meets the bound, or the problem is shown to be infeasible."""
        if self._can_prune(self.bound):
            return
        scaled = Scaled.of(self._lp, self._lp.start)
        constant = self._lp.constants[0]
        if is_badly_scaled(scaled) and np.log2(np.bincount(self._decisions.point)).sum() <= _MOST_ENUMERATED_BITS:
            for choice in self._decisions.choices(np.ones(len(self._decisions.point), bool)):
                self._try(choice)
            self.bound = self.incumbent_value
            return
        self._program = program = IntegerProgram(scaled, self._decisions.links(len(scaled.statement.cost)))
        program.tighten(self.incumbent_value - constant)
        # Each open branch is a mask of barred decisions, with a bound on the policies that avoid them.
        branches = [(np.zeros(len(self._decisions.point), bool), self.bound)]
        proven = -inf  # the largest bound of a closed branch
        tried_trial_flow = False
        for _ in range(_MOST_PROPOSALS):
            while branches and self._can_prune(branches[-1][1], LIMIT * program.unit):
                proven = max(proven, branches.pop()[1])
            if not branches:
                self.bound = max(min(self.bound, proven), self.incumbent_value)
                return
            barred, bound = branches.pop()
            try:
                proposal = self._propose(barred)
            except Unbounded:
                # With no positive cycle, HiGHS's "infeasible or unbounded" means that nothing here improves enough.
                branches += [(part, bound) for part in self._branch_on_cycle(barred, scaled.statement.cost)]
                proven = max(proven, self.incumbent_value + self._least_improvement)
                continue
            if proposal is None:
                proven = max(proven, self.incumbent_value + self._least_improvement)
                continue
            choice = self._examine(proposal)
            bound = min(bound, proposal.bound + constant)
            branches += [(part, bound) for part in self._branch_on_stray_flow(barred, choice, proposal.flow)]
            self.bound = min(self.bound, max(proven, *(bound for _, bound in branches)))
            self._report()
            if program.lacks_big_m and not tried_trial_flow and not self._can_prune(bound, LIMIT * program.unit):
                tried_trial_flow = True
                if (proposal := self._propose(barred, _TRIAL_FLOW)) is not None:
                    self._examine(proposal)
                    program.tighten(self.incumbent_value - constant)
        raise ConvergenceError(
            f"After {_MOST_PROPOSALS:,} proposals the best deterministic policy is still not proven, because nothing "
            "bounds how long a policy may loop. Limit the expected number of steps, or raise the tolerance."
        )

    @property
    def gap(self) -> float:
        """The relative gap between the incumbent and the bound."""
        return (self.bound - self.incumbent_value) / self._size if self._size else inf

    @property
    def _least_improvement(self) -> float:
        """The least improvement on the incumbent that is sought. At the default tolerance it is as good as 0."""
        return self._size * self._tolerance * (1 / 2 if self._tolerance > DEFAULT else _EXACT_SHARE)

    def _report(self) -> None:
        """Records the distance from the incumbent to the bound, once there are both."""
        if (distance := self.bound - self.incumbent_value) < inf:
            monitor.report(max(distance, 0.0))

    def _can_prune(self, bound: float, noise: float = 0.0) -> bool:
        """Whether a branch with this bound cannot improve on the incumbent by more than the tolerance."""
        return self.best is not None and bound - self.incumbent_value <= (self._tolerance * self._size or noise)

    def _propose(self, barred: Mask, most_flow: float = inf) -> Proposal | None:
        least = self.incumbent_value + self._least_improvement - self._lp.constants[0]
        return self._program.solve(barred, least, self._least_improvement, most_flow)

    def _examine(self, proposal: Proposal) -> Ints:
        """Evaluates the proposal. Cuts off its subtours, and all policies that agree with it where it goes."""
        choice = self._decisions.greatest(proposal.chosen)
        for decisions in (choice[self._try(choice)], *self._decisions.subtours(choice, proposal.flow)):
            self._program.exclude(decisions)
        return choice

    def _try(self, choice: Ints) -> Mask:
        """Makes the policy the incumbent if it is feasible and better. Returns the decision points that it reaches."""
        monitor.check()
        reached = self._decisions.reached(choice, self._start)
        policy = self._decisions.policy(choice if self._fallback is None else np.where(reached, choice, self._fallback))
        found = self._judge(policy) if self._decisions.keeps_ban(choice, self._start) else None
        if found is not None and found[0] > self.incumbent_value:
            self.best = policy
            self.incumbent_value, self._size = found
            self._report()
        return reached

    def _branch_on_stray_flow(self, barred: Mask, choice: Ints, flow: Floats) -> list[Mask]:
        """Branches on the decision that carries the most flow without being chosen, if there is one."""
        stray = flow * ~barred
        stray[choice] = 0
        if stray.max() <= _STRAY_FLOW:
            return [barred]
        return list(self._branch_on(barred, int(stray.argmax())))

    def _branch_on_cycle(self, barred: Mask, reward: Floats) -> Iterator[Mask]:
        """Branches on a cycle of positive reward: for each of its decisions, that one is the first not taken."""
        cycle = self._decisions.positive_cycle(~barred, reward)
        for decision in () if cycle is None else cycle:
            without, barred = self._branch_on(barred, decision)
            if np.bincount(self._decisions.point, ~without).all():
                yield without

    def _branch_on(self, barred: Mask, decision: int) -> tuple[Mask, Mask]:
        """The branch without a decision, and the one with it."""
        point = self._decisions.point
        taken = np.arange(len(barred)) == decision
        return barred | taken, barred | (point == point[decision]) & ~taken
