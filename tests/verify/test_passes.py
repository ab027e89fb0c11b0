"""The checker's passes over a matrix: NumPy and the compiled loops, each against exact fractions."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from questions import CRITERIA, binding_limit, model

from lpmdp import MDP, Discounted, Horizon, each_period, expected, solve, verify
from lpmdp.backends import blocks, size
from lpmdp.model.communicator import SINGLE_PROCESS
from lpmdp.question import ask
from lpmdp.verify import check
from lpmdp.verify.arithmetic import Arithmetic, Exact
from lpmdp.verify.problem import Problem
from lpmdp.verify.proof import Proof
from lpmdp.verify.transitions import Transitions


@pytest.fixture(params=["numpy", "compiled", "numpy, shared", "compiled, shared"])
def both(request, monkeypatch):
    """The same awkward rows in float64 and in fractions: short, wide, consecutive, empty and nearly absorbing."""
    if "compiled" in request.param:
        monkeypatch.setattr(size, "SMALL_STATES", 0)
        monkeypatch.setattr(blocks, "THREADED_ENTRIES", 50)
    rng, n = np.random.default_rng(0), 30
    rows = rng.random((3 * n, n)) ** 8 * (rng.random((3 * n, n)) < rng.choice([0.1, 0.3, 0.8, 1.0], (3 * n, 1)))
    rows[np.arange(3 * n), np.arange(3 * n) // 3] += rng.choice([1e-3, 1e12], 3 * n)
    matrix = sp.csr_array(rows / rows.sum(axis=1, keepdims=True))
    mdp = MDP.from_pairs(matrix, np.arange(3 * n) // 3, np.arange(3 * n) % 3, rng.random(3 * n), terminal=[4])
    if "shared" in request.param:
        structure, *rest = mdp.__getstate__()
        number = np.where(mdp.pair_state == 4, 12, rng.integers(12, size=3 * n))  # row 12 is empty
        mdp.__setstate__(
            (replace(structure, dynamics=replace(mdp.dynamics, stored=mdp.transitions[:13], row_number=number)), *rest)
        )
    return [Problem(ask(mdp), Discounted(0.5), Proof("optimal"), kind()).moves for kind in (Arithmetic, Exact)]


@pytest.mark.parametrize("discount", [0.0, 0.9, 1 - 1e-12, 1.0])
@pytest.mark.parametrize("scales", [[1.0], [1e-305], [1e15, 1.0, 1e-15]], ids=["plain", "underflowing", "long"])
def test_an_advantage_is_rounded_up_and_only_a_little(both, discount, scales):
    floats, fractions = both
    rng, numbers = np.random.default_rng(1), fractions.arithmetic.numbers
    values = np.squeeze(np.array(scales)[:, None] * (1e6 + rng.integers(-2, 3, (len(scales), floats.n_states))))
    reward = rng.normal(size=len(floats.state)) * scales[-1]
    exact = fractions.advantages(numbers(reward), numbers(values), Fraction(discount))
    size = floats.advantage_terms(reward, values, discount)[1]
    upper = floats.advantages(reward, values, discount)
    assert (numbers(upper) >= exact).all()
    assert (numbers(upper) - exact <= 1e-13 * size).all()
    signs = floats.advantages(reward, values, discount, sign_only=True)
    assert (numbers(signs) >= exact).all() and ((signs == upper) | (signs < 0)).all()


def test_the_other_passes_agree_with_fractions(both):
    floats, fractions = both
    rng, numbers, n = np.random.default_rng(2), fractions.arithmetic.numbers, floats.n_states
    values, flow, labels = rng.random(n), rng.random(len(floats.state)), rng.integers(-1, 9, n)
    matrix = np.zeros((len(flow), n))
    for row, (begin, end) in enumerate(zip(floats.begins, floats.ends)):
        matrix[row, floats.targets[begin:end]] = floats.probabilities[begin:end]
    for moves, convert in ((floats, np.asarray), (fractions, numbers)):
        np.testing.assert_allclose(moves.expect(convert(values)).astype(float), matrix @ values, 1e-14)
        np.testing.assert_allclose(moves.inflow(convert(flow)).astype(float), flow @ matrix, 1e-14)
        assert (moves.highest(labels) == np.where(matrix > 0, labels, -1).max(axis=1)).all()
        best, rows = convert(np.zeros(n)), np.zeros(n, np.intp)
        moves.backup(convert(flow), convert(values), 1, best, rows)
        q = flow + matrix @ values
        assert rows.tolist() == [max(np.flatnonzero(floats.state == state), key=q.__getitem__) for state in range(n)]
        np.testing.assert_allclose(best.astype(float), q[rows], 1e-14)


def test_shared_rows_are_not_taken_for_all_entries_in_order():
    begins, targets, chances = np.array([2, 2]), np.array([0, 1, 0, 1]), np.array([0.5, 0.5, 0.25, 0.75])
    moves = Transitions(begins, begins + 2, targets, chances, None, np.arange(2), 2, Arithmetic(), SINGLE_PROCESS)
    assert moves.expect(np.array([0.0, 1.0])).tolist() == [0.75, 0.75]


def test_a_long_sum_is_rounded_once():
    amounts = np.append(1.0, np.full(100_000, 2.0**-54))
    assert Arithmetic().add_up_closely(np.zeros(len(amounts), int), amounts, 1)[0] == 1 + 100_000 * 2.0**-54


@pytest.mark.parametrize("limited", [False, True])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_no_fraction_is_ever_turned_into_a_float(monkeypatch, criterion, limited):
    mdp = model(criterion, 9)
    limits = {"use": binding_limit(mdp, criterion)[0]} if limited else {}
    if limited and isinstance(criterion, Horizon):
        limits["each"] = each_period(expected("use")) <= 0.6
    solution = solve(mdp, criterion, limits=limits)
    with monkeypatch.context() as patch:
        patch.setattr(Fraction, "__float__", lambda self: pytest.fail("a fraction met a float"))
        patch.setattr(check, "_passing_tolerance", lambda *numbers: 0.0)
        found = verify(mdp, criterion, solution.proof, limits=limits, exact=True)
    assert solution.certificate.lower <= found.lower and found.upper <= solution.certificate.upper
