"""Dynamic programming, for questions without limits."""

from collections.abc import Iterator
from dataclasses import replace

from lpmdp.certify import Candidate
from lpmdp.criteria.base import Plan, Process
from lpmdp.dp.search import SWEEPING, Search


def by_dynamic_programming(process: Process, search: Search, guess: Plan | None = None) -> Iterator[Candidate]:
    """The method's answer, then the same method taken further, and then all that float64 can give."""
    reward = process.reward([1.0])
    if search.method == "policy_iteration" or (search.method == "auto" and process.modest):
        search = replace(search, tolerance=0.0)
    yield Candidate(plan := process.optimise(reward, search, guess))
    if search.tolerance:
        finer = replace(search, tolerance=search.tolerance / 1000 if search.method in SWEEPING else 0.0)
        yield Candidate(plan := process.optimise(reward, finer, plan))
    repair = f"{search.method} stopped short of the tolerance, and policy iteration finished its work"
    yield Candidate(process.polish(reward, plan), repair=repair if search.method in SWEEPING else None)
