"""The ranks' answers against those of one process."""

import pickle
import runpy
from functools import cache
from pathlib import Path

import cases
import numpy as np
import pytest
from launching import launch, needs_mpi

import lpmdp
from lpmdp import Discounted, InfeasibleError, Policy, distributed

pytestmark = needs_mpi

EXAMPLES = Path(__file__).parents[2] / "examples"
SEEDS = [*range(13), *range(14, 24), 46, 91, 141, 189, 230, 263, 282, 378, 1028, 1042, 1073, 1078]


@pytest.fixture(scope="module", params=[1, 2, 3])
def answers(request, tmp_path_factory):
    """For each rank, its answer to each question."""
    folder = tmp_path_factory.mktemp("answers")
    job = launch(request.param, cases.__file__, folder, *SEEDS)
    assert job.returncode == 0 and not job.stderr, job.stderr
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(request.param)]


@cache
def alone(seed):
    case = cases.case(seed)
    try:
        return lpmdp.solve(case.whole(), case.criterion, **case.question)
    except InfeasibleError as error:
        return error


def test_ranks_agree_with_one_process(answers):
    for seed in SEEDS:
        seen = [answer[seed] for answer in answers]
        if isinstance(expected := alone(seed), InfeasibleError):
            for error in seen:
                assert type(error) is InfeasibleError and error.clash == expected.clash, seed
                assert error.relaxations == pytest.approx(expected.relaxations, rel=1e-6), seed
        else:
            assert not isinstance(seen[0], Exception), (seed, seen[0])
            check_shared(seen)
            check_optimum(seen[0], expected)
            check_policy(seen[0], expected)
    assert {type(alone(seed)) for seed in SEEDS} == {InfeasibleError, lpmdp.Solution}


def check_shared(seen):
    """The totals are the same everywhere, and the parts make up the whole."""
    first, whole = seen[0], seen[0]["whole"]
    for other in seen[1:]:
        assert other["whole"] is None
        assert all(other[name] == first[name] for name in ("objective", "certificate", "fuel", "text"))
    assert [state for answer in seen for state in answer["part"].states] == list(whole.states)
    for name, axis in (("values", -1), ("occupancy", -2), ("probabilities", -2)):
        joined = np.concatenate([getattr(answer["part"], name) for answer in seen], axis)
        assert np.array_equal(joined, getattr(whole, name))


def check_optimum(answer, expected):
    certificate, sign = answer["certificate"], expected.question.sign
    # A limit may be exceeded within its tolerance, and that is worth its price.
    leeway = sum(2e-9 * np.abs(limit.price * limit.bound).sum() for limit in map(as_arrays, expected.limits.values()))
    assert abs(answer["objective"] - expected.objective) <= certificate.gap + expected.certificate.gap + leeway
    assert sign * (certificate.bound - expected.objective) >= -expected.certificate.gap - leeway
    assert certificate.gap <= 1e-7 * max(np.abs(expected.values).max(), 1)
    if not expected.limits:
        error = np.abs(answer["whole"].values - expected.values).max()
        assert error <= certificate.value_error + expected.certificate.value_error

    # The prices are right if paying them for the limits leaves the optimum as it is.
    elif not any(limit.each_period for limit in expected.question.limits.values()):
        priced = expected.question.objective
        for name, limit in expected.question.limits.items():
            priced -= answer["limits"][name].price * (limit.quantity - limit.bound)
        sense = {"maximize" if sign > 0 else "minimize": priced}
        free = lpmdp.solve(expected.mdp, expected.criterion, start=expected.start, **sense)
        assert free.objective == pytest.approx(expected.objective, rel=1e-6, abs=1e-6)


def as_arrays(limit):
    return type(limit)(limit.relation, *map(np.asarray, (limit.value, limit.bound, limit.slack, limit.price)))


def check_policy(answer, expected):
    """What is reported of the policy is what one process finds for it."""
    whole, mdp = answer["whole"], expected.mdp
    policy = Policy.from_pair_probabilities(mdp, whole.pair_probabilities)
    found = lpmdp.evaluate(mdp, policy, expected.criterion, start=expected.start)
    assert np.array_equal(whole.pair_state, mdp.pair_state) and np.array_equal(whole.pair_action, mdp.pair_action)
    assert whole.occupancy == pytest.approx(found.occupancy, rel=1e-7, abs=1e-8)
    assert whole.values == pytest.approx(found.values_of("reward"), abs=2 * answer["certificate"].value_error + 1e-9)
    assert answer["fuel"] == pytest.approx(found.measure("fuel"), rel=1e-8)
    for name, limit in expected.question.limits.items():
        used = found.measure(lpmdp.each_period(limit.quantity) if limit.each_period else limit.quantity)
        assert answer["limits"][name].value == pytest.approx(used, rel=1e-8, abs=0)
        over = {"<=": 1, ">=": -1, "==": np.sign(used - np.asarray(limit.bound))}[limit.relation]
        assert (over * (used - np.asarray(limit.bound)) <= 2e-9 * np.abs(limit.bound)).all()
    if isinstance(expected.criterion, Discounted):
        assert len(policy.randomised_states) <= len(expected.limits)


def test_the_example_prints_the_optimum():
    job = launch(2, EXAMPLES / "several_machines.py")
    assert job.returncode == 0, job.stderr
    source = (EXAMPLES / "several_machines.py").read_text().partition("model = ")[0]
    exec(source, names := {})
    block = names["block"](range(names["N"]))
    mdp = lpmdp.MDP.from_pairs(block.transitions, block.state_index, block.action_index, metrics=block.metrics)
    plan = lpmdp.solve(mdp, Discounted(0.99), limits=[lpmdp.expected("replacements") <= 0.5], start=0)
    assert f"Objective: {plan.objective:.6g}" in job.stdout and "on 2 ranks" in job.stdout
    assert plan.limits["replacements"].price < 0


def test_the_benchmark_solves_the_same_models_on_any_number_of_ranks():
    script = EXAMPLES / "benchmarks" / "distributed.py"
    for make, _ in runpy.run_path(str(script))["MODELS"].values():
        whole, late = make(2500, range(2500)), make(2500, range(1234, 2500))
        assert isinstance(late, distributed.Block)
        assert (whole.transitions[-len(late.rewards) :] != late.transitions).nnz == 0
        assert np.array_equal(whole.rewards[-len(late.rewards) :], late.rewards)
