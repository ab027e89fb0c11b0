"""One small or large model for each criterion, with and without a limit that binds."""

import numpy as np

from lpmdp import MDP, Average, Discounted, Horizon, Total, expected, gallery, solve

CRITERIA = [Discounted(0.9), Horizon(5), Total(), Total(until="end"), Average()]


def model(criterion, n):
    rng = np.random.default_rng(n)
    base = gallery.garnet(n, 3, 4, seed=n)
    terminal = list(range(n - n // 3, n)) if isinstance(criterion, Total) else []
    return MDP.from_pairs(
        base.transitions,
        base.pair_state,
        base.pair_action,
        metrics={"reward": rng.random(base.n_pairs) - 1, "use": rng.random(base.n_pairs)},
        labels={"end": terminal},
        terminal=terminal,
        start=np.full(n, 1 / n),
    )


def binding_limit(mdp, criterion):
    most, least = solve(mdp, criterion).measure("use"), solve(mdp, criterion, minimize="use").objective
    return [expected("use") <= (most + least) / 2]
