"""Forcing terms for inexact policy iteration, and the accelerations of the method ``"auto"``.

Policy iteration is Newton's method on the Bellman equation. The forcing term is the factor by which a round's
evaluation must reduce the residual: loose while many actions change, and tighter as the policy settles.

Where an improvement travels only a few states in each round, Gauss-Seidel sweeps, topological value iteration or a
shortest-path restart carry it further. None of this affects the guarantee, since the residual alone ends the loop.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lpmdp.arrays import Floats, Ints
from lpmdp.backends.size import is_small
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.dp.stopping import StoppingRule
from lpmdp.linalg.solver_state import LinearSolver
from lpmdp.tolerances import NOISE

MANY_ROUNDS = 14  # policy iteration that takes longer is held up by the slow propagation of values
_FORCING = 0.02  # the largest forcing term, for a policy that is still changing
_SLOW_ROUNDS = 2  # this many rounds in a row with little progress also show slow propagation
_FEW_ACTIONS = 8  # up to here a sweep over all actions costs about as much as a few over one policy
_MAX_TRUNCATED_DISCOUNT = 0.99999  # above this, evaluation is never cut off after a fixed number of sweeps
_WIDE_FRONT = 100_000  # a front of fewer changed actions crosses a model in about the time that a restart costs
# The share that the warm start discounts away over the longest of the shortest paths to termination.
_WARM_START_LOSS = 3e-3
_SWEEPS = 4  # Gauss-Seidel sweeps between two rounds
_LOOKAHEAD = 4  # backups that choose a small model's first policy


class ForcingTerms:
    """Follows the progress of one run of policy iteration, and chooses the work of its next round.

    Attributes
    ----------
    residual, changes
        The latest round's Bellman residual, and the number of states whose action it changed.
    slow_rounds
        How many rounds in a row have reduced neither of those by much.
    tightening
        A factor on the forcing term, which shrinks when the policy does not settle.
    """

    def __init__(self, bellman: BellmanOperator, reward: Floats, stopping: StoppingRule):
        self.bellman, self.reward, self.stopping = bellman, reward, stopping
        self.solver_state = bellman.solver_state
        self.enabled = stopping.method == "auto" and bellman.has_choices
        self.small = is_small(bellman.dynamics)
        self.n = bellman.n_states
        self.round = 0
        self.residual = np.inf
        self.largest_residual = 0.0
        self.changes = self.n
        self.changes_falling = False
        self.slow_rounds = 0
        self.tightening = 1.0
        self.next_restart = MANY_ROUNDS + 2

    def first_choice(self) -> Ints:
        """The greedy policy for one step, or for a few where backups cost far less than a direct solve."""
        bellman, q = self.bellman, self.reward
        for _ in range(_LOOKAHEAD if self.enabled and self.small else 0):
            q = self.reward + bellman.expect(bellman.greatest(q))
        return bellman.best(q)

    def record_round(self, residual: float, changes: int) -> None:
        """Records a round's residual, and the number of states whose action it changed."""
        self.slow_rounds = self.slow_rounds + 1 if 2 * residual > self.residual and changes > 0.4 * self.changes else 0
        self.changes_falling = changes < 0.75 * self.changes
        self.round += 1
        self.residual, self.changes = residual, changes
        self.largest_residual = max(self.largest_residual, residual)
        # Inexact evaluations may be what keeps the policy changing.
        if self.round > MANY_ROUNDS and not self.changes_falling:
            self.tightening /= 4
        if self.enabled and not self.small and changes > self.n / 100 and self._converges_slowly():
            self.solver_state.solver = max(self.solver_state.solver, LinearSolver.DILU)

    def forcing_term(self, horizon: float) -> tuple[float, float]:
        """The forcing term for evaluating the present policy, and the most sweeps to spend on its Neumann series.

        It is tighter for a long horizon, which magnifies the residual that is left, and for many actions, where an
        improvement step costs more than a good evaluation.
        """
        # If no action changed although the residual is near its largest, the evaluation was just too rough.
        changed_share = 1.0 if not self.changes and 2 * self.residual > self.largest_residual else self.changes / self.n
        if not (self.enabled and changed_share):
            return 0.0, np.inf
        actions = self.bellman.n_pairs / self.n
        forcing = _FORCING * self.tightening * min(1, 4 / actions, max(10 / horizon**0.5, 0.005))
        if not self.round and self.bellman.discount == 1:  # from exact values, later rounds can only shorten episodes
            forcing /= 100
        # With a discount near 1, inaccurate values can lead to a policy too slow to evaluate.
        untruncated = self.small or self.bellman.discount > _MAX_TRUNCATED_DISCOUNT
        return min(forcing, changed_share), np.inf if untruncated else 8 + 1.5 * actions

    def discounted_warm_start(self) -> BellmanOperator | None:
        """The operator with a discount just below 1, if the model is large, undiscounted, and costs at every step.

        Its solution gives the first policy. With a discount every policy can be evaluated, while undiscounted iteration
        may meet some that almost never terminate.
        """
        bellman = self.bellman
        if not self.enabled or self.small or bellman.discount < 1:
            return None
        graph = bellman.graph
        if not bellman.comm.all((self.reward < 0) | graph.terminating):
            return None
        longest_distance = max(bellman.comm.max(graph.distances(graph.states_of(graph.terminating))), 100)
        return type(bellman)(bellman.dynamics, 1 - _WARM_START_LOSS / longest_distance, self.solver_state)

    def propagate_values(self, values: Floats, horizon: float) -> None:
        """Carries improvements across many states at once, in place, by whichever acceleration is likely to pay."""
        bellman, solver_state = self.bellman, self.solver_state
        if not (self.enabled and self.changes and (solver_state.slow or self._converges_slowly())):
            return
        stuck = self.round >= MANY_ROUNDS and self.slow_rounds >= _SLOW_ROUNDS
        if bellman.discount < 1 and stuck and self.round >= self.next_restart and not self.changes_falling:
            self.next_restart = 2 * self.round
            self._shortest_path_restart(values, 1e-10)
        elif bellman.discount < 1 and self._has_wide_front():
            self._shortest_path_restart(values, _FORCING / 10)
        if self.small:
            worthwhile = self.round > 0 and self.round % (2 * MANY_ROUNDS) == 0
        else:
            cheap = bellman.n_pairs <= _FEW_ACTIONS * self.n and (
                self._converges_slowly() or self.changes > self.n / 100
            )
            cheap = cheap and (not self._scattered or "order" in vars(solver_state) or self._converges_slowly(1))
            ordered = bellman.discount == 1 or stuck or (cheap and self._scattered)
            worthwhile = not (ordered and self.topological_sweeps(values, horizon)) and (cheap or stuck)
        if worthwhile:
            self.sweep(values, _SWEEPS)

    def topological_sweeps(self, values: Floats, horizon: float) -> bool:
        """Runs topological value iteration in place, if method and model allow it. Returns whether it did."""
        stopping = self.stopping
        if stopping.method != "auto":
            return False
        tolerance = max(stopping.tolerance / horizon / 100, NOISE)
        return self.bellman.topological_sweeps(self.reward, values, tolerance, stopping.residual)

    @cached_property
    def sweep(self) -> Callable[[Floats, int], None]:
        return self.bellman.sweeper(self.reward)

    def _has_wide_front(self) -> bool:
        """Whether this is the round that shows a wide front of changing actions to be crossing the model."""
        wide = self.changes > max(self.n / 5, _WIDE_FRONT) and self.solver_state.slow
        return wide and self.round == 2 * _SLOW_ROUNDS and self.residual > self.largest_residual / 2

    def _converges_slowly(self, extra_rounds: int = 0) -> bool:
        """Whether enough rounds in a row have been slow.

        It takes one more where states are numbered at random, since the accelerations cost more there.
        """
        if self.slow_rounds < _SLOW_ROUNDS:
            return False
        return self.slow_rounds >= _SLOW_ROUNDS + extra_rounds + (1 if self._scattered else 0)

    @property
    def _scattered(self) -> bool:
        return self.bellman.comm.size == 1 and self.solver_state.scattered

    def _shortest_path_restart(self, values: Floats, reduction: float) -> None:
        """Raises the values to at least those of heading straight for the best states, however far away they are."""
        bellman, comm = self.bellman, self.bellman.comm
        greedy = bellman.improver(self.reward)(values, None).choice
        top = comm.max(values)
        best = values >= top - (top - comm.min(values)) / 1000
        choice = bellman.graph.attractor_policy(bellman.graph.pair_mask(greedy[best]))
        choice = np.where(choice >= 0, choice, greedy)
        np.maximum(values, bellman.policy_system(choice).solve(self.reward[choice], reduction), out=values)
