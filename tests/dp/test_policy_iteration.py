"""The safeguards of policy iteration: the stagnation test, and the restart after a policy that all but never ends."""

import numpy as np
import pytest
import scipy.sparse as sp

from lpmdp import MDP, ConvergenceError
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.dp.iteration import iterate
from lpmdp.dp.stopping import MANY_ROUNDS, StagnationTest, StoppingRule
from lpmdp.policy.rule import DecisionRule


def rounds_until_stalled(method, rounds):
    test = StagnationTest(method, 10)
    return next(
        (k for k, (size, moving, total) in enumerate(rounds) if test.has_stalled(size, 1e-9, moving, total)), None
    )


def test_a_residual_that_stops_falling_has_stalled():
    assert rounds_until_stalled("auto", [(1.0, False, None)] * 100) < 10


def test_policies_that_keep_changing_have_stalled_only_if_the_values_do_not_rise():
    assert rounds_until_stalled("auto", [(1.0, True, k % 3) for k in range(1000)]) < 8 * MANY_ROUNDS
    assert rounds_until_stalled("auto", [(1.0, True, k) for k in range(1000)]) is None


def test_a_hopeless_rate_is_reported_as_a_lack_of_iterations():
    with pytest.raises(ConvergenceError, match=r"iterations.*policy_iteration"):
        rounds_until_stalled("value_iteration", ((1 - 1e-9 * k, True, None) for k in range(100_000)))


@pytest.mark.parametrize("guess", ["values", "policy"])
def test_a_guess_that_drifts_away_from_the_exit_does_not_spoil_the_values(guess):
    n = 2000
    state, action = np.arange(n).repeat(2), np.tile([0, 1], n)
    down = np.where(action == 0, 0.7, 0.3)  # with action 1, an episode lasts about (7 / 3)^n steps
    targets = np.clip(np.c_[state - 1, state + 1], 0, n - 1).ravel()
    walk = sp.csr_array((np.c_[down, 1 - down].ravel(), (np.arange(2 * n).repeat(2), targets)))
    dynamics = MDP.from_pairs(walk, state, action, terminal=[0]).dynamics
    bellman, best = CompiledBellman(dynamics, 1.0), dynamics.offsets[:-1]
    reward = -1.0 * (dynamics.pair_state > 0)
    expected = bellman.for_rule(DecisionRule(best)).elimination.values(reward[best])[0]
    bellman.solver_state.orderings.topological = None
    iterate(bellman, reward, StoppingRule(), choice=best)  # from here on the model is known to mix slowly
    first = (np.arange(n) * 10.0, None) if guess == "values" else (np.zeros(n), dynamics.offsets[1:] - 1)
    choice, values = iterate(bellman, reward, StoppingRule(), None, *first)
    assert (choice == best)[1:].all()
    assert values == pytest.approx(expected, rel=1e-10)
