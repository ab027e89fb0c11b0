from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

from lpmdp.knapsack import Assignment, Knapsack, NoAssignment, solve_knapsack
from lpmdp.knapsack.core import make_feasible
from lpmdp.knapsack.problem import apportion
from lpmdp.knapsack.relaxation import relax
from lpmdp.lp import highs
from lpmdp.model.fleet import Units


def problem(seed, classes, rows, units):
    """Whole usages of both signs, so that bounds are often met exactly, or cannot be."""
    rng = np.random.default_rng(seed)
    state = np.sort(np.append(np.arange(classes), rng.integers(classes, size=units - classes)))
    members = Units(state, rng.integers(1, 4, units).astype(float), rng.integers(1, 3, units))
    offsets = np.append(0, rng.integers(1, 4, classes).cumsum())
    usage = rng.integers(-2, 6, (rows, offsets[-1])).astype(float)
    some = usage[:, rng.integers(offsets[state], offsets[state + 1])] @ members.mass
    bounds = some - rng.integers(0, 3, rows)
    if rows > 1 and seed % 2:  # an equality
        usage[1], bounds[1] = -usage[0], -bounds[0]
    return Knapsack(members, offsets, rng.normal(size=offsets[-1]) + usage[0], usage, bounds)


def checked(knapsack, assignment):
    """The value of an assignment that gives each unit an option of its own, within the bounds."""
    row, option, count = assignment
    assert (knapsack.owner[option] == knapsack.units.state[row]).all() and (count > 0).all()
    assert (np.bincount(row, count) == knapsack.units.count).all()
    mass = knapsack.units.size[row] * count
    assert (knapsack.usage[:, option] @ mass <= knapsack.bounds + 1e-9).all()
    return knapsack.value[option] @ mass


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_against_enumeration(rows):
    found = set()
    for seed in range(60):
        knapsack = problem(seed, 3, rows, 4)
        state, size = (array.repeat(knapsack.units.count) for array in knapsack.units[:2])
        every = np.array(list(product(*(range(*knapsack.offsets[c : c + 2]) for c in state))))
        allowed = (knapsack.usage[:, every] @ size <= knapsack.bounds[:, None]).all(axis=0)
        found.add(allowed.any())
        if not allowed.any():
            with pytest.raises(NoAssignment) as caught:
                solve_knapsack(knapsack)
            assert caught.value.proven
            continue
        assignment, prices = solve_knapsack(knapsack)
        room = 1e-3 * prices @ np.abs(knapsack.usage).max(axis=1) * size.sum()
        assert checked(knapsack, assignment) >= (knapsack.value[every[allowed]] @ size).max() - room - 1e-9
    assert found == {True, False}


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_many_units_come_near_the_relaxation_which_is_optimal(seed, rows):
    knapsack = problem(seed, 40, rows, 3000)
    mass, sums = knapsack.mass[knapsack.owner], knapsack.owner == np.arange(40)[:, None]
    best = -linprog(-mass * knapsack.value, mass * knapsack.usage, knapsack.bounds, sums, np.ones(40)).fun
    shares, prices = relax(knapsack)
    assert shares @ (mass * knapsack.value) == pytest.approx(best)
    score = knapsack.value - prices @ knapsack.usage
    assert knapsack.mass @ score[knapsack.best(score)] + prices @ knapsack.bounds == pytest.approx(best)
    assert checked(knapsack, solve_knapsack(knapsack)[0]) == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize(("budget", "best"), [(990, 990), (1010, 1510), (5990, 6490)])
def test_one_huge_unit_among_small_ones(budget, best):
    """The huge one gains 1.5 for each unit of budget, and the others 1."""
    sizes = np.append(1000, np.random.default_rng(0).uniform(0.5, 1.5, 10_000))
    units = Units(np.append(0, np.ones(10_000, int)), sizes, np.ones(10_001, int))
    usage, bounds = np.array([[0.0, 1, 0, 1]]), np.array([budget], float)
    knapsack = Knapsack(units, np.array([0, 2, 4]), np.array([0, 1.5, 0, 1]), usage, bounds)
    assert checked(knapsack, solve_knapsack(knapsack)[0]) == pytest.approx(best, abs=0.6)


