"""Proofs in files."""

import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse as sp
from questions import CRITERIA, binding_limit, model

import lpmdp
from lpmdp import MDP, Horizon, ModelError, ProofError, Total, expected, probability, read_proof, solve, verify


def questions():
    for criterion in CRITERIA:
        mdp = model(criterion, 9)
        yield mdp, criterion, {}
        yield mdp, criterion, {"limits": binding_limit(mdp, criterion)}
    pits = lpmdp.gallery.gridworld()
    yield pits, Total(), {"limits": [probability("pit") <= 0]}
    ring = MDP.from_pairs(
        np.eye(3)[[1, 2, 0, 0]], [0, 0, 1, 2], [0, 1, 0, 0], [2, 1, 0, 0], labels={"hit": [1]}, start=0
    )
    yield ring, Horizon(6), {"limits": [probability("hit") <= 0.5]}


QUESTIONS = list(questions())


@pytest.mark.parametrize(("mdp", "criterion", "question"), QUESTIONS)
def test_a_stored_proof_gives_the_same_certificate_and_policy(mdp, criterion, question, tmp_path):
    solution, path = solve(mdp, criterion, **question), tmp_path / "PROOF.NPZ"
    lpmdp.write_result(solution, path)
    assert verify(mdp, criterion, read_proof(path), **question) == verify(mdp, criterion, solution.proof, **question)
    for found, wanted in zip(lpmdp.read_policy(mdp, path).layers.flat, solution.policy.layers.flat, strict=True):
        assert (found.pair_probabilities == wanted.pair_probabilities).all()
    with pytest.raises(ModelError, match="does not fit"):
        lpmdp.read_policy(model(criterion, 21), path)


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
@pytest.mark.parametrize("bound", [0, 1e-3])
def test_a_stored_proof_of_infeasibility(criterion, bound, tmp_path):
    mdp, limits = model(criterion, 9), [expected("use") <= bound]
    with pytest.raises(lpmdp.InfeasibleError) as error:
        solve(mdp, criterion, limits=limits)
    lpmdp.write_result(error.value, tmp_path / "none.npz")
    proof = read_proof(tmp_path / "none.npz")
    assert verify(mdp, criterion, proof, limits=limits, exact=True).upper == -np.inf
    with pytest.raises(ProofError):
        verify(mdp, criterion, proof, limits=binding_limit(mdp, criterion))


@pytest.mark.parametrize(("mdp", "criterion", "question"), QUESTIONS)
def test_states_actions_and_limits_are_matched_by_name(mdp, criterion, question, tmp_path):
    limits = {"first": question["limits"][0], "second": expected("reward") <= 100} if question else {}
    solution = solve(mdp, criterion, limits=limits)
    lpmdp.write_result(solution, tmp_path / "proof.npz")
    old = np.random.default_rng(1).permutation(mdp.n_states)
    live = ~mdp.terminal[mdp.pair_state]
    shuffled = MDP.from_pairs(
        mdp.transitions[:, old] + sp.csr_array(np.eye(mdp.n_states)[old.argsort()[mdp.pair_state]] * ~live[:, None]),
        old.argsort()[mdp.pair_state],
        mdp.n_actions - 1 - mdp.pair_action,
        metrics={name: values * live for name, values in mdp.metrics.items()},
        states=[mdp.states[state] for state in old],
        actions=list(mdp.actions)[::-1],
        labels={name: mask[old] for name, mask in mdp.labels.items()},
        terminal=mdp.terminal[old],
        start=mdp.start[old],
    )
    found = verify(shuffled, criterion, read_proof(tmp_path / "proof.npz"), limits=dict(reversed(limits.items())))
    assert (found.lower, found.upper) == pytest.approx((solution.objective,) * 2, rel=1e-9)
    policy = lpmdp.read_policy(shuffled, tmp_path / "proof.npz")
    assert lpmdp.evaluate(shuffled, policy, criterion).measure("reward") == pytest.approx(solution.objective)


def test_a_refusal_says_what_the_proof_was_made_for():
    mdp, criterion, question = QUESTIONS[1]
    proof = solve(mdp, criterion, **question).proof
    with pytest.raises(ProofError, match=r"made to maximize reward under Discounted\(0.9\) from .*subject to use <="):
        verify(mdp, criterion, proof)
    with pytest.raises(ProofError, match="other states or actions: 9 states and 27 pairs"):
        verify(model(criterion, 12), criterion, proof, **question)


