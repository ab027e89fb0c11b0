"""Things that go wrong on some ranks only. Run by ``mpiexec``, it saves what each rank made of each."""

import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

from lpmdp import Average, Discounted, Horizon, Total, by_period, distributed, expected, probability
from lpmdp.bellman.compiled import CompiledBellman

N, RANK, LAST = 12, MPI.COMM_WORLD.rank, MPI.COMM_WORLD.rank == MPI.COMM_WORLD.size - 1
FOLDER, CRITERION = Path(sys.argv[1]), Discounted(0.5)


def ring(states, n=N):
    """Each state pays its number, and leads to the next."""
    state = np.array(states)
    matrix = sp.csr_array((np.ones(len(state)), (state + 1) % n, np.arange(len(state) + 1)), (len(state), n))
    return distributed.Block(matrix, state, 0 * state, 1.0 * state, labels={"first": state == 0})


def spoilt(change):
    """Builds a model whose last block is changed."""
    return lambda: distributed.build(N, lambda states: replace(ring(states), **change(ring(states)) if LAST else {}))


def asked(criterion=CRITERION, **question):
    return lambda: distributed.solve(distributed.build(N, ring), criterion, **question)


class Unsendable(Exception):
    def __init__(self, one, two):
        super().__init__(one + two)


def throw(error):
    raise error


def written(name, cuts, block=ring):
    if RANK == 0:
        (FOLDER / name).mkdir()
        for first, last in cuts:
            distributed.write_block(FOLDER / name / f"{first}.npz", block(range(first, last)), range(first, last), N)
    return FOLDER / name


def ending(states):
    """The episode ends in state 7, which pays on arrival. A prize grows with the period."""
    prize = by_period([period * np.ones(len(states)) for period in range(3)])
    block = ring(states)
    doubled = sp.vstack([block.transitions] * 2), np.tile(states, 2), np.repeat([0, 1], len(states))
    return distributed.Block(*doubled, block.rewards, metrics={"prize": prize}, terminal=lambda state: state == 7)


def from_files(name, cuts):
    model = distributed.read(written(name, cuts, ending))
    solution = distributed.solve(model, CRITERION, start={5, 6})
    solution.write(FOLDER / f"{name}-answer")
    final = Horizon(3, terminal_values={"prize": {3: 10, 11: 20}})
    return solution.objective, distributed.solve(model, final, maximize="prize", start={0: 0.5, 8: 0.5}).objective


def damaged():
    folder = written("damaged", [(0, N)])
    if RANK == 0:
        (folder / "0.npz").write_bytes((folder / "0.npz").read_bytes()[:200])
    distributed.read(folder)


CAUGHT = {
    "sum": spoilt(lambda block: {"transitions": block.transitions / 2}),
    "negative": spoilt(lambda block: {"transitions": block.transitions.multiply(np.arange(N) - 0.5).tocsr()}),
    "narrow": spoilt(lambda block: {"transitions": block.transitions[:, :4]}),
    "numbered from 0": spoilt(lambda block: {"state_index": block.state_index - block.state_index[0]}),
    "nan": spoilt(lambda block: {"rewards": block.rewards * np.nan}),
    "extra metric": spoilt(lambda block: {"metrics": {"cost": 1}}),
    "own error": spoilt(lambda block: throw(KeyError("my mistake"))),
    "unsendable": spoilt(lambda block: throw(Unsendable("my ", "mistake"))),
    "no block": lambda: distributed.build(N, lambda states: None if LAST else ring(states)),
    "cuts": lambda: distributed.build(N, ring, cuts=[0, N]),
    "sizes": lambda: distributed.build(N + LAST, ring),
    "average": asked(Average()),
    "total": asked(Total()),
    "lp": asked(method="dual_lp"),
    "deterministic": asked(deterministic=True),
    "probability": asked(Horizon(3), maximize=probability("first")),
    "metric": asked(maximize="rewrad"),
    "no start": asked(limits=[expected("first") <= 1]),
    "start state": asked(start=N),
    "start sum": asked(start=np.ones(N)),
    "start negative": asked(start={0: 2, 11: -1}),
    "discounts": asked(Discounted(0.9 if LAST else 0.5)),
    "bounds": asked(start=0, limits=[expected("first") <= 2 + 1e-14 * LAST]),
    "time": asked(time_limit=0),
    "time of horizon": asked(Horizon(10**6), time_limit=0.05),
    "order": lambda: asked()().gather() if LAST else asked()().measure("first"),
    "gap": lambda: distributed.read(written("gap", [(0, 4), (6, N)])),
    "overlap": lambda: distributed.read(written("overlap", [(0, 7), (6, N)])),
    "no files": lambda: distributed.read(written("none", [])),
    "damaged": damaged,
    "many files": lambda: from_files("many", [(0, 1), (1, 3), (3, 7), (7, 8), (8, N)]),
    "one file": lambda: from_files("one", [(0, N)]),
    "written twice": lambda: asked()().write(FOLDER / "one-answer"),
    "afterwards": lambda: asked(start=0)().objective,
}


def in_the_script():
    model = distributed.build(N, ring)
    if LAST:
        raise KeyError("my mistake")
    distributed.solve(model, CRITERION)


def in_the_solver():
    if LAST:
        CompiledBellman.improver = lambda *arguments: throw(MemoryError("my mistake"))
    asked()()


def leaving_early():
    solution = asked()()
    if not LAST:
        solution.gather()


def outcome(work):
    try:
        return work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


if len(sys.argv) > 2:
    {"script": in_the_script, "solver": lambda: outcome(in_the_solver), "early": leaving_early}[sys.argv[2]]()
else:
    (FOLDER / f"{RANK}.pickle").write_bytes(pickle.dumps({name: outcome(work) for name, work in CAUGHT.items()}))