def test_shares_are_by_size_to_the_nearest_unit():
    units = Units(np.array([0, 0, 4]), np.array([3.0, 1, 1]), np.array([2, 4, 10**9]))
    found = apportion(units, np.array([0, 0, 0, 4, 4]), np.array([0.69, 0, 0.31, 0.25, 0.75]))
    assert list(zip(*found)) == [(0, 0, 2), (1, 0, 1), (1, 2, 3), (2, 3, 25 * 10**7), (2, 4, 75 * 10**7)]


def test_many_small_units_make_way_for_a_large_one():
    """All the small ones gain 1.1 for each unit of budget but leave most of it. The large one needs nearly all."""
    sizes = np.append(990, np.linspace(1.5, 0.5, 200))
    units = Units(np.append(0, np.ones(200, int)), sizes, np.ones(201, int))
    knapsack = Knapsack(
        units, np.array([0, 2, 4]), np.array([0, 1, 0, 1.1]), np.array([[0.0, 1, 0, 1]]), np.array([1e3])
    )
    assert checked(knapsack, solve_knapsack(knapsack)[0]) == pytest.approx(1001, abs=1)


@pytest.mark.parametrize(
    ("steps", "bound"), [([0, 6, 10], 10**7 + 1), ([0, 2, 3], 10**7 + 0.5), ([0, 6, 10], 10**7 + 2)]
)
def test_an_equality_on_millions_of_units(steps, bound):
    units, usage = Units(np.array([0]), np.ones(1), np.array([10**7])), np.array([steps, np.negative(steps)], float)
    knapsack = Knapsack(units, np.array([0, 3]), np.array([0, 1, 3.0]), usage, np.array([bound, -bound], float))
    if bound % 2 == 0:
        checked(knapsack, solve_knapsack(knapsack)[0])
    else:
        with pytest.raises(NoAssignment) as caught:
            solve_knapsack(knapsack)
        assert caught.value.proven and caught.value.rows.all()


def test_small_units_move_in_lots_to_make_up_for_a_large_one():
    """Only the large one can reach the floor on the second row, and then 100,000 small ones must give way."""
    units = Units(np.array([0, 1]), np.array([1e5, 1]), np.array([1, 10**6]))
    usage, bounds = np.array([[0.0, 1, 0, 1], [0, -1, 0, 0]]), np.array([5e5, -1])
    knapsack = Knapsack(units, np.array([0, 2, 4]), np.array([0, 0, 0, 1.0]), usage, bounds)
    start = Assignment(np.array([0, 1, 1]), np.array([0, 2, 3]), np.array([1, 500_000, 500_000]))
    assert checked(knapsack, make_feasible(knapsack, start, np.zeros(4), 100)) == pytest.approx(4e5, abs=200)


@pytest.mark.parametrize(("failures", "status"), [(1, "Unknown"), (1, "Infeasible"), (2, "Unknown")])
def test_the_relaxation_is_optimal_even_if_a_first_attempt_fails(monkeypatch, failures, status):
    units, usage = Units(np.array([0]), np.ones(1), np.array([100])), np.eye(3)[1:]
    knapsack = Knapsack(units, np.array([0, 3]), np.array([0, 1.0, 2]), usage, np.array([30.0, 20]))
    solve, left = highs.solve, [status] * failures

    def failing(*arguments, **options):
        outcome = solve(*arguments, **options)
        return outcome._replace(status=left.pop()) if left else outcome

    monkeypatch.setattr(highs, "solve", failing)
    shares, prices = relax(knapsack)
    assert shares == pytest.approx([0.5, 0.3, 0.2]) and prices == pytest.approx([1, 2]) and not left
