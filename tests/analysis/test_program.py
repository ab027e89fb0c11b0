import itertools
import re
import shutil
import subprocess

import cvxpy as cp
import highspy
import numpy as np
import pytest
from exact import KINDS, random_case

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, each_period, expected, formulate, gallery, solve


def optimum_of(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    optimum, text = highs.getObjectiveValue(), path.read_text()
    assert "OBJSENSE" not in text and "RHS objective" not in text  # GLPK refuses the one, and negates the other
    if glpk := shutil.which("glpsol"):
        form, answer = "--freemps" if path.suffix == ".mps" else "--lp", path.with_suffix(".sol")
        subprocess.run([glpk, form, path, "--write", answer], check=True, capture_output=True)
        assert float(re.search(r"^s bas .* f f (\S+)$", answer.read_text(), re.M)[1]) == pytest.approx(
            optimum, abs=1e-6
        )
    return -optimum if text.startswith("* The objective is negated") else optimum


def judge(case, folder):
    try:
        best = solve(case.mdp, case.criterion, **case.question)
    except lpmdp.LpmdpError:
        return False
    objective = pytest.approx(best.objective, abs=1e-7)
    for form in ("primal", "dual"):
        program = formulate(case.mdp, case.criterion, form=form, **case.question)
        assert program.problem.solve(cp.HIGHS) == objective and program.solve().objective == objective
        for name in ("model.lp", "model.mps"):
            program.write(folder / name)
            assert optimum_of(folder / name) == objective
        assert "subject to" in str(program)
    try:
        plan = program.solve(constraints=[cp.sum(program.occupancy) >= 0])
    except lpmdp.UnsupportedError as error:
        assert "coin toss" in str(error) and case.limits
        return False
    assert plan.objective == objective and plan.certificate.kind == "solver"
    assert float(case.exact.earned(plan.policy, case.objective)) == objective
    for name, limit in case.question["limits"].items():
        assert program.expression(limit.quantity).value == pytest.approx(plan.limits[name].value, abs=1e-7)
    return True


@pytest.mark.parametrize("kind", KINDS)
def test_both_forms_and_their_files_have_the_optimum(kind, tmp_path):
    assert sum(judge(random_case(seed, kind, seed % 3), tmp_path) for seed in range(10)) >= 3


@pytest.mark.parametrize(
    ("mdp", "criterion", "name"),
    [
        (gallery.maintenance(6), Discounted(0.9), "downtime"),
        (gallery.maintenance(6), Horizon(8, 0.9, {"cost": range(6)}), "downtime"),
        (gallery.queue(5), Average(), "length"),
        (gallery.gambler(10, heads=0.6), Total(), "bets"),
    ],
)
def test_added_terms(mdp, criterion, name):
    bound = (solve(mdp, criterion).measure(name) + solve(mdp, criterion, minimize=name).objective) / 2
    limited, free = solve(mdp, criterion, limits=[expected(name) <= bound]), formulate(mdp, criterion)
    assert free.solve(constraints=[free.expression(name) <= bound]).objective == pytest.approx(limited.objective)
    assert free.solve().objective == pytest.approx(solve(mdp, criterion).objective), "what was added did not last"

    for limit in (expected(name) <= bound, expected(name) == bound):
        program = formulate(mdp, criterion, limits=[limit])
        capped = program.solve(constraints=[program.occupancy <= 1000])
        assert capped.limits[name].price == pytest.approx(limited.limits[name].price)
        spread = program.solve(cp.Maximize(cp.sum(cp.entr(program.occupancy))))
        flow = spread.pair_occupancy[spread.pair_occupancy > 0]
        assert spread.objective == pytest.approx(-flow @ np.log(flow)) and spread.method == "Clarabel"
        assert spread.measure(name) <= bound * (1 + 1e-9) and "added objective" in str(spread)
    near = program.solve(cp.Minimize(cp.sum_squares(program.occupancy - limited.pair_occupancy)))
    assert near.pair_occupancy == pytest.approx(limited.pair_occupancy, abs=1e-3)


def test_a_limit_of_zero_holds_exactly_with_a_cone():
    mdp = MDP.from_pairs([[1.0]] * 3, [0] * 3, range(3), [1, 2, 3], metrics={"risk": [0, 0, 1]}, start=0)
    program = formulate(mdp, Discounted(0.5), limits=[expected("risk") <= 0])
    plan = program.solve(cp.Minimize(cp.sum_squares(program.occupancy)))
    assert plan.policy[0] == pytest.approx({0: 0.5, 1: 0.5})


def test_periods_are_undiscounted_in_a_discounted_horizon():
    shop, criterion = gallery.inventory(5, demand=2.0), Horizon(3, 0.8)
    best, program = solve(shop, criterion, limits=[each_period("stockout") <= 0.1]), formulate(shop, criterion)
    plan = program.solve(constraints=[program.expression(each_period("stockout")) <= 0.1])
    assert plan.objective == pytest.approx(best.objective) and program.occupancy.shape == (3, shop.n_pairs)


def test_approximate_values_bound_the_optimum():
    mdp, criterion = gallery.maintenance(8), Discounted(0.9)
    program, best = formulate(mdp, criterion, form="primal"), solve(mdp, criterion)
    plan = program.solve(constraints=[program.values == np.vander(np.arange(8.0), 2) @ cp.Variable(2)])
    assert plan.certificate.bound < best.objective <= plan.objective + 1e-9
    assert plan.objective == pytest.approx(lpmdp.evaluate(mdp, plan.policy, criterion).measure("cost"))


@pytest.mark.parametrize("name", ["model.lp", "model.mps"])
@pytest.mark.parametrize(("sense", "optimum"), [("maximize", 9), ("minimize", 7)])
def test_a_constant_in_an_exported_objective(tmp_path, name, sense, optimum):
    mdp = MDP.from_arrays([np.eye(1)] * 2, [[1, 2]])
    for form in ("primal", "dual"):
        formulate(mdp, Discounted(0.5), form=form, **{sense: expected("reward") + 5}).write(tmp_path / name)
        assert optimum_of(tmp_path / name) == pytest.approx(optimum)


def test_names_that_a_file_cannot_hold(tmp_path):
    mdp = MDP.from_arrays(np.eye(3)[:, None], [1, 2, 3], states=["a b", "a-b", "양호\n"], actions=["e1"])
    for name in ("model.LP", "model.mps"):
        formulate(mdp, Discounted(0.5)).write(tmp_path / name)
        assert optimum_of(tmp_path / name) == pytest.approx(4)


def test_refusals(tmp_path):
    program = formulate(gallery.forest(), Discounted(0.9))
    x = program.occupancy
    for error, words, call in [
        (lpmdp.InfeasibleError, "added constraints", lambda: program.solve(constraints=[x <= 0.1])),
        (lpmdp.ModelError, "not convex", lambda: program.solve(cp.Maximize(cp.sum_squares(x)))),
        (lpmdp.ModelError, "Maximize", lambda: program.solve(cp.sum(x))),
        (lpmdp.ModelError, "not a CVXPY constraint", lambda: program.solve(constraints=[expected("reward") <= 1])),
        (lpmdp.ModelError, ".mps", lambda: program.write(tmp_path / "model.txt")),
        (lpmdp.UnsupportedError, "primal", lambda: program.values),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("scale", [None, 1e-12, -1.0])
@pytest.mark.parametrize("seed", range(4))
def test_the_bound_with_integer_terms_holds_and_is_reached(seed, scale):
    """At most two states may play each of the first two actions. A large common reward hides the differences."""
    mdp = gallery.garnet(6, 3, 3, seed=seed)
    mdp = mdp.replace(metrics={"reward": mdp.metrics["reward"] + 1000})
    program, used = formulate(mdp, Discounted(0.9), start=0), cp.Variable(mdp.n_pairs, boolean=True)
    added = [program.occupancy <= 10 * used, *(cp.sum(used[mdp.pair_action == a]) <= 2 for a in (0, 1))]
    moves, rewards = mdp.transitions.toarray(), mdp.metrics["reward"]
    best = max(
        np.linalg.solve(np.eye(6) - 0.9 * moves[pairs], rewards[pairs])[0]
        for actions in itertools.product(range(3), repeat=6)
        if max(actions.count(0), actions.count(1)) <= 2
        for pairs in [3 * np.arange(6) + actions]
    )
    factor = scale or 1.0
    objective = scale and (cp.Maximize if scale > 0 else cp.Minimize)(scale * program.expression("reward"))
    solution = program.solve(objective, added)
    assert solution.objective / factor == pytest.approx(best, rel=1e-8)
    assert best * (1 - 1e-12) <= solution.certificate.bound / factor <= best * (1 + 2e-8)


def test_the_bound_holds_when_a_solver_stops_early(monkeypatch):
    from lpmdp.lp import solvers

    mdp = MDP.from_pairs([[1.0]] * 3, [0, 0, 0], [0, 1, 2], [1, 2, 3])
    program = formulate(mdp, Discounted(0.5))
    x, answers = program.occupancy, 0
    objective, best = cp.Maximize(cp.sum(cp.entr(x)) + x[0]), 2 * np.log((np.e + 2) / 2)
    for iterations in range(1, 15):
        monkeypatch.setitem(solvers._CLARABEL, "max_iter", iterations)
        try:
            solution = program.solve(objective)
        except lpmdp.ConvergenceError:
            continue
        answers += 1
        assert solution.objective - 1e-9 <= best <= solution.certificate.bound + 1e-9
    assert 0 < answers < 14


def test_integers_with_cones_are_refused():
    program = formulate(gallery.forest(), Discounted(0.9))
    with pytest.raises(lpmdp.UnsupportedError, match="linear"):
        program.solve(cp.Minimize(cp.norm(program.occupancy)), [program.occupancy <= cp.Variable(6, integer=True)])


def test_a_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    def lines(*arguments):
        yield "Maximize"
        raise OSError(28, "No space left on device")

    (path := tmp_path / "forest.lp").write_text("old")
    monkeypatch.setattr("lpmdp.lp.export.lp_file", lines)
    with pytest.raises(lpmdp.ModelError, match="No space"):
        formulate(gallery.forest(), Discounted(0.9)).write(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
