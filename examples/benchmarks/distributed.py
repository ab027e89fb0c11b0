"""Prints the time and the peak memory of each rank, as the number of ranks grows. Each rank has one thread.

    python examples/benchmarks/distributed.py --states 1000000 --ranks 1 2 grid garnet

The time is that of the certified solve, without building the model or finding the occupancy. A small solve comes
first, so that loading the kernels is not counted. Memory is the largest resident size of any rank, building included.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
import time
from functools import partial

import numpy as np
import scipy.sparse as sp

from lpmdp import Discounted, distributed, expected

CHUNK = 1000  # random numbers are drawn for this many states at a time, so that every split gives the same model


def drawn(states: range, stream: int, width: int) -> np.ndarray:
    """``width`` uniform numbers for each state."""
    numbers = np.empty((len(states), width))
    for first in range(states.start // CHUNK * CHUNK, states.stop, CHUNK):
        low, high = max(first, states.start), min(first + CHUNK, states.stop)
        chunk = np.random.default_rng([stream, first]).random((CHUNK, width))
        numbers[low - states.start : high - states.start] = chunk[low - first : high - first]
    return numbers


def as_block(n: int, states: range, targets: np.ndarray, chances: np.ndarray, rewards: np.ndarray) -> distributed.Block:
    """From arrays by state, action and outcome."""
    _, actions, width = targets.shape
    ends = np.arange(0, targets.size + 1, width, dtype=np.int32)
    matrix = sp.csr_array((chances.ravel(), targets.ravel(), ends), (len(ends) - 1, n))
    state, action = np.arange(states.start, states.stop).repeat(actions), np.tile(np.arange(actions), len(states))
    return distributed.Block(
        matrix, state, action, rewards.ravel(), metrics={"cost": drawn(states, 9, actions).ravel()}
    )


def garnet(n: int, states: range) -> distributed.Block:
    """Ten actions with ten random successors each: every rank needs every other's values."""
    targets = (drawn(states, 0, 100) * n).astype(np.int32).reshape(-1, 10, 10)
    chances = -np.log1p(-drawn(states, 1, 100)).reshape(-1, 10, 10)
    chances /= chances.sum(axis=2, keepdims=True)
    return as_block(n, states, targets, chances, drawn(states, 2, 10))


def grid(n: int, states: range) -> distributed.Block:
    """A slippery square with walls and one goal: values have to travel a long way."""
    side, own = round(n**0.5), np.arange(states.start, states.stop)
    near, goal = range(max(states.start - side, 0), min(states.stop + side, n)), side // 3 * side + side // 2
    wall = (drawn(near, 0, 1)[:, 0] < 0.15) & ~np.isin(near, goal + np.array([-side, -1, 0, 1, side]))
    moves = np.empty((len(own), 4), np.int32)
    for direction, (down, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
        target = (own // side + down).clip(0, side - 1) * side + (own % side + right).clip(0, side - 1)
        moves[:, direction] = np.where(wall[target - near.start] | (own == goal), own, target)
    targets = moves[:, (np.arange(4)[:, None] + [0, 1, 3]) % 4]
    rewards = -(1 + 0.2 * drawn(states, 1, 1)) * (own != goal)[:, None]
    return as_block(n, states, targets, np.broadcast_to([0.8, 0.1, 0.1], targets.shape), rewards.repeat(4, axis=1))


MODELS = {"grid": (grid, 0.999), "garnet": (garnet, 0.99)}


def work(name: str, size: int, limited: bool, repeats: int) -> None:
    """What each rank runs."""
    from mpi4py import MPI

    (make, discount), comm, seconds = MODELS[name], MPI.COMM_WORLD, []
    for n, count in ((min(size, 10_000), 1), (size, repeats)):
        n = round(n**0.5) ** 2
        model, seconds = distributed.build(n, partial(make, n)), []
        question = {"start": np.full(len(model.states), 1 / n), "occupancy": False, "progress": False}
        limits = [expected("cost") <= 0.3 / (1 - discount)] * limited
        for _ in range(count):
            solution, began = None, time.perf_counter()
            solution = distributed.solve(model, Discounted(discount), limits=limits, **question)
            seconds.append(time.perf_counter() - began)
    peak = max(comm.allgather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    if comm.rank == 0:
        megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps([min(seconds), megabytes, solution.stats.iterations, solution.objective]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--states", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=1, help="the best of so many solves is shown (default: 1)")
    parser.add_argument("--limit", action="store_true", help="add a limit that binds")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(arguments.models[0], arguments.states, arguments.limit, arguments.repeats)
        return

    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    options = [f"--states={arguments.states}", f"--repeats={arguments.repeats}", *["--limit"] * arguments.limit]
    environment = os.environ | {"LPMDP_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    print(f"{'model':<8}{'ranks':>6}{'seconds':>9}{'speed-up':>10}{'MiB':>7}{'share':>7}{'rounds':>8}{'objective':>18}")
    for name in arguments.models:
        first = None
        for ranks in arguments.ranks:
            command = [mpiexec, "-n", str(ranks), sys.executable, __file__, name, "--worker", *options]
            seconds, memory, rounds, objective = json.loads(subprocess.check_output(command, env=environment))
            first = first or (seconds, memory)
            figures = f"{seconds:>9.2f}{first[0] / seconds:>10.2f}{memory:>7.0f}{memory / first[1]:>7.0%}"
            print(f"{name:<8}{ranks:>6}{figures}{rounds:>8}{objective:>18.9f}", flush=True)


if __name__ == "__main__":
    main()
