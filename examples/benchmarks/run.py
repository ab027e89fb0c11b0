"""Times lpmdp beside its peers in one run, and checks that the answers agree.

    pip install ".[bench]"
    python examples/benchmarks/run.py [SECTION]... [--toy] [--seed N] [--shuffle] [--states N] [--only FAMILY]

Ratios above 1 are in lpmdp's favour. Each of lpmdp's runs gets a fresh model, and includes the certificate.
"""

import argparse
import copy
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from inspect import signature
from itertools import chain
from pathlib import Path

import numpy as np
import peers
from fleets import index_jobs, network, whole_lp
from peers import best_time
from protocols import jobs as protocol_jobs
from stated import models as stated_models
from stiff import EVENTS, tandem
from sweep import cells
from trades import MODELS as TRADES
from workloads import FAMILIES, Workload, shuffled

import lpmdp
from lpmdp import Average, Discounted, Horizon, Total, each_period, expected
from lpmdp.backends.jit import in_parallel, threads
from lpmdp.backends.size import is_small
from lpmdp.bellman.compiled import bellman_for

LARGE = {"garnet": 10**5, "grid": 90_000, "queue": 90_000, "inventory": 2000, "dense": 1000, "savings": 2500}
LARGE["machines"] = 10**5
MEDIUM = {"garnet": 800, "grid": 10_000, "queue": 4900, "inventory": 500, "dense": 300}
COSTS = ["c0", "c1", "c2"]


def model(w, **options):
    return lpmdp.MDP.from_pairs(
        w.P, w.s, w.a, w.r, **{"metrics": dict(zip(COSTS, w.costs)), "start": w.start} | options
    )


def ours(build, criterion, **question):
    def run(mdp):
        solution = lpmdp.solve(mdp, criterion, **question)
        return solution, solution.values

    seconds, (solution, _) = best_time(run, lambda: (build(),))
    return seconds, solution


def halfway(mdp, criterion, names):
    """Bounds between what the best policy uses and what a frugal one does, and the limits that they make."""
    free = lpmdp.solve(mdp, criterion)
    used = np.array([free.measure(name) for name in names])
    frugal = lpmdp.solve(mdp, criterion, minimize=sum(expected(name) / (u or 1) for name, u in zip(names, used)))
    bounds = (used + [frugal.measure(name) for name in names]) / 2
    return bounds, [expected(name) <= bound for name, bound in zip(names, bounds)]


def agree(mine, theirs, tolerance):
    if theirs is not None and np.abs(mine - theirs).max() > tolerance * np.abs(mine).max():
        raise SystemExit(f"The answers differ by {np.abs(mine - theirs).max():.3g}.")


def dp(workloads):
    """The default method against QuantEcon's fastest setting."""
    for name, w in workloads(LARGE):
        seconds, solution = ours(lambda w=w: model(w), Discounted(w.discount))
        theirs, values = peers.quantecon(w, np.abs(solution.values).max())
        agree(solution.values, values, 3e-8)
        yield name, seconds, theirs


def lp(workloads):
    """The whole LP, through CVXPY and HiGHS, against the textbook LP."""
    for name, w in workloads(MEDIUM):
        theirs, objective = peers.highs(w)
        for method in ("dual_lp", "primal_lp"):
            seconds, solution = ours(lambda w=w: model(w), Discounted(w.discount), method=method)
            agree(solution.lp.objective, objective, 1e-4)
            yield f"{name}, {method}", seconds, theirs


def limits(workloads):
    """Three limits against the textbook LP."""
    for name, w in workloads(MEDIUM):
        bounds, rows = halfway(model(w), Discounted(w.discount), COSTS)
        seconds, solution = ours(lambda w=w: model(w), Discounted(w.discount), limits=rows)
        for peer in (peers.highs, peers.clarabel):
            theirs, objective = peer(w, bounds)
            agree(solution.objective, objective, 1e-4)
            yield f"{name}, {peer.__name__}", seconds, theirs


