import numpy as np
import pytest

from lpmdp import MDP, Discounted, Horizon, ModelError, UnsupportedError, each_period, expected, probability, solve

ONE = MDP.from_pairs([[1.0], [1.0]], [0, 0], [0, 1], [1, 4], metrics={"risk": [0, 1]}, labels={"here": [0]}, start=0)


def test_quantities_combine_linearly():
    quantity = 3 - (np.float64(2) * expected("reward") - expected("risk") / 4) + sum([expected("here")] * 2)
    assert solve(ONE, Discounted(0.5)).measure(quantity) == pytest.approx(3 - 2 * 8 + 2 / 4 + 2 * 2)


def test_two_quantities_compare():
    solution = solve(ONE, Discounted(0.5), limits={"share": expected("risk") <= 0.25 * expected("here")})
    assert solution.objective == pytest.approx(3.5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: 0.1 <= expected("risk") <= 0.5, "lose its floor"),
        (lambda: expected("risk") < 1, "strict"),
        (lambda: expected("risk") <= float("nan"), "finite"),
        (lambda: expected("risk") <= [1, 2], "one finite number"),
        (lambda: expected("risk") * expected("risk"), "factor"),
        (lambda: each_period(probability("here")), "each_period"),
        (lambda: probability([1, 2]), "takes a name"),
        (lambda: Discounted(1), "Total"),
        (lambda: Discounted(-0.1), "from 0"),
        (lambda: Horizon(2.5), "whole number"),
        (lambda: solve(ONE, 0.9), "not a criterion"),
        (lambda: solve(ONE, Discounted(0.5), maximize="rewrad"), "Did you mean 'reward'"),
        (lambda: solve(ONE, Discounted(0.5), maximize="risk", minimize="risk"), "not both"),
        (lambda: solve(ONE, Discounted(0.5), method="value_iterations"), "Did you mean 'value_iteration'"),
        (lambda: solve(ONE, Discounted(0.5), limits=[expected("risk") <= 1, expected("risk") >= 0]), "Two limits"),
        (lambda: solve(ONE, Discounted(0.5), limits=["risk <= 1"]), "not a limit"),
        (lambda: solve(ONE, Horizon(3), limits=[each_period("risk") <= [1, 1]]), "2 bounds for 3 periods"),
        (lambda: solve(ONE, Horizon(3, terminal_values={"rewards": [1]})), "Did you mean 'reward'"),
    ],
)
def test_bad_questions(make, words):
    with pytest.raises(ModelError, match=words):
        make()


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"maximize": probability("here")}, "understate"),
        ({"limits": [each_period("risk") <= 1]}, "Horizon"),
        ({"limits": [expected("risk") <= 1], "method": "value_iteration"}, "cannot take limits"),
    ],
)
def test_unsupported_questions(question, words):
    with pytest.raises(UnsupportedError, match=words):
        solve(ONE, Discounted(0.5), **question)
