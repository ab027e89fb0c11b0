"""Chains that mix or end astronomically slowly, against the closed forms of birth-and-death chains."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import lpmdp
from lpmdp import MDP, Average, Discounted, Total, check, evaluate, expected, gallery, solve
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.slow_chains import long_enclosure
from lpmdp.dp.visits import visits
from lpmdp.linalg.state_elimination import StateElimination
from lpmdp.model.dynamics import Dynamics


def two_regimes(n, drift):
    """A chain that drifts to both ends, and its stationary distribution."""
    s = np.arange(n)
    up = np.where(s < 0.6 * n, 0.4 - drift, 0.4 + drift)
    down, up = (0.8 - up) * (s > 0), up * (s < n - 1)
    matrix = sp.diags_array([down[1:], 1 - up - down, up[:-1]], offsets=[-1, 0, 1]).tocsr()
    logs = np.append(0, np.cumsum(np.log(up[:-1].astype(np.longdouble) / down[1:])))
    shares = np.exp(logs - logs.max())
    return MDP.from_pairs(matrix, s, 0 * s, s / n, start=0), (shares / shares.sum()).astype(float)


def square(side, **options):
    return gallery.gridworld(["S" + "." * (side - 1), *["." * side] * (side - 2), "." * (side - 1) + "G"], **options)


@pytest.mark.parametrize("n", [40, 200, 3000, 20_000])
def test_the_shares_of_two_regimes(n):
    mdp, shares = two_regimes(n, 15 / n)
    run = evaluate(mdp, [0] * n, Average())
    assert np.abs(run.pair_occupancy - shares).sum() <= run.occupancy_error <= 1e-8
    assert run.measure("reward") == pytest.approx(shares @ mdp.metrics["reward"], rel=1e-8)
    assert solve(mdp, Average()).objective == pytest.approx(shares @ mdp.metrics["reward"], rel=1e-8)


def test_an_occupancy_beyond_float64_is_refused_and_its_remedy_works(tmp_path):
    mdp = two_regimes(3000, 0.3)[0].replace(metrics={"reward": 1})
    plan = solve(mdp, Average())
    with pytest.raises(lpmdp.ConvergenceError, match=r"at most 0\.9999"):
        plan.occupancy  # noqa: B018
    assert "nan" in str(plan) and plan.to_frame()["occupancy"].isna().all()
    lpmdp.write_result(plan, tmp_path / "plan.csv")
    assert lpmdp.read_policy(mdp, tmp_path / "plan.csv").actions == plan.policy.actions
    assert solve(mdp, Discounted(0.9999)).occupancy.sum() == pytest.approx(10_000)


@pytest.mark.parametrize("capacity", [50, 200, 1200])
def test_a_very_long_episode(capacity):
    steps = [5.0]  # to go down by one from the top, and then from each level below
    for _ in range(capacity - 1):
        steps.append((1 + 0.3 * steps[-1]) / 0.2)
    mdp = gallery.queue(capacity).replace(labels={"empty": [0]}, metrics={"steps": 1}, start=5)
    run = evaluate(mdp, [0] * (capacity + 1), Total(until="empty"))
    assert (run.occupancy.sum(), run.measure("steps")) == pytest.approx((sum(steps[-5:]),) * 2, rel=1e-9)


@pytest.mark.parametrize("discount", [0.9, 1 - 1e-9])
def test_the_visits_of_a_large_random_chain_add_up(discount):
    run = evaluate(gallery.garnet(20_000), [0] * 20_000, Discounted(discount))
    total = 1 / (1 - discount)
    assert abs(run.occupancy.sum() - total) <= run.occupancy_error <= 1e-9 * total


@pytest.mark.parametrize("n", [7, 300])
def test_elimination_agrees_with_a_dense_solve(n):
    rng = np.random.default_rng(n)
    matrix = gallery.garnet(n, 1, 4, seed=n).transitions
    elimination, right = StateElimination.of(matrix, 0.9, 0.1, 1e-15), rng.normal(size=n)
    system = np.eye(n) - 0.9 * matrix.toarray()
    values, error = elimination.values(right)
    assert (np.abs(values - np.linalg.solve(system, right)) <= error).all() and error.max() < 1e-9
    assert elimination.visits(np.abs(right)) == pytest.approx(np.linalg.solve(system.T, np.abs(right)), rel=1e-12)


@pytest.mark.parametrize("capacity", [200, 5000])
def test_check_passes_no_policy_for_being_hard_to_evaluate(capacity):
    queue = gallery.queue(capacity)
    overloaded = check(queue, Average(), policy=[2] * (capacity // 3) + [0] * (capacity + 1 - capacity // 3))
    stuck = check(queue.replace(labels={"empty": [0]}, start=5), Total("empty"), policy=[0] * (capacity + 1))
    for report in (overloaded, stuck):
        assert report.falls_short and report.mistakes and not report.regret < 100


def test_check_says_when_it_cannot_tell():
    mdp, criterion = gallery.garnet(30), Discounted(1 - 1e-7)
    best = solve(mdp, criterion)
    report = check(mdp, criterion, values=best.values * (1 + 1e-6), tolerance=1e-6 - 1e-12)
    assert not report.ok and report.unproven
    assert check(mdp, criterion, values=best.values * (1 + 1e-6), tolerance=2e-6).ok


@pytest.mark.parametrize("discount", [0.5, 0.9])
def test_the_policy_is_optimal_far_from_the_only_reward(discount):
    mdp, criterion = square(70).replace(start=(69, 68)), Discounted(discount)
    policy = solve(mdp, criterion).policy
    best, own, played = np.zeros(4900), np.zeros(4900), policy.pair_probabilities > 0
    for _ in range(1000):  # nothing cancels, so every value keeps its digits
        best = np.maximum.reduceat(
            mdp.metrics["reward"] + discount * (mdp.transitions @ best), mdp.dynamics.offsets[:-1]
        )
        own = (mdp.metrics["reward"] + discount * (mdp.transitions @ own))[played]
    assert (own >= (1 - 1e-6) * best).all() and best[0] < 1e-7
    assert check(mdp, criterion, policy=policy).ok


def muddy(side, seed, share, **options):
    mud = np.random.default_rng(seed).random(side * side) < share
    mud[[0, -1]] = False
    return square(side, **options).replace(labels={"mud": mud}, metrics={"step": 1})


@pytest.mark.parametrize(("side", "seed"), [(45, 2), (45, 7), (90, 0), (140, 0)])
def test_the_fewest_steps_in_mud(side, seed):
    mdp, criterion = muddy(side, seed, 0.1), Total(until="goal")
    hurried = solve(mdp, criterion, minimize=expected("mud") + 1e-12 * expected("step")).measure("mud")
    plan = solve(mdp, criterion, minimize="mud")
    assert 0 < plan.objective <= hurried and plan.measure("mud") == pytest.approx(plan.objective, rel=1e-6)


@pytest.mark.parametrize("n", [900, 4000])
def test_an_endless_episode_that_the_start_never_leads_to_does_not_matter(n):
    """From the start, one step ends it all. The other states form a queue that takes over 1e308 steps to empty."""
    table = {0: {"fast": [(1.0, 1)], "slow": [(0.5, 0), (0.5, 1)]}}
    table |= {s: {"fast": [(0.1, s - 1), (0.9, min(s + 1, n - 1))]} for s in range(2, n)}
    rows = [(s, a, following, p) for s in table for a in table[s] for p, following in table[s][a]]
    frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability"])
    mdp = MDP.from_table(frame.assign(steps=1, wear=frame.action == "fast"), terminal=[1], start=0)
    plan = solve(mdp, Total(), minimize="steps", limits=[expected("wear") <= 0.5])
    assert (plan.objective, plan.measure("wear"), plan.occupancy.sum()) == pytest.approx((1.5, 0.5, 2.5))
    assert evaluate(mdp, plan.policy, Total()).measure("steps") == pytest.approx(1.5)
    assert plan.to_frame()["q"][:2].tolist() == pytest.approx([1, 1.75]) and np.isnan(plan.values[2:]).all()


def test_a_risk_too_small_to_bound_on_its_own_scale():
    side, slip = 50, 0.01
    states, actions = np.divmod(np.arange(4 * side**2), 4)
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[(actions[:, None] + [0, 1, 3]) % 4]
    targets = (np.column_stack(np.divmod(states, side))[:, None] + moves).clip(0, side - 1) @ [side, 1]
    rows = np.arange(len(states)).repeat(3)
    matrix = sp.csr_array((np.tile([1 - 2 * slip, slip, slip], len(states)), (rows, targets.ravel())))
    hole = np.random.default_rng(15).random(side**2) < 0.1
    hole[[0, 1, side, -1]] = False
    terminal = np.append(hole[:-1], True)
    mdp = MDP.from_pairs(matrix, states, actions, labels={"hole": hole}, terminal=terminal, start=0)
    plan = solve(mdp, Total(), minimize=lpmdp.probability("hole"))
    backed_up = np.where(terminal, hole, (matrix @ plan.values).reshape(-1, 4).min(axis=1))
    assert plan.values == pytest.approx(backed_up, abs=1e-12)
    assert 0 < plan.measure(lpmdp.probability("hole")) <= plan.certificate.upper < 1e-30


def test_a_share_of_time_in_mud_that_is_below_rounding():
    mud = np.random.default_rng(1).random(70 * 70) < 0.1
    mdp = gallery.gridworld(["S" + "." * 69, *["." * 70] * 69]).replace(labels={"mud": mud})
    plan = solve(mdp, Average(), minimize="mud")
    assert plan.certificate.lower <= plan.measure("mud") <= plan.certificate.upper < 1e-15


def test_the_visits_of_a_very_long_episode_keep_their_digits():
    up, down, n = Fraction(17, 32), Fraction(15, 32), 200
    matrix = sp.diags_array([np.full(n - 1, float(down)), np.full(n - 1, float(up))], offsets=[-1, 1]).tolil()
    matrix[-1, -1] = float(up)
    chain = bellman_for(Dynamics(sp.csr_array(matrix), np.arange(n + 1), float(down) * np.eye(n)[0]), 1.0)
    exact = [float((up / down) ** state / down) for state in range(n)]  # each cut is crossed as often up as down
    assert visits(chain, np.eye(n)[0]) == pytest.approx(exact, rel=1e-12)


def test_a_long_episode_is_proven_where_its_values_are_level():
    """The chain drifts to state 30 from both sides, and earns only near the exit. Far above, all values are alike."""
    n, rng = 600, np.random.default_rng(0)
    states = np.arange(n)
    following = (states[:, None] + [-3, -1, 1, 2, 3]).clip(0, n - 1)
    chances = rng.dirichlet([4, 10, 20, 20, 20], n)
    chances[30:] = chances[30:, ::-1]
    matrix = sp.csr_array((chances.ravel(), (states.repeat(5), following.ravel())))
    chain = bellman_for(Dynamics(matrix, np.arange(n + 1)).ending_at(states == 0), 1.0)
    reward = 1.0 * (states < 5)
    values, correction = long_enclosure(chain, reward, 0.0)
    assert values.sum(axis=0)[-1] == pytest.approx(visits(chain, np.eye(n)[-1]) @ reward, rel=1e-7)
    assert correction.sum(axis=0).max() <= 1e-11 * values.sum(axis=0).max()


@pytest.mark.parametrize("seed", [555, 998, 1161])
def test_a_long_walk_between_two_payoffs_is_proven(seed):
    n, rng = 600, np.random.default_rng(seed)
    states = np.arange(n)
    following = np.column_stack([states - 1, states + 1, states + rng.integers(-5, 6, n)]).clip(0, n - 1)
    matrix = sp.csr_array((rng.dirichlet([0.3, 0.3, 2], n).ravel(), (states.repeat(3), following.ravel())))
    chain = bellman_for(Dynamics(matrix, np.arange(n + 1)).ending_at(states % (n - 1) == 0), 1.0)
    reward = 0.3 * (states == 0) + 0.7 * (states == n - 1)
    values, correction = long_enclosure(chain, reward, 1e-14 * reward)
    assert values.sum(axis=0)[300] == pytest.approx(visits(chain, np.eye(n)[300]) @ reward, rel=1e-7)
    assert correction.sum(axis=0).max() <= 1e-10


@pytest.mark.parametrize("seed", range(3))
def test_twelve_limits_on_a_queue_that_is_best_held_in_several_places(seed):
    rng, queue = np.random.default_rng(seed), gallery.queue(400)
    uses = rng.random((12, queue.n_pairs))
    mdp = queue.replace(metrics={"length": queue.pair_state, **{f"use {k}": use for k, use in enumerate(uses)}})
    frugal = solve(mdp, Average(), minimize=sum(expected(f"use {k}") for k in range(12)))
    bounds = [frugal.measure(f"use {k}") + 0.03 for k in range(12)]
    plan = solve(mdp, Average(), minimize="length", limits=[expected(f"use {k}") <= b for k, b in enumerate(bounds)])
    leaving = sp.csr_array((np.ones(mdp.n_pairs), (mdp.pair_state, np.arange(mdp.n_pairs))))
    balance = sp.vstack([leaving - mdp.transitions.T, np.ones((1, mdp.n_pairs))])
    textbook = linprog(mdp.pair_state, uses, bounds, balance, np.eye(mdp.n_states + 1)[-1])
    assert plan.objective == pytest.approx(textbook.fun, rel=1e-4)


@pytest.mark.parametrize("seed", [1, 5])
def test_a_tiny_relaxation_works(seed):
    mdp, criterion = muddy(34, seed, 0.15, step_reward=-1), Discounted(0.99)
    with pytest.raises(lpmdp.InfeasibleError) as refusal:
        solve(mdp, criterion, limits=[expected("mud") <= 0])
    bound, least = refusal.value.relaxations["mud"], solve(mdp, criterion, minimize="mud").objective
    assert bound == pytest.approx(least, rel=1e-7) and bound < 1e-15
    assert solve(mdp, criterion, limits=[expected("mud") <= bound]).measure("mud") <= bound * (1 + 1e-9)
