"""The backup ``T`` in the Bellman equation ``v = T v``, as `lpmdp.dp.policy_iteration` sees it.

At any values ``v``, a backup equals an affine map, ``T v = r_d + discount * P_d v``, for some policy ``d``. That map is
its linearisation, so evaluating ``d`` is a step of Newton's method.

======================  ==========================================  ======================================
Backup                  Policy ``d``                                ``r_d``
======================  ==========================================  ======================================
Maximum                 The best pair in each state                 Its reward
Log-sum-exp             The softmax of the Q-values                 The mean reward plus the entropy bonus
Worst case over a set   A pair, and its worst transitions           Its reward
======================  ==========================================  ======================================

A backup must be monotone, and must pass on a constant added to the values just as ``discount * P`` does. Then the
residual ``T v - v`` bounds the error, whatever found ``v``. Newton's method is sure to converge if ``T`` is convex or
concave. With a maximum over a minimum it may cycle, which the stagnation test detects, while the sweeping methods
always converge.
"""

from typing import NamedTuple, Protocol, TypeVar

from lpmdp.arrays import Floats, Ints
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.errors import UnsupportedError
from lpmdp.linalg.policy_system import PolicySystem

Policy = TypeVar("Policy")


class Residual(NamedTuple):
    """``T v - v`` in each state, how much of it rounding could explain, and in how many states the policy changed."""

    values: Floats
    noise: Floats
    changes: int


class Backup(Protocol[Policy]):
    """Subclass this to inherit the two optional methods. The loop never looks inside a ``Policy``."""

    bellman: BellmanOperator
    """The nominal model's operator, which has the discount, the termination probabilities and the communicator."""

    def improve(self, values: Floats, current: Policy | None, slack: float) -> tuple[Policy, Residual]:
        """The policy that attains ``T v``, and the residual. An error of ``slack`` in the residual does no harm."""

    def reward_of(self, policy: Policy) -> Floats:
        """``r_d``."""

    def system_of(self, policy: Policy) -> PolicySystem:
        """``I - discount * P_d``."""

    def exact_zeros(self, policy: Policy, values: Floats, error: Floats | float) -> Ints | None:
        """Optional: the states whose value under the policy is exactly 0, if any has a value within ``error`` of it."""
        return None

    def gauss_seidel(self, values: Floats) -> None:
        """Optional: one Gauss-Seidel sweep, in place."""
        raise UnsupportedError("This backup has no Gauss-Seidel sweep. Use method='auto' or 'value_iteration'.")
