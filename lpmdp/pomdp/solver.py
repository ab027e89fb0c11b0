"""Takes a question in the user's names to one of the two solvers, and brings the answer back."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from lpmdp import driver
from lpmdp.arrays import Floats, Ints, Sparse
from lpmdp.criteria import Discounted, Horizon
from lpmdp.errors import ConvergenceError, ModelError, UnsupportedError
from lpmdp.model.draft import csr
from lpmdp.monitor import Monitor, check
from lpmdp.pomdp import anytime, horizon
from lpmdp.pomdp.events import augment
from lpmdp.pomdp.model import POMDP
from lpmdp.pomdp.policy import BeliefPolicy
from lpmdp.pomdp.process import Process
from lpmdp.pomdp.solution import BeliefSolution
from lpmdp.quantities import Quantity, choose_objective


def solve(
    pomdp: POMDP,
    criterion: Discounted | Horizon,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    start: Any = None,
    tolerance: float = 1e-4,
    time_limit: float | None = 60,
    progress: bool | None = None,
) -> BeliefSolution:
    """The best policy that can be found from a start belief, with bounds on the optimum from both sides.

    Under `Horizon` the answer is exact, or within the tolerance where the reachable beliefs are too many to list.
    Under `Discounted` the search goes on until the bounds are within ``tolerance * max(1, |bound|)``. Neither the
    time limit nor Ctrl-C raises: both return the policy and the bounds so far, which still hold, with ``converged``
    false.

    Under `Horizon` the objective may hold a `probability`, for which the state after the last decision counts.

    Examples
    --------
    >>> from lpmdp.gallery.pomdps import tiger
    >>> solution = solve(tiger(), Discounted(0.95))
    >>> round(solution.objective, 2), solution.converged, solution.policy.action([0.99, 0.01])
    (19.37, True, 'open-right')
    """
    if not isinstance(tolerance, Real) or not 0 <= tolerance < math.inf:
        raise ModelError(f"The tolerance is {tolerance!r}. Give a small number, such as 1e-4.")
    with _watch(time_limit, progress) as monitor:
        problem = _Problem(pomdp, criterion, maximize, minimize, start)

        def allowed(upper: float) -> float:
            return tolerance * max(1, abs(problem.in_users_terms(upper)))

        if isinstance(criterion, Discounted):
            found = anytime.search(problem.process, problem.start_row, problem.observed_q, allowed)
    if isinstance(criterion, Horizon):
        left = monitor.time_limit - monitor.seconds  # it keeps time itself, because it has work to do after the search
        found = horizon.optimise(
            problem.process, problem.start_row, criterion.periods, problem.final(), tolerance, left, progress
        )
    stopped_by = None if found.upper - found.lower <= allowed(found.upper) else found.stopped_by or "precision"
    objective, bound = problem.in_users_terms(found.lower), problem.in_users_terms(found.upper)
    policy = problem.policy(found.stages)
    return BeliefSolution(
        objective, bound, policy, stopped_by, monitor.seconds, problem.quantity, problem.sign > 0, criterion
    )


def value_function(
    pomdp: POMDP,
    criterion: Horizon,
    *,
    maximize: Quantity | str | None = None,
    minimize: Quantity | str | None = None,
    time_limit: float | None = 60,
) -> BeliefPolicy:
    """The optimal policy at *every* belief and period, as the alpha vectors that it needs. For small models.

    A vector is dropped if it nowhere leads by more than 1e-10 of the spread among them.

    Examples
    --------
    >>> from lpmdp.gallery.pomdps import tiger
    >>> exact = value_function(tiger(), Horizon(2))
    >>> len(exact.vectors()), exact.value([0.5, 0.5])
    (5, -2.0)
    """
    if isinstance(criterion, Discounted):
        raise UnsupportedError("The whole value function is finite only under Horizon. For Discounted, use solve.")
    with _watch(time_limit, None):
        problem = _Problem(pomdp, criterion, maximize, minimize, None)
        tail = horizon.Backwards(problem.process, problem.final())
        try:
            for _ in range(criterion.periods):
                tail.extend()
        except (ConvergenceError, horizon.TooMuchWork) as error:
            raise ConvergenceError(
                f"{'Time' if isinstance(error, ConvergenceError) else 'Memory'} ran out after {len(tail.stages)} of "
                f"{criterion.periods} periods, with {len(tail.vectors):,} alpha vectors. Shorten the horizon, or use "
                "solve, which needs only the beliefs that the start leads to."
            ) from None
    return problem.policy(tail.stages[::-1])


def _watch(time_limit: float | None, progress: bool | None) -> Monitor:
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
        raise ModelError(f"The time limit is {time_limit!r}. Give a number of seconds, or None for no limit.")
    return Monitor(time_limit, progress)


def _accept(pomdp: POMDP, criterion: Discounted | Horizon, quantity: Quantity) -> None:
    if quantity.events and not isinstance(criterion, Horizon):
        raise UnsupportedError(
            f"{quantity} has a probability, which a POMDP supports only under Horizon(periods). "
            "Use that, for the chance that the event happens within so many decisions."
        )
    if not isinstance(criterion, Discounted | Horizon):
        raise UnsupportedError(
            f"{criterion!r} is not supported for a POMDP. Use Discounted(discount) or Horizon(periods)."
        )
    if not isinstance(criterion.discount, float):
        raise UnsupportedError("A POMDP cannot have a discount for each metric. Give one discount for all.")
    criterion.accept(pomdp.mdp, quantity)
    if isinstance(criterion, Horizon) and criterion.periods > horizon.MOST_PERIODS:
        raise UnsupportedError(
            f"Under partial observation a horizon has at most {horizon.MOST_PERIODS:,} periods. "
            + ("Shorten it." if quantity.events else "Use Discounted.")
        )


class _Problem:
    """A question as a `Process`. If the episode can end, one more state stands for everything after the end."""

    def __init__(self, pomdp: POMDP, criterion: Discounted | Horizon, maximize: Any, minimize: Any, start: Any):
        if not isinstance(pomdp, POMDP):
            raise ModelError(f"Expected a POMDP, but got {type(pomdp).__name__}. An MDP goes to lpmdp.solve.")
        self.quantity, self.sign = choose_objective(pomdp.mdp, maximize, minimize)
        _accept(pomdp, criterion, self.quantity)
        self.pomdp, self.criterion, self.start = pomdp, criterion, pomdp.mdp.start_vector(start)
        self._augmented = augmented = augment(pomdp, self.quantity, criterion.common_discount)
        mdp, moves, sensor = augmented.pomdp.mdp, augmented.pomdp.moves, augmented.pomdp.sensor
        self._extra = int(mdp.terminal.any())
        self.start_row = sparse.csr_array(np.pad(self.start, (0, mdp.n_states + self._extra - len(self.start)))[None])
        first = augmented.head_start[: len(self.start)]
        self._head_start = self.quantity.constant + float(self.start @ (first - self.quantity.constant))
        if self._extra:
            ended, n_states = np.tile(mdp.terminal, mdp.n_actions), mdp.n_states
            targets = np.where(ended.repeat(np.diff(moves.indptr)), n_states, moves.indices)
            moves = self._with_last_state(csr(moves.data, targets, moves.indptr, n_states + 1), n_states)
            sensor = self._with_last_state(sensor, 0)
        rewards = self._padded(self.sign * augmented.rewards)
        self.process = Process(moves, sensor, rewards, augmented.discount)
        span = criterion.periods if isinstance(criterion, Horizon) else (1 - criterion.discount) ** -2
        if float(np.abs(rewards).max()) * span > 1e300:
            raise ModelError(f"The sums of {self.quantity} would overflow. Measure it in larger units.")

    def _padded(self, by_state: Floats) -> Floats:
        return np.concatenate([by_state, np.zeros((self._extra, *by_state.shape[1:]))])

    def _with_last_state(self, matrix: Sparse, column: int) -> Sparse:
        """Each action's rows, followed by one more that has a 1 in this column."""
        size, count = self._augmented.pomdp.mdp.n_states, matrix.shape[0]
        last = csr(np.ones(1), np.array([column]), np.arange(2), matrix.shape[1])
        order = np.insert(np.arange(count), np.arange(size, count + 1, size), count)
        return sparse.vstack([matrix, last], format="csr")[order]

    def in_users_terms(self, value: float) -> float:
        return self.sign * value + self._head_start

    def final(self) -> Floats:
        """What each state is worth after the last period."""
        assert isinstance(self.criterion, Horizon)
        mdp, total = self.pomdp.mdp, np.zeros(self.pomdp.mdp.n_states)
        for name, values in (self.criterion.terminal_values or {}).items():
            total += self.quantity.metrics.get(name, 0) * mdp.state_values(values, f"the terminal values of {name!r}")
        return self._padded(self.sign * np.outer(self._augmented.counting, total).ravel())

    def observed_q(self) -> Floats:
        """At least what each action earns in each state, when the state can be seen."""
        process = self.process
        try:
            seen = driver.solve(
                self.pomdp.mdp, self.criterion, maximize=self.sign * (self.quantity - self.quantity.constant)
            )
            values = self._padded(seen.values + seen.certificate.value_error)
        except ConvergenceError:
            check()  # if it was precision that ran out, a cruder ceiling will do
            values = np.full(process.n_states, process.rewards.max() / (1 - process.discount))
        return np.asarray(
            process.rewards + process.discount * (process.transitions @ values).reshape(process.n_actions, -1).T
        )

    def policy(self, stages: list[tuple[Floats, Ints]]) -> BeliefPolicy:
        augmented, mdp = self._augmented, self._augmented.pomdp.mdp
        named = []
        for vectors, actions in stages:
            # A terminal state's worth is known exactly. Saying so keeps belief that lingers there out of the choice.
            exact = np.where(mdp.terminal, self.process.rewards[: mdp.n_states, 0], vectors[:, : mdp.n_states])
            named.append((exact + self.sign * augmented.head_start, actions))
        return BeliefPolicy(self.pomdp, augmented.pomdp, named, self.criterion.periods, self.sign, self.start)
