"""Replaces a machine that wears through 100,000 levels. Start it with: mpiexec -n 2 python several_machines.py"""

import numpy as np
import scipy.sparse as sp

from lpmdp import Discounted, distributed, expected

N = 100_000


def block(states):
    """Action 0 runs the machine, which wears by a random amount. Action 1 replaces it."""
    state, action = np.repeat(states, 2), np.tile([0, 1], len(states))
    targets = np.minimum((state * (action == 0))[:, None] + [1, 70, 900], N - 1)
    rows, chances = np.arange(len(state)).repeat(3), np.tile([0.5, 0.3, 0.2], len(state))
    transitions = sp.csr_array((chances, (rows, targets.ravel())), (len(state), N))
    metrics = {"cost": np.where(action == 0, 10 * state / N, 30), "replacements": action}
    return distributed.Block(transitions, state, action, metrics=metrics)


model = distributed.build(N, block)
plan = distributed.solve(model, Discounted(0.99), limits=[expected("replacements") <= 0.5], start=0)
whole = plan.gather()
if model.rank == 0:
    print(plan)
    print("First replaced at level", np.flatnonzero(whole.occupancy[:, 1] > 1e-12)[0])