def test_each_kind_of_file_is_named(tmp_path):
    mdp, criterion, _ = QUESTIONS[0]
    lpmdp.write(mdp, tmp_path / "model.npz")
    lpmdp.write_result(solve(mdp, criterion), tmp_path / "proof.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "proof.npz").read_bytes()[:-30])
    (tmp_path / "plan.csv").write_text("state,action\n")
    for call, words in [
        (lambda: read_proof(tmp_path / "model.npz"), "holds a model"),
        (lambda: lpmdp.read(tmp_path / "proof.npz"), "holds a proof"),
        (lambda: read_proof(tmp_path / "plan.csv"), "not a proof"),
        (lambda: read_proof(tmp_path / "cut.npz"), "not a whole .npz"),
        (lambda: read_proof(tmp_path / "missing.npz"), "Cannot read"),
        (lambda: lpmdp.write_result(lpmdp.evaluate(mdp, [0] * 9, criterion), tmp_path / "x.npz"), "has none"),
        (lambda: verify(mdp, criterion, tmp_path / "proof.npz"), "read_proof"),
    ]:
        with pytest.raises(ModelError, match=words):
            call()


def stored(solution, path):
    lpmdp.write_result(solution, path)
    arrays = dict(np.load(path))
    return json.loads(arrays.pop("lpmdp").tobytes()), arrays


def store(header, arrays, path):
    np.savez(path, lpmdp=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    header, arrays = stored(solve(*QUESTIONS[0][:2]), tmp_path / "proof.npz")
    store(header | {"version": 3}, arrays, tmp_path / "proof.npz")
    with pytest.raises(ModelError, match="Upgrade"):
        read_proof(tmp_path / "proof.npz")


def places(record):
    for key, value in record.items() if isinstance(record, dict) else enumerate(record):
        yield record, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.parametrize(("mdp", "criterion", "question"), QUESTIONS)
def test_a_damaged_proof_is_refused_or_still_true(mdp, criterion, question, tmp_path):
    solution, path, rng = solve(mdp, criterion, **question), tmp_path / "proof.npz", np.random.default_rng(0)
    damage = [
        lambda a: a[:-1],
        lambda a: a[:0],
        lambda a: a[::-1],
        lambda a: np.stack([a, a]),
        lambda a: np.array(a.sum()),
        lambda a: np.zeros_like(a),
        lambda a: a * 1e300,
        lambda a: a * np.int64(2**40),
        lambda a: a - 1.5 * a,
        lambda a: a + np.nan,
    ]
    for _ in range(80):
        header, arrays = stored(solution, path)
        if rng.random() < 0.5:
            name = rng.choice(list(arrays))
            with np.errstate(all="ignore"):
                arrays[name] = damage[rng.integers(len(damage))](arrays[name])
        else:
            record, key = (found := list(places(header["proof"])))[rng.integers(len(found))]
            record[key] = [None, [], -1, 10**30, 0.5, np.nan, "hit", "infeasible", rng.choice(list(arrays))][
                rng.integers(9)
            ]
        store(header, arrays, path)
        with suppress(ModelError, ProofError):
            found = verify(mdp, criterion, read_proof(path), **question)
            assert (found.lower, found.upper) == pytest.approx((solution.objective,) * 2, rel=1e-7)
        with suppress(ModelError):
            lpmdp.read_policy(mdp, path)


def test_checking_exactly_loads_no_solver(tmp_path):
    mdp, criterion = model(Total(), 9), Total()
    lpmdp.write(mdp, tmp_path / "model.npz")
    lpmdp.write_result(solve(mdp, criterion), tmp_path / "proof.npz")
    code = """
import sys, lpmdp
lpmdp.verify(lpmdp.read("model.npz"), lpmdp.Total(), lpmdp.read_proof("proof.npz"), exact=True)
solvers = "numba", "highspy", "cvxpy", "lpmdp.dp", "lpmdp.graph", "lpmdp.formulations", "lpmdp.reductions"
print(sorted(name for name in sys.modules if name.startswith(solvers)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path).stdout == "[]\n"