def undiscounted(w):
    """The model as costs. Its goal is where a step can be free, and it starts some way off."""
    goal = near = np.bincount(w.s, w.r == 0) > 0
    for _ in range(3 * int(w.n_states**0.5) // 10 + 3):
        before, near = near, near | (np.bincount(w.s, w.P @ near) > 0)
        start = np.flatnonzero(near & ~before)[-1] if (near & ~before).any() else 0
    options = {"labels": {"goal": goal}, "start": int(start)}
    return lpmdp.MDP.from_pairs(w.P, w.s, w.a, metrics={"cost": -w.r, "c0": w.costs[0]}, **options)


def storm(workloads):
    """The other criteria, and reading files, against Storm's sound mode. Both solve to 1e-6."""
    jobs = {
        "grid": [('R{"cost"}min=? [F "goal"]', Total("goal")), ('R{"cost"}min=? [C<=100]', Horizon(100))],
        "queue": [('R{"cost"}min=? [LRA]', Average()), ('R{"cost"}min=? [C<=100]', Horizon(100))],
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, w in workloads({"grid": 90_000, "queue": 10_000}):
            lpmdp.write(mdp := undiscounted(w), path := Path(folder, f"{name}.drn"))
            for formula, criterion in jobs[name]:
                reading, theirs, objective = peers.storm(path, formula)
                seconds, solution = ours(lambda path=path: lpmdp.read(path), criterion, tolerance=1e-6)
                agree(solution.objective, objective, 1e-5)
                yield f"{name}, {criterion}", seconds, theirs
            yield f"{name}, read .drn", best_time(lambda path=path: lpmdp.read(path))[0], reading
            lpmdp.write(mdp, path.with_suffix(".umb"))
            for other in (path.with_suffix(".umb"), peers.write_explicit(mdp, "cost", path.with_suffix(".tra"))):
                theirs, n_transitions = peers.storm_reading(other)
                seconds, found = best_time(lambda other=other: lpmdp.read(other))
                agree(found.transitions.nnz, n_transitions, 0)
                yield f"{name}, read {other.suffix}", seconds, theirs


def protocols(options):
    """Reachability, expected time, a long-run average and limits on protocols, against Storm's sound mode to 1e-6."""
    with tempfile.TemporaryDirectory() as folder:
        for job in protocol_jobs(options.toy, np.random.default_rng(options.seed) if options.shuffle else None):
            lpmdp.write(job.mdp, path := Path(folder, "protocol.drn"))
            _, theirs, objective = peers.storm(path, job.formula)
            seconds, solution = ours(lambda path=path: lpmdp.read(path), job.criterion, tolerance=1e-6, **job.question)
            agree(solution.objective, objective, 1e-5)
            yield f"{job.name}, {job.mdp.n_states:,}", seconds, theirs


def sweep(options):
    """Ten trades under each criterion and kind of limit, against 1,000 backups in NumPy and SciPy."""
    size, names = (64, ["reservoir"]) if options.toy else (options.states, TRADES)
    for name, build, criterion, rows, backup in cells(size, options.seed, options.shuffle, names):
        try:
            yield name, ours(build, criterion, limits=rows, time_limit=60)[0], 1000 * backup
        except lpmdp.ConvergenceError:
            yield f"{name}, no answer", np.inf, None


def variables(options):
    """Building from variables against NumPy by hand, and solving against QuantEcon's fastest setting."""
    for name, stated, by_hand in stated_models(options.toy, options.seed):
        theirs, arrays = best_time(by_hand)
        seconds, mdp = best_time(stated)
        yield f"{name}, {arrays[0].nnz:,}, build", seconds, theirs
        seconds, solution = ours(lambda mdp=mdp: copy.copy(mdp), Discounted(0.99))
        theirs, values = peers.quantecon(Workload(*arrays, 0.99, None, None, True), np.abs(solution.values).max())
        agree(solution.values, values, 3e-8)
        yield f"{name}, solve", seconds, theirs


def periods(workloads):
    """A matrix for each of 40 periods, against backward induction by hand in SciPy."""
    for size in (20_000, 1000, 100, 10):
        for name, w in workloads({"garnet": size}):
            rng, criterion = np.random.default_rng(size), Horizon(40, 0.97)
            matrices = [w.P[rng.permutation(len(w.s))] for _ in range(criterion.periods)]
            mdp = lpmdp.MDP.from_pairs(lpmdp.by_period(matrices), w.s, w.a, w.r)
            seconds, solution = ours(lambda mdp=mdp: copy.copy(mdp), criterion)
            theirs, (values, _) = best_time(partial(peers.induction, matrices, w.r, criterion.discount))
            agree(solution.values, values, 1e-12)
            yield f"{name}, {w.n_states:,}", seconds, theirs
            yield f"{name}, {w.n_states:,}, one matrix for all", ours(lambda w=w: model(w), criterion)[0], None


def rates(options):
    """Rates that differ by a factor of a million, against the same model with rates that are alike."""
    for event in EVENTS[: 1 if options.toy else None]:
        models = [tandem(event, spread, 32 if options.toy else options.states) for spread in (1e6, 1)]
        for criterion in (Discounted(0.99), Average()):
            builds = [partial(copy.copy, mdp) for mdp in models]
            free = [ours(build, criterion) for build in builds]
            yield f"{event}, {criterion}", *(seconds for seconds, _ in free)
            limits = [[expected("power") <= 0.6 * solution.measure("power")] for _, solution in free]
            limited = [ours(build, criterion, limits=own)[0] for build, own in zip(builds, limits)]
            yield f"{event}, {criterion}, a limit", *limited


def fleets(options):
    """Road networks over 20 years under one budget or two, against the whole LP by hand in SciPy's HiGHS."""
    horizon = Horizon(3 if options.toy else 20, 0.96)
    for kinds, segments in [(2, 30)] if options.toy else [(2, 50), (40, 3000), (40, 10**6), (3000, 3000)]:
        models, units = network(kinds, segments, options.seed)
        for bounds in ({"spend": 16 * segments}, {"spend": 16 * segments, "crew": segments}):
            name, limits = (
                f"{kinds:,} kinds, {segments:,}, {len(bounds)}",
                [each_period(n) <= bounds[n] for n in bounds],
            )
            fleet = partial(lpmdp.Fleet, models, units)
            seconds, plan = best_time(lambda f=fleet, limits=limits: lpmdp.solve(f(), horizon, limits=limits))
            theirs = None
            if kinds <= 40:
                theirs, objective = best_time(partial(whole_lp, models, units, horizon, bounds))
                agree(plan.objective, objective, 1e-6)
            yield f"{name}, solve", seconds, theirs
            yield f"{name}, allocate", best_time(partial(plan.allocate, units, 1))[0], None
            yield f"{name}, an episode", best_time(partial(plan.simulate, episodes=1, seed=0))[0], None


def uncertainty(workloads):
    """Worst cases against the plain solve of the same question."""
    for name, w in workloads({"garnet": 20_000, "grid": 40_000}):
        for criterion in (Discounted(w.discount), Horizon(50)):
            sets = ({"uncertainty": lpmdp.L1(0.1)}, {})
            yield f"{name}, L1, {criterion}", *(ours(partial(model, w), criterion, **own)[0] for own in sets)
    for name, w in workloads({"grid": 10_000}):
        sets = ({"uncertainty": lpmdp.Intervals(0.9 * w.P, (1.1 * w.P).minimum(1))}, {})
        yield f"{name}, intervals, Total", *(ours(partial(undiscounted, w), Total("goal"), **own)[0] for own in sets)
    for name, w in workloads({"garnet": 2000, "grid": 2500}):
        criterion, sets = Discounted(w.discount), ({"uncertainty": lpmdp.L1(0.02)}, {})
        limits = halfway(model(w), criterion, COSTS[:1])[1]
        yield f"{name}, L1, a limit", *(ours(partial(model, w), criterion, limits=limits, **own)[0] for own in sets)


def indices(options):
    """Whittle and Gittins indices of dense random arms, from arrays, against markovianbandit."""
    for n_states in [5] if options.toy else [5, 50, 1000, 3000]:
        for name, *calls in index_jobs(n_states, options.seed):
            (seconds, found), (theirs, rival) = map(best_time, calls)
            agree(found, rival, 1e-6)
            yield f"{n_states:,}, {name}", seconds, theirs


def criteria(workloads):
    """Each criterion on 100,000 states, without a limit and with one."""
    for name, w in workloads({"grid": 10**5, "queue": 10**5}):
        mdp = undiscounted(w)
        for criterion in (Discounted(0.999), Horizon(100), Total("goal"), Average()):
            seconds, free = ours(lambda mdp=mdp: mdp, criterion)
            yield f"{name}, {criterion}", seconds, None
            frugal = lpmdp.solve(mdp, criterion, minimize=expected("cost") + expected("c0"))
            limit = expected("c0") <= (free.measure("c0") + frugal.measure("c0")) / 2
            yield f"{name}, {criterion}, a limit", ours(lambda mdp=mdp: mdp, criterion, limits=[limit])[0], None


def million(workloads):
    """A million states, without a limit and with one."""
    for name, w in workloads({"garnet": 10**6, "grid": 10**6, "queue": 10**6}):
        mdp, criterion = model(w), Discounted(w.discount)
        yield name, ours(lambda mdp=mdp: mdp, criterion)[0], None
        yield (
            f"{name}, a limit",
            ours(lambda mdp=mdp: mdp, criterion, limits=halfway(mdp, criterion, COSTS[:1])[1])[0],
            None,
        )


def bandwidth(workloads):
    """One Bellman backup against merely reading as many bytes on all cores."""
    for name, w in workloads({"garnet": 200_000, "grid": 10**6, "inventory": 4000}):
        bellman, n = bellman_for(model(w).dynamics, w.discount), w.n_states
        arrays = np.ones(n), np.empty(n), np.empty(n, np.intp)
        size = w.P.data.nbytes + w.P.indices.nbytes + w.P.indptr.nbytes + w.r.nbytes + 28 * n
        parts = np.array_split(np.ones(size // 8, np.int64), threads())
        seconds = best_time(lambda bellman=bellman, w=w, arrays=arrays: bellman.backup(w.r, *arrays, 0))[0]
        yield f"{name}, {size / seconds / 1e9:.0f} GB/s", seconds, best_time(lambda p=parts: in_parallel(np.max, p))[0]


def first(workloads):
    """The first solve after installing, which compiles the kernels that it needs, in a new process."""
    jobs = {
        "garnet": [Discounted(0.99)],
        "grid": [Horizon(100), Total("goal")],
        "queue": [Discounted(0.999), Average()],
    }
    for name, w in workloads(dict.fromkeys(jobs, 20_000)):
        mdp = model(w) if name == "garnet" else undiscounted(w)
        for criterion in jobs[name]:
            yield f"{name}, {criterion}", first_solve(mdp, criterion, []), None
            if is_small(mdp.dynamics):  # nothing is compiled, so one job shows that this runs
                return
            limit = halfway(mdp, criterion, COSTS[:1])[1]
            yield f"{name}, {criterion}, a limit", first_solve(mdp, criterion, limit), None


def first_solve(mdp, criterion, limits):
    program = (
        "import pickle, sys, time, lpmdp; mdp, criterion, limits = pickle.load(sys.stdin.buffer); "
        "began = time.perf_counter(); lpmdp.solve(mdp, criterion, limits=limits); print(time.perf_counter() - began)"
    )
    with tempfile.TemporaryDirectory() as cache:
        job, environment = pickle.dumps((mdp, criterion, limits)), os.environ | {"NUMBA_CACHE_DIR": cache}
        return float(subprocess.check_output([sys.executable, "-c", program], input=job, env=environment))


def features(workloads):
    """Everything else that users call."""
    from features import asking, building, showing

    for size in (100, 20_000):
        for name, w in workloads({"garnet": size, "grid": size}):
            mdp, criterion = model(w), Discounted(0.95)
            with tempfile.TemporaryDirectory() as folder:
                calls = chain(
                    building(w, Path(folder)),
                    asking(mdp, criterion, halfway(mdp, criterion, COSTS[:1])[1]),
                    showing(mdp, criterion, Path(folder)),
                )
                for what, call in calls:
                    yield f"{name}, {w.n_states:,}, {what}", best_time(call)[0], None


SECTIONS = {
    section.__name__: section
    for section in (
        dp,
        lp,
        limits,
        storm,
        protocols,
        sweep,
        variables,
        periods,
        rates,
        uncertainty,
        fleets,
        indices,
        criteria,
        million,
        bandwidth,
        first,
        features,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--toy", action="store_true", help="tiny models, to see that everything runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shuffle", action="store_true", help="number the states at random")
    parser.add_argument("--states", type=int, default=10_000, help="the size of the models of sweep and rates")
    parser.add_argument("--only", choices=FAMILIES)
    options = parser.parse_args()
    if unknown := set(options.sections) - SECTIONS.keys():
        parser.error(f"no section {unknown.pop()!r}")
    peers.RUNS = 1 if options.toy else peers.RUNS

    def workloads(sizes):
        for name in (name for name in sizes if options.only in (None, name)):
            w = FAMILIES[name](36 if options.toy else sizes[name], options.seed)
            yield name, shuffled(w, options.seed) if options.shuffle else w

    for section in map(SECTIONS.get, options.sections or SECTIONS):
        print(f"{section.__name__}: {section.__doc__}")
        for name, mine, theirs in section(options if "options" in signature(section).parameters else workloads):
            versus = "" if theirs is None else f"  against {theirs:9.4f} s  {theirs / mine:7.2f}x"
            print(f"  {name:44} {mine:9.4f} s{versus}", flush=True)


if __name__ == "__main__":
    main()
