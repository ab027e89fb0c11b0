"""Dynamic programming, for questions without limits."""

from dataclasses import replace

from lpmdp.certify import Candidate, Candidates
from lpmdp.dp.stopping import SWEEPING, StoppingRule
from lpmdp.formulations.occupancy_lp import OccupancyLP
from lpmdp.formulations.pricing import DPResult

_TIGHTENING = 1e-3  # of the tolerance, for a sweeping method that stopped too soon and cannot reach rounding error


def by_dynamic_programming(lp: OccupancyLP, stopping: StoppingRule, guess: DPResult | None = None) -> Candidates:
    """Yields the method's answer, then its answer at a tighter tolerance, and last the best that float64 can give."""
    reward = lp.pricing.reward([1.0])
    if stopping.method == "policy_iteration" or (stopping.method == "auto" and lp.pricing.exact_is_cheap):
        stopping = replace(stopping, tolerance=0.0)
    dp_result = lp.pricing.optimise(reward, stopping, guess)
    yield Candidate(dp_result)
    if stopping.tolerance:
        finer = replace(stopping, tolerance=stopping.tolerance * _TIGHTENING if stopping.method in SWEEPING else 0.0)
        dp_result = lp.pricing.optimise(reward, finer, dp_result)
        yield Candidate(dp_result)
    repair = f"{stopping.method} stopped short of the tolerance, and policy iteration finished its work"
    yield Candidate(lp.pricing.polish(reward, dp_result), repair=repair if stopping.method in SWEEPING else None)
