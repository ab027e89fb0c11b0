import numpy as np
import pytest
from fleets import kind

from lpmdp import MDP, Average, Discounted, Horizon, Total, UnsupportedError, each_period, expected, probability, solve


def ending(mdp):
    rows = np.column_stack([0.8 * mdp.transitions.toarray(), np.full(mdp.n_pairs, 0.2)])
    metrics = {name: [*values, 0] for name, values in mdp.metrics.items()}
    return MDP.from_pairs(
        [*rows, [0, 0, 0, 1]], [*mdp.pair_state, 3], [*mdp.pair_action, 0], metrics=metrics, terminal=3
    )


@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3, 0.8), Total(), Average()], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_it_is_the_q_of_the_priced_objective(criterion, sign):
    mdp = ending(kind(0)) if criterion == Total() else kind(0)
    word, objective = "maximize" if sign > 0 else "minimize", sign * expected("reward")
    limit = expected("spend") <= 0.4 * solve(mdp, criterion, start=0).measure("spend")
    solution = solve(mdp, criterion, limits=[limit], start=0, **{word: objective})
    priced = solve(mdp, criterion, **{word: objective - solution.limits["spend"].price * expected("spend")})
    finite = np.isfinite(priced.q)
    assert (np.isfinite(solution.priced_q) == finite).all() and (priced.priced_q == priced.q).all()
    difference = solution.priced_q[finite] - priced.q[finite]  # tied policies differ in their bias by a constant
    assert difference == pytest.approx(difference[0] * (criterion == Average()), abs=1e-6)


def test_limits_on_each_period_are_priced_in_their_own():
    mdp, criterion = kind(1), Horizon(3, 0.8)
    solution = solve(mdp, criterion, limits=[each_period("spend") <= 1], start=0)
    values = np.zeros(3)
    for t in reversed(range(3)):
        reward = 0.8**t * mdp.metrics["reward"] - solution.limits["spend"].price[t] * mdp.metrics["spend"]
        q = (reward + mdp.transitions @ values).reshape(3, 3)
        values = q.max(axis=1)
        assert solution.priced_q[t] == pytest.approx(q) and solution.lagrangian_values[t] == pytest.approx(values)


def test_a_forbidden_action_never_ranks_first():
    rows, labels = [[0, 1, 0], [0, 0.99, 0.01], [0, 1, 0], [0, 0, 1]], {"pit": [2]}
    mdp = MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], [1, 2, 0, 0], terminal=[1, 2], labels=labels, start=0)
    limits = [probability("pit") <= 0]
    safe, risky = solve(mdp, Total(), limits=limits).priced_q[0]
    assert safe == pytest.approx(1) and risky <= safe
    with pytest.raises(UnsupportedError, match=r"randomised\.priced_q"):
        solve(kind(0), Horizon(2), limits=[expected("spend") <= 1.5], start=0, deterministic=True).priced_q  # noqa: B018


@pytest.mark.parametrize("sign", [1, -1])
def test_states_that_the_start_misses_are_ranked_too(sign):
    """Each state chooses between a free action and one that spends 1. The third can also go to the second."""
    rows, metrics = np.eye(4)[[3, 3, 3, 3, 3, 1, 3]], {"spend": [0, 1, 0, 1, 0, 0, 0]}
    states, actions = [0, 0, 1, 1, 2, 2, 3], [0, 1, 0, 1, 0, 1, 0]
    mdp = MDP.from_pairs(rows, states, actions, [0, 2, 0, 7, 1, 0, 0], metrics=metrics, terminal=3, start=0)
    objective = {"maximize" if sign > 0 else "minimize": sign * (expected("reward") + 10)}
    solution = solve(mdp, Total(), limits=[expected("spend") <= 0.5], **objective)
    assert sign * solution.pair_priced_q - 10 == pytest.approx([0, 0, 0, 5, 1, 5, 0])
    assert sign * solution.lagrangian_values - 10 == pytest.approx([0, 5, 5, 0])
