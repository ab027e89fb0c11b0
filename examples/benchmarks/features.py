"""Every call that users make, to be timed. Needs the extras ``tables``, ``plot`` and ``gymnasium``."""

import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from peers import write_explicit
from scipy.sparse import csr_array, eye_array

import lpmdp
from lpmdp import MDP, expected, plot

METHODS = ("auto", "value_iteration", "gauss_seidel", "policy_iteration", "modified_policy_iteration")
SUFFIXES = ("npz", "parquet", "csv", "drn", "umb", "mdp")
MOST_EXCEL_ROWS = 20_000


def building(w, folder):
    n, actions = w.n_states, range(w.a.max() + 1)
    matrices, rewards = [w.P[w.a == action] for action in actions], w.r.reshape(n, -1)
    entries = w.P.tocoo()
    frame = {"state": w.s[entries.row], "action": w.a[entries.row], "next_state": entries.col}
    frame = pd.DataFrame(frame | {"probability": entries.data, "reward": w.r[entries.row]})
    outcomes = [
        [(p, t, {"reward": r}) for p, t in zip(w.P.data[a:b].tolist(), w.P.indices[a:b].tolist())]
        for a, b, r in zip(w.P.indptr, w.P.indptr[1:], w.r.tolist())
    ]
    lake = gymnasium.make("FrozenLake-v1", desc=generate_random_map(round(n**0.5), seed=0))
    yield "from_pairs", partial(MDP.from_pairs, w.P, w.s, w.a, w.r)
    yield "from_arrays", partial(MDP.from_arrays, matrices, rewards)
    yield "from_table", partial(MDP.from_table, frame)
    yield (
        "from_function",
        partial(MDP.from_function, lambda s, a: outcomes[s * len(actions) + a], actions=actions, states=range(n)),
    )
    yield "from_gymnasium", partial(MDP.from_gymnasium, lake)
    plain = MDP.from_pairs(w.P, w.s, w.a, w.r)
    for suffix in (*SUFFIXES, *["xlsx"] * (w.P.nnz <= MOST_EXCEL_ROWS)):
        yield f"write .{suffix}", partial(lpmdp.write, plain, folder / f"model.{suffix}")
        yield f"read .{suffix}", partial(lpmdp.read, folder / f"model.{suffix}")
    yield "read .tra", partial(lpmdp.read, write_explicit(plain, "reward", folder / "model.tra"))


def asking(mdp, criterion, limits):
    best = lpmdp.solve(mdp, criterion)
    for method in METHODS:
        yield method, partial(lpmdp.solve, mdp, criterion, method=method)
    yield "a limit", partial(lpmdp.solve, mdp, criterion, limits=limits)
    yield (
        "deterministic, to 1e-3",
        partial(lpmdp.solve, mdp, criterion, limits=limits, deterministic=True, tolerance=1e-3),
    )
    yield "a ratio", partial(lpmdp.solve, mdp, criterion, maximize=expected("reward") / (expected("c0") + 1))
    restart = csr_array(np.ones((mdp.n_pairs, 1))) @ eye_array(1, mdp.n_states)
    restarting = partial(mdp.replace, transitions=0.9 * mdp.transitions + 0.1 * restart)
    yield "replace the transitions", restarting
    yield "sensitivity", partial(best.sensitivity, restarting())
    yield "frontier", partial(lpmdp.frontier, mdp, criterion, against="c0")
    yield "evaluate", lambda: lpmdp.evaluate(mdp, best.policy, criterion).measure("reward")
    yield "occupancy", lambda: lpmdp.evaluate(mdp, best.policy, criterion).occupancy
    yield "check", partial(lpmdp.check, mdp, criterion, policy=best.policy)
    yield "simulate a million steps", partial(lpmdp.simulate, mdp, best.policy, episodes=1000, steps=1000, seed=0)


def showing(mdp, criterion, folder):
    best, file = lpmdp.solve(mdp, criterion), folder / "command.npz"
    lpmdp.write(mdp, file)
    yield "to_frame", best.to_frame
    yield "print", partial(str, best)
    yield "plot.save", partial(plot.save, best, folder / "overview.png")
    for command in (["--help"], ["info", file], ["solve", file, "--discount", str(criterion.discount)]):
        line = [sys.executable, "-m", "lpmdp", *command]
        yield f"lpmdp {command[0]}", partial(subprocess.run, line, check=True, capture_output=True)
