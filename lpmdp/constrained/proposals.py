"""From a solution of the master, or a rule near the optimum, to candidates for the certifier.

A candidate has a policy, and prices with the optimal values of their priced reward, which prove the Lagrangian bound.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from lpmdp.arrays import Floats
from lpmdp.backends.size import is_tiny
from lpmdp.certify import Candidate, Candidates, Refusal
from lpmdp.constrained.column import Column
from lpmdp.constrained.dantzig_wolfe import DantzigWolfe
from lpmdp.constrained.dual_newton import Estimate
from lpmdp.constrained.master import MasterSolution
from lpmdp.constrained.purification import purify
from lpmdp.constrained.rays import rules_reaching_rays
from lpmdp.constrained.recovery import (
    Parts,
    Unattained,
    as_mixture,
    as_rule,
    by_policy,
    by_regime,
    filled,
    is_one_regime,
    visits_of,
)
from lpmdp.constrained.sensitivity import Sensitivity
from lpmdp.constrained.sequential_lp import sequential_lp
from lpmdp.constrained.warm_start import add_columns_of, ignoring_poor_guess
from lpmdp.dp.proper import UnboundedRay
from lpmdp.formulations.occupancy_lp import TransientLP
from lpmdp.formulations.pricing import DPResult
from lpmdp.formulations.stationary_lp import StationaryLP
from lpmdp.lp.result import Stop
from lpmdp.model.periods import largest
from lpmdp.policy import Mixture
from lpmdp.policy.rule import DecisionRule

# The share of the tolerance for the master's gap, and again for the pricing. The other half is the certifier's.
_TOLERANCE_SHARE = 0.25
_STEPS_PER_PRICING = 2  # of sequential LP, for the same work


class Proposer:
    """Makes the candidates of a decomposition.

    Attributes
    ----------
    accuracy
        The relative error that the master's gap, and the values at its prices, may each have.
    finishing
        Whether sequential LP is used.
    """

    def __init__(self, search: DantzigWolfe, tolerance: float, finishing: bool):
        self._search, self._tolerance, self.finishing = search, tolerance, finishing
        self._pricer = search.pool.pricer
        self.lp = self._pricer.lp
        self.sensitivity = Sensitivity(self.lp)
        self.accuracy = _TOLERANCE_SHARE * tolerance
        self._solved: tuple[Floats, DPResult] | None = None  # the latest prices, and the optimum at them
        self._failed_steps = self._next_try = 0  # of sequential LP, and the count of pricings that it waits for

    def by_sequential_lp(self, estimate: Estimate) -> Candidates:
        """The candidate that sequential LP reaches from this estimate, if it converges.

        Otherwise its last rule and prices go to the master. It is then not tried again until pricing has done as much
        work as was lost, and each further failure adds to that wait.
        """
        search = self._search
        if not self.finishing or search.pool.solves < self._next_try:
            return
        limits = search.pool.master.limits
        found = sequential_lp(self.sensitivity, limits, estimate.rule, estimate.prices, self._tolerance, estimate.swaps)
        if found.stop is Stop.CONVERGED:
            self._pricer.dp_result = DPResult(DecisionRule(found.rule.likeliest()), found.values, bias=found.values)
            search.size = found.size
            guesses = [] if self.lp.pricing.exact_is_cheap else self.sensitivity.latest_values
            yield from self.with_bound(found.rule, found.prices, guesses=guesses)
        if found.steps:
            with ignoring_poor_guess():
                add_columns_of(search, found.rule)
                search.price(found.prices, max(search.pool.precision, self.accuracy))
        self._failed_steps += found.steps
        self._next_try = search.pool.solves + self._failed_steps // _STEPS_PER_PRICING

    def recovered(self, solution: MasterSolution, last_resort: bool) -> Generator[Candidate, Refusal, Refusal]:
        """The master's solution as a stationary policy and as a `Mixture`. Returns why the nearest was refused."""
        lp = self.lp
        try:
            rule = as_rule(lp, solution.parts)
        except Unattained:
            assert isinstance(lp, StationaryLP)
            with suppress(UnboundedRay):
                for rule in rules_reaching_rays(lp, self._search, solution, self._optimal(solution.prices)):
                    yield from self.with_bound(rule, solution.prices, last_resort=last_resort)
            raise
        if not solution.rays and is_one_regime(lp, solution.parts):
            if not (last_resort or solution.zero_bound_binds):
                yield from self.by_sequential_lp(Estimate(rule, self._search.centre.prices))
            if lp.periods is None and lp.end_component_pairs is None:
                rule = purify(lp, self._search.pool.master.limits, rule, solution.prices, self._tolerance)

        refusals = []
        for prices in (solution.prices, self._search.centre.prices):
            for mixture in self._mixtures(rule, solution.parts):
                refusals.append((yield from self.with_bound(rule, prices, mixture, last_resort)))
            if Refusal.GAP not in refusals:  # other prices mend only the bound
                return refusals[-1] if refusals else Refusal.POLICY
        return Refusal.GAP

    def _mixtures(self, rule: DecisionRule, parts: Parts) -> Iterator[Mixture | None]:
        """The ways to play a combination of columns, simplest first. None stands for its stationary rule."""
        lp = self.lp
        regimes = by_regime(lp, parts)
        # A rule that moves between regimes only very rarely has totals that take long to prove, or cannot be.
        if (
            len(regimes) == 1
            or is_tiny(largest(lp.reduction.dynamics))
            or not lp.is_nearly_decomposable(rule, [visits_of(lp, group[0][1]) for group in regimes])
        ):
            yield None
        if 1 < len(regimes) < len(parts):
            yield as_mixture(lp, regimes)
        if len(parts) > 1 and lp.may_need_mixture:
            yield as_mixture(lp, by_policy(lp, parts))

    def with_bound(
        self,
        rule: DecisionRule | None,
        prices: Floats,
        mixture: Mixture | None = None,
        last_resort: bool = False,
        guesses: Sequence[Floats] = (),
    ) -> Generator[Candidate, Refusal, Refusal]:
        """Proposes the mixture, or else the rule, or else the best policy at these prices. Returns why it was refused.

        If an extreme ray makes the prices' bound infinite, the ray is added to the master.
        """
        lp = self.lp
        try:
            dp_result = self._optimal(prices)
            if mixture is not None:
                return (yield Candidate(dp_result, prices, mixture, last_resort=last_resort))
            rule = dp_result.rule if rule is None else filled(lp, rule, dp_result.rule)
            refusal = yield Candidate(dp_result, prices, lp.reduction.policy(rule), rule, None, last_resort, guesses)
            if refusal is Refusal.GAP and isinstance(lp, TransientLP) and lp.end_component_pairs is not None:
                # This raises a ray that just breaks even.
                lp.pricing.witnesses(lp.pricing.reward([1.0, *-prices]), dp_result, 0.0, both_sides=False)
        except UnboundedRay as ray:
            self._solved = None
            self._search.pool.master.add([Column.of_ray(lp, ray)])
            return Refusal.GAP
        return refusal

    def _optimal(self, prices: Floats) -> DPResult:
        """Solves the pricing problem accurately enough to prove the Lagrangian bound of these prices."""
        if self._solved is None or self._solved[0] is not prices:
            self._solved = prices, self._pricer.optimise(*self._search.pricing_problem(prices, self.accuracy))
        return self._solved[1]
