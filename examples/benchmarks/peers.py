"""What users would run in place of lpmdp. Each function returns the peer's best time and its answer."""

import time
import warnings

import numpy as np
import scipy.sparse as sp

PATIENCE = 30.0  # seconds; a solver that needs more counts as taking this long
RUNS = 4


def best_time(run, prepare=tuple):
    """The least time of a few runs, which stop once they have taken three seconds, and the last result."""
    times = []
    while len(times) < RUNS and sum(times) < 3:
        arguments, began = prepare(), time.perf_counter()
        result = run(*arguments)
        times.append(time.perf_counter() - began)
    return min(times), result


def quantecon(w, scale):
    """The fastest of three settings, with values as accurate as lpmdp's default."""
    from quantecon.markov import DiscreteDP

    problem = DiscreteDP(w.r, sp.csr_matrix(w.P), w.discount, w.s, w.a)
    problem.solve("mpi", max_iter=1)  # compiles its kernels
    settings = [{"method": "mpi", "k": k, "epsilon": 2e-8 * scale, "max_iter": 10**6} for k in (20, 100)]
    settings += [] if w.fill_in else [{"method": "pi"}]
    runs = [best_time(lambda setting=setting: problem.solve(**setting).v) for setting in settings]
    return min(runs, key=lambda run: run[0])


def textbook_lp(w, bounds, **solver):
    """The dual LP as one would write it in CVXPY. The answer is ``None`` if the solver gives up."""
    import cvxpy as cp

    def run():
        flow = cp.Variable(len(w.r), nonneg=True)
        leaving = sp.csr_array((np.ones(len(w.r)), (w.s, np.arange(len(w.r)))))
        constraints = [(leaving - w.discount * w.P.T) @ flow == w.start]
        constraints += [] if bounds is None else [w.costs @ flow <= bounds]
        problem = cp.Problem(cp.Maximize(w.r @ flow), constraints)
        try:
            with warnings.catch_warnings(action="ignore"):
                problem.solve(**solver)
        except (cp.SolverError, ValueError):
            return None
        return problem.value if problem.status == cp.OPTIMAL else None

    seconds, objective = best_time(run)
    return (PATIENCE, None) if objective is None else (seconds, objective)


def highs(w, bounds=None):
    """The faster of HiGHS's interior-point and simplex methods."""
    first = textbook_lp(w, bounds, solver="HIGHS", highs_options={"solver": "ipm", "time_limit": PATIENCE})
    second = textbook_lp(w, bounds, solver="HIGHS", highs_options={"solver": "simplex", "time_limit": first[0]})
    return min(first, second, key=lambda run: run[0])


def clarabel(w, bounds):
    return textbook_lp(w, bounds, solver="CLARABEL", time_limit=PATIENCE)


def storm(path, formula):
    """The times of reading a DRN file and of checking a formula in Storm's sound mode, and the answer."""
    import stormpy.environments

    reading, model = best_time(lambda: stormpy.build_model_from_drn(str(path)))
    environment, query = stormpy.environments.sound(), stormpy.parse_properties(formula)[0]
    environment.modelchecker().multi().precision = stormpy.Rational("1/1000000")
    settings = {"environment": environment, "only_initial_states": True}
    solving, result = best_time(lambda: stormpy.model_checking(model, query, **settings))
    return reading, solving, result.get_value(model.initial_states[0])


def storm_reading(path):
    """The time of reading a UMB file, or the files of `write_explicit`, and the number of transitions found."""
    import stormpy

    if path.suffix == ".umb":
        seconds, model = best_time(lambda: stormpy.build_model_from_umb(path))
    else:
        labels, rewards = path.with_suffix(".lab"), path.with_suffix(".trew")
        seconds, model = best_time(lambda: stormpy.build_model_from_explicit(path, labels, transition_rewards=rewards))
    return seconds, model.nr_transitions


def write_explicit(mdp, metric, path):
    """Writes Storm's ``.tra``, ``.lab`` and ``.trew``, which lpmdp only reads, for a model with no terminal state."""
    entries = mdp.transitions.tocoo()
    state = mdp.pair_state[entries.row]
    choice = entries.row - mdp.pair_state.searchsorted(state)
    keys = [f"{s} {c} {t}" for s, c, t in zip(state.tolist(), choice.tolist(), entries.col.tolist())]
    paid = mdp.metrics[metric][entries.row].tolist()
    path.write_text("mdp\n" + "".join(f"{key} {p!r}\n" for key, p in zip(keys, entries.data.tolist())))
    path.with_suffix(".trew").write_text("".join(f"{key} {amount!r}\n" for key, amount in zip(keys, paid) if amount))
    labels = {"init": mdp.start > 0, **mdp.labels}
    marked = np.flatnonzero(np.any(list(labels.values()), axis=0))
    rows = (f"{s} {' '.join(name for name, mask in labels.items() if mask[s])}\n" for s in marked)
    path.with_suffix(".lab").write_text(f"#DECLARATION\n{' '.join(labels)}\n#END\n{''.join(rows)}")
    return path


def induction(matrices, rewards, discount):
    """Backward induction as one would write it, for states that have equally many actions."""
    states = np.arange(matrices[0].shape[1])
    values, policy = np.zeros((len(matrices) + 1, len(states))), np.empty((len(matrices), len(states)), int)
    for t in reversed(range(len(matrices))):
        q = (rewards + matrices[t] @ (discount * values[t + 1])).reshape(len(states), -1)
        policy[t] = q.argmax(axis=1)
        values[t] = q[states, policy[t]]
    return values, policy
