"""Seeded questions that can be put to one process or to several. Run by ``mpiexec``, it saves the ranks' answers."""

import pickle
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp

import lpmdp
from lpmdp import MDP, Discounted, Horizon, by_period, distributed, each_period, expected
from lpmdp.bellman.compiled import CompiledBellman

ACTIONS = 3
HOBBLED = 1000  # from this seed on, the ranks must use their fallback methods


@dataclass
class Case:
    transitions: sp.csr_array
    state: np.ndarray
    action: np.ndarray
    metrics: dict
    terminal: np.ndarray
    criterion: Discounted | Horizon
    question: dict

    @property
    def n(self):
        return self.transitions.shape[1]

    def block(self, states):
        rows, own = slice(*self.state.searchsorted([states.start, states.stop])), slice(states.start, states.stop)
        metrics = {
            name: values[rows] if values.ndim == 1 else by_period(values[:, rows])
            for name, values in self.metrics.items()
        }
        sets = {"terminal": self.terminal[own], "labels": {"end": self.terminal[own]}}
        return distributed.Block(self.transitions[rows], self.state[rows], self.action[rows], metrics=metrics, **sets)

    def whole(self):
        block = self.block(range(self.n))
        options = {"metrics": block.metrics, "labels": block.labels, "terminal": block.terminal}
        return MDP.from_pairs(block.transitions, block.state_index, block.action_index, **options)

    def cuts(self, seed, ranks):
        """Uneven blocks, some of them empty."""
        inner = np.random.default_rng(seed).integers(-self.n // 8, self.n + 1 + self.n // 8, ranks - 1)
        return [0, *np.sort(inner).clip(0, self.n).tolist(), self.n]


def case(seed):
    rng = np.random.default_rng(seed)
    side = int(rng.choice([1, 2, 4, 9, 20]))
    n = side * side + (side == 1)
    kept = rng.random((n, ACTIONS)) < rng.choice([0.6, 1])
    kept[np.arange(n), rng.integers(ACTIONS, size=n)] = True
    state, action = kept.nonzero()
    steps = [np.arange(n), [-side, -1, 1, side], [-1, 0, 1], [0, 1, 2]][seed % 4]  # mixing, grid, queue, ageing
    targets = state[:, None] + rng.choice(steps, (len(state), 3))
    targets = targets.clip(0, n - 1) if seed % 4 else targets % n
    chances = rng.dirichlet(np.ones(3), len(state))
    transitions = sp.csr_array((chances.ravel(), (np.arange(len(state)).repeat(3), targets.ravel())), (len(state), n))
    metrics = {name: rng.random(len(state)) for name in ("reward", "wear", "fuel")}
    metrics["reward"] *= rng.random(len(state)) < rng.choice([0.05, 1, 1])
    metrics["reward"] = metrics["reward"].round(rng.choice([0, 15, 15]))  # with ties, or without
    metrics["risk"] = 1.0 * (rng.random(len(state)) < 0.3) * (np.diff(state, prepend=-1) == 0)
    terminal = np.arange(n) == (rng.integers(n) if rng.random() < 0.3 else -1)
    if rng.random() < 0.35:
        final = {"reward": rng.random(n)} if rng.random() < 0.5 else None
        criterion = Horizon(5, rng.choice([1, 0.9]), final)
        if rng.random() < 0.3:
            metrics["reward"] = metrics["reward"] * rng.normal(size=(5, 1))
    else:
        criterion = Discounted(rng.choice([0.5, 0.95, 0.999]))
    start = int(rng.integers(n)) if rng.random() < 0.5 else rng.dirichlet(np.ones(n))
    question = {"start": start, rng.choice(["maximize", "minimize"]).item(): "reward"}
    made = Case(transitions, state, action, metrics, terminal, criterion, question)

    # What the policy of always taking the first action uses is within reach.
    first = lpmdp.evaluate(made.whole(), kept.argmax(axis=1).tolist(), criterion, start=start).measure
    kind = seed // 4 % 6
    if kind == 0:
        question["method"] = rng.choice(["auto", "policy_iteration", "gauss_seidel", "value_iteration"]).item()
        made.criterion = Discounted(0.9) if criterion == Discounted(0.999) else criterion
    elif kind == 2:
        question["limits"] = [expected("wear") <= first("wear"), expected("fuel") >= first("fuel")]
    elif kind == 3:
        question["limits"] = [expected("wear") == first("wear")]
    elif kind == 4:
        question["limits"] = [expected("risk") <= 0, expected("fuel") <= first("fuel")]
    elif kind == 5 and criterion.periods:
        question["limits"] = [each_period("wear") <= first(each_period("wear")).tolist()]
    elif kind == 5:
        question["limits"] = [expected("wear") <= first("wear") * 0.7, expected("fuel") <= first("fuel") * 0.7]
    return made


@contextmanager
def hobbled():
    """Turns off the sequential LP and plain DILU, so that purification and aggregation have to do the work."""
    with (
        patch("lpmdp.constrained.sequential_lp._ROUNDS", 0),
        patch.object(
            CompiledBellman, "linear_solvers", (CompiledBellman.linear_solvers[0], CompiledBellman.linear_solvers[-1])
        ),
    ):
        yield


def answer(seed, ranks):
    """What this rank sees of the solution."""
    asked = case(seed)
    model = distributed.build(asked.n, asked.block, cuts=asked.cuts(seed, ranks))
    try:
        with hobbled() if seed >= HOBBLED else nullcontext():
            solution = distributed.solve(model, asked.criterion, **asked.question)
    except lpmdp.LpmdpError as error:
        return error
    shared = {name: getattr(solution, name) for name in ("objective", "certificate", "limits", "part")}
    return shared | {"whole": solution.gather(), "fuel": solution.measure("fuel"), "text": str(solution)}


if __name__ == "__main__":
    from mpi4py import MPI

    folder, *seeds = sys.argv[1:]
    answers = {int(seed): answer(int(seed), MPI.COMM_WORLD.size) for seed in seeds}
    Path(folder, f"{MPI.COMM_WORLD.rank}.pickle").write_bytes(pickle.dumps(answers))
