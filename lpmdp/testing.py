"""An assertion for the test suites of other solvers."""

from typing import Any

from lpmdp.analysis import Report, check
from lpmdp.criteria import Criterion
from lpmdp.model import MDP

__all__ = ["assert_optimal"]


def assert_optimal(mdp: MDP, criterion: Criterion, **answer: Any) -> Report:
    """Fails, with the report of `lpmdp.check`, unless the answer is optimal. It takes the same arguments.

    Examples
    --------
    >>> from lpmdp import Discounted
    >>> mdp = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 3])
    >>> assert_optimal(mdp, Discounted(0.5), policy=[1], values=[6]).regret
    0.0
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check(mdp, criterion, **answer)
    if not report.ok:
        raise AssertionError(str(report))
    return report
