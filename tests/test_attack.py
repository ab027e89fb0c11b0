"""Every criterion and method, with and without limits, against enumeration in exact fractions."""

from collections import Counter

import attack
import pytest
from attack import FAMILIES, judge, run, trial

from lpmdp.backends import size
from lpmdp.bellman.compiled import CompiledBellman
from lpmdp.bellman.gauss_seidel import GaussSeidel
from lpmdp.bellman.topological import TopologicalIteration
from lpmdp.certify import Certifier
from lpmdp.dp import accelerations
from lpmdp.linalg.policy_system import COMPILED_SOLVERS
from lpmdp.linalg.solver_state import SolverState

BACKENDS = {
    "dense": {},
    "sparse": {"TINY_STATES": 0},
    "compiled": {"SMALL_STATES": 0, "MODEST_STATES": 0},
}


@pytest.mark.parametrize("first", range(0, 360, 120))
@pytest.mark.parametrize("backend", BACKENDS)
def test_no_answer_lies_outside_its_certificate(monkeypatch, backend, first):
    for name, value in BACKENDS[backend].items():
        monkeypatch.setattr(size, name, value)
    monkeypatch.setattr(attack, "SECONDS", None)
    outcomes, first = Counter(), first + 720 * list(BACKENDS).index(backend)
    for seed in range(first, first + 120):
        case, options, extreme = trial(seed)
        outcome = judge(case, **options)
        assert extreme or outcome != "refused", f"seed {seed}"
        outcomes[outcome] += 1
    assert outcomes["solved"] > 80


@pytest.mark.parametrize("first", range(1, len(COMPILED_SOLVERS)))
def test_nor_with_any_linear_solver_and_every_acceleration(monkeypatch, first):
    """Tiny models need neither, so each solver is put first in turn, and every round counts as slow."""
    calls = Counter()

    def counted(name, function):
        def call(*arguments):
            result = function(*arguments)
            calls[name] += name != "solver" or result is not None
            return result

        return call

    options = list(COMPILED_SOLVERS)
    options[first] = options[first]._replace(set_up=counted("solver", options[first].set_up))
    monkeypatch.setattr(CompiledBellman, "linear_solvers", options)
    monkeypatch.setattr(SolverState, "first_solver", first)
    for name, value in BACKENDS["compiled"].items():
        monkeypatch.setattr(size, name, value)
    monkeypatch.setattr(accelerations, "_SLOW", -1.0)
    monkeypatch.setattr(accelerations, "MANY_ROUNDS", 1)
    restart = counted("restart", accelerations._shortest_path_restart)
    monkeypatch.setattr(accelerations, "_shortest_path_restart", restart)
    monkeypatch.setattr(TopologicalIteration, "sweep", counted("topological", TopologicalIteration.sweep))
    monkeypatch.setattr(GaussSeidel, "sweep", counted("sweep", GaussSeidel.sweep))
    monkeypatch.setattr(attack, "SECONDS", None)
    for seed in range(3000 + 200 * first, 3100 + 200 * first):
        case, options, extreme = trial(seed)
        assert judge(case, **options) != "refused" or extreme, f"seed {seed}"
    assert len(+calls) == 4, calls


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("family", [family for family in FAMILIES[1:] if not family.startswith("large")])
def test_no_verdict_remedy_or_occupancy_is_false(monkeypatch, backend, family):
    for name, value in BACKENDS[backend].items():
        monkeypatch.setattr(size, name, value)
    monkeypatch.setattr(attack, "SECONDS", None)
    first = 120 * list(BACKENDS).index(backend)
    for seed in range(first, first + 60):
        numbers, outcome = run(family, seed)
        assert numbers == "extreme" or outcome not in ("refused", "unproven"), f"seed {seed}"


@pytest.mark.parametrize("family", [family for family in FAMILIES if family.startswith("large")])
def test_an_enlarged_model_has_the_same_answers(monkeypatch, family):
    monkeypatch.setattr(attack, "SIZES", (160, 1100, 3200))
    monkeypatch.setattr(attack, "SECONDS", None)
    for seed in range(20):
        assert run(family, seed)[1] not in ("refused", "unproven"), f"seed {seed}"


@pytest.mark.filterwarnings("error")
def test_a_diverging_extrapolation_leaves_no_infinite_values(monkeypatch):
    monkeypatch.setattr(attack, "SECONDS", None)
    assert run("large-edge", 20009) == ("ordinary", "infeasible")


def test_a_limit_at_the_least_attainable_level_does_not_inflate_its_price(monkeypatch):
    """The dual is flat there, and a huge price would drown the bound in rounding."""
    prices, check = [], Certifier.check

    def recorded(self, candidate):
        prices.extend(abs(candidate.prices))
        return check(self, candidate)

    monkeypatch.setattr(attack, "SECONDS", None)
    monkeypatch.setattr(Certifier, "check", recorded)
    assert run("large-solve", 20050) == ("ordinary", "solved")
    assert max(prices) < 1e6


def test_a_policy_that_had_a_memory_keeps_the_probabilities_that_were_proven(monkeypatch):
    monkeypatch.setattr(attack, "SECONDS", None)
    assert run("periods-edge", 5753) == ("extreme", "solved")
