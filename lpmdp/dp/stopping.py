"""The stopping rule and the stagnation test of dynamic programming, and modified policy iteration's partial sum."""

from dataclasses import dataclass
from math import inf, log

from lpmdp.arrays import Floats
from lpmdp.errors import ConvergenceError
from lpmdp.linalg.policy_system import PolicySystem

SWEEPING = ("value_iteration", "gauss_seidel", "modified_policy_iteration")
METHODS = (*SWEEPING, "policy_iteration")

_MOST_ITERATIONS = 1_000_000


@dataclass(frozen=True, eq=False)
class StoppingRule:
    """A method of dynamic programming, and when it stops.

    Attributes
    ----------
    tolerance
        The error allowed, relative to the values at the start. With 0 it goes on to rounding error in every state.
    sweeps
        The evaluation sweeps in each round of modified policy iteration.
    everywhere
        The tolerance, widened by `SMALL_VALUES`, also holds in each state relative to its own value.
    residual
        It also stops once no Bellman residual is larger than this.
    weights
        If given, ``residual`` applies to the mean residual under this distribution. That proves nothing, but for
        weights near a policy's visits it estimates the loss far better than the largest residual does.
    ceiling
        It may stop as soon as no policy can earn more than this from any state.
    give_up_above
        It gives up once a value exceeds this.
    final
        The result goes to the user, so its iterations are reported.
    """

    method: str = "auto"
    tolerance: float = 0.0
    sweeps: int = 20
    residual: float = 0.0
    final: bool = False
    weights: Floats | None = None
    ceiling: float = -inf
    give_up_above: float = inf
    everywhere: bool = False


class StagnationTest:
    """Detects a residual that has stopped falling, and raises if one falls too slowly ever to reach its goal."""

    def __init__(self, method: str, n_states: int):
        self._method = method
        self._max_idle = 100 if method in SWEEPING else 4
        self._least = inf
        self._idle = self._count = 0
        # Values may need a pass for each state before the error starts to fall.
        self._next_rate_check = 4096 + 2 * n_states
        self._size_at_rate_check = inf

    def __call__(self, size: float, goal: float, progressing: bool) -> bool:
        """Takes an iteration's residual, and returns whether to stop.

        ``progressing`` says that there is progress which the residual may not show.
        """
        self._count += 1
        if size < self._least * (1 if self._method in SWEEPING else 0.9):
            self._least, self._idle = size, 0
        elif progressing:
            self._least, self._idle = max(size, self._least), 0
        else:
            self._idle += 1
        if self._count == self._next_rate_check:
            rate = log(self._size_at_rate_check / max(size, 1e-300)) / (self._count / 2)
            if rate <= 0 or log(size / max(goal, 1e-300)) / rate > _MOST_ITERATIONS:
                advice = (
                    "Use method='auto' or 'policy_iteration'" if self._method in SWEEPING else "Raise the tolerance"
                )
                raise ConvergenceError(
                    f"After {self._count:,} iterations the residual is still {size:.3g}, and at this rate the method "
                    f"{self._method!r} would need over {_MOST_ITERATIONS:,} more. {advice}."
                )
            self._next_rate_check *= 2
            self._size_at_rate_check = size
        return self._idle > self._max_idle


def partial_sum(chain: PolicySystem, residual: Floats, sweeps: int, damping: float = 1.0) -> Floats:
    """What a backup and then ``sweeps`` sweeps of its policy add to the values: a truncated Neumann series.

    A ``damping`` below 1 takes only that share of each step, which makes the chain aperiodic.
    """
    total, term = residual.copy(), residual
    for _ in range(sweeps):
        term = chain.step(term) if damping == 1 else term + damping * (chain.step(term) - term)
        total += term
    return damping * total
