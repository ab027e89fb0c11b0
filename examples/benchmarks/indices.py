"""Times Whittle and Gittins indices against markovianbandit, on dense random arms, and checks that they agree.

python examples/benchmarks/indices.py [STATES]... [--seed N]

It needs markovianbandit-pkg. Both sides start from arrays, and each time is the best of several runs.
"""

import argparse
from time import perf_counter

import numpy as np

from lpmdp import MDP, Average, Discounted, gittins_index, whittle_index


def jobs(n_states, seed):
    """Each question's name, with a call for lpmdp and one for the peer."""
    from markovianbandit import rested_bandit_from_P1_R1, restless_bandit_from_P0P1_R0R1

    rng = np.random.default_rng(seed)
    P, R = rng.dirichlet(np.ones(n_states), (n_states, 2)), rng.random((n_states, 2))
    for criterion in (Discounted(0.95), Average()):
        yield (
            f"Whittle, {criterion}",
            lambda c=criterion: whittle_index(MDP.from_arrays(P, R, action_axis=1), c, 1),
            lambda c=criterion: restless_bandit_from_P0P1_R0R1(P[:, 0], P[:, 1], *R.T).whittle_indices(
                discount=c.common_discount
            ),
        )
    yield (
        "Gittins, Discounted(0.95)",
        lambda: gittins_index(MDP.from_arrays(P[:, 1:], R[:, 1], action_axis=1), Discounted(0.95)),
        lambda: rested_bandit_from_P1_R1(P[:, 1], R[:, 1]).gittins_indices(discount=0.95),
    )


def best_times(calls, runs):
    """The calls take turns, so that a busy machine slows them alike."""
    seconds, answers = np.empty((runs, len(calls))), {}
    for run, k in np.ndindex(seconds.shape):
        began = perf_counter()
        answers[k] = calls[k]()
        seconds[run, k] = perf_counter() - began
    np.testing.assert_allclose(*answers.values(), atol=1e-7)
    return seconds.min(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("states", type=int, nargs="*", default=[5, 50, 1000, 3000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| States | Index | lpmdp | markovianbandit | Ratio |\n|---|---|---|---|---|")
    for n_states in options.states:
        for name, *calls in jobs(n_states, options.seed):
            ours, theirs = best_times(calls, runs=max(1, min(50, 4000 // n_states)))
            print(f"| {n_states:,} | {name} | {ours:.3g} s | {theirs:.3g} s | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
