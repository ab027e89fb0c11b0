import re

import numpy as np
import pytest

from lpmdp import MDP, Average, Discounted, Horizon, evaluate, expected, solve
from lpmdp.solution.page import Page
from lpmdp.solution.thresholds import rule_section


def told(policy, actions=("a", "b", "c"), criterion=None, top=11, **options):
    """The rule of a policy in a model that moves to any ``x`` up to ``top``."""

    def step(s, a):
        for x, y in np.ndindex(top + 1, 3):
            yield 1 / (3 * top + 3), {"x": x, "y": y}, {"reward": 0}

    mdp = MDP.from_variables(step, states={"y": range(3), "x": range(11, -1, -1)}, actions=list(actions), **options)
    return Page([rule_section(evaluate(mdp, policy, criterion or Discounted(0.5)))]).text()


def test_a_window_in_one_variable():
    text = told(lambda s: "ab"[4 <= s.x < 8])
    assert text == "Rule: a if x <= 3, b if 4 <= x <= 7, a if x >= 8\n  This holds in every state."


def test_a_rule_claims_only_the_states_for_which_it_is_true():
    def policy(s):
        return "ab"[s.x > 2 if s.x < 7 else (s.x + s.y) % 2]

    assert told(policy) == ""
    assert told(policy, top=6, start=(0, 0)).endswith("x >= 3\n  This holds in every state that the policy reaches.")


def test_states_without_a_choice_are_set_aside():
    text = told(lambda s: "ab"[s.x > 5 and s.x % 2], allowed=lambda s, a: (a == "a") | (s.x % 2 == 1))
    assert text == "Rule: a if x <= 5, b if x >= 7\n  This holds in every state that has a choice."


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (lambda s: (9 - s.x) * (s.x <= 4), "9 - x if x <= 4, and otherwise 0\n"),
        (lambda s: (9 - s.x - s.y) * (s.x + s.y <= 6), "9 - (y + x) if y + x <= 6, and otherwise 0\n"),
        (lambda s: (9 - s.x) * (s.x < 2 * s.y), "by y\n  y      s  S\n  0  never\n  1      1  9\n  2      3  9\n"),
    ],
)
def test_order_up_to_rules(policy, rule):
    assert rule in told(policy, range(10))


def test_what_is_nearly_an_order_up_to_rule_is_not_called_one():
    assert told(lambda s: (9 - s.x - (s.x == 2)) * (s.x <= 4), range(10)) == ""


def test_a_threshold_in_the_period():
    assert "a if period <= 4, b if period >= 5\n" in told(lambda s, t: "ab"[t > 4], criterion=Horizon(8))


@pytest.mark.parametrize("seed", range(20))
def test_a_rule_that_is_read_back_plays_the_policy(seed):
    rng = np.random.default_rng(seed)
    table = (np.arange(12) >= rng.integers(12, size=(3, 1))).astype(int)
    table[rng.random((3, 12)) < 0.02 * (seed % 4)] = 2
    lines = re.findall(r"^  (\d)  (.*)$", told(lambda s: "abc"[table[s.y, s.x]]), re.MULTILINE)
    assert len(lines) == 3 or seed % 4
    for y, line in lines:
        clauses = [clause.split(" if ") for clause in re.sub(r"always (\w)", r"\1 if 1", line).split(", ")]
        played = [
            [action for action, test in clauses if eval(test.replace(" = ", " == "), {"x": x})] for x in range(12)
        ]
        assert played == [["abc"[action]] for action in table[int(y)]]


def test_the_summary_names_the_randomised_threshold():
    def step(s, a):
        paid = {"delay": s.jobs, "admitted": a == "admit"}
        yield 0.4, {"jobs": s.jobs + (a == "admit")}, paid
        yield 0.6, {"jobs": np.maximum(s.jobs - 1, 0)}, paid

    options = {"actions": ["admit", "refuse"], "allowed": lambda s, a: (s.jobs < 9) | (a == "refuse"), "start": 0}
    queue = MDP.from_variables(step, states={"jobs": range(10)}, **options)
    text = str(solve(queue, Average(), minimize="delay", limits=[expected("admitted") >= 0.9]))
    # Admitting below k does so 1 - r**k * (1 - r) / (1 - r**(k + 1)) of the time, for r = 2 / 3: 0.877 and 0.924.
    assert "Rule: admit if jobs <= 2, refuse if jobs >= 4\n" in text
    assert "except that it randomises at (jobs=3)" in text
    assert "from state (jobs=0)" in text


def test_each_variable_of_the_action_has_its_own_rule():
    actions = {"order": range(10), "price": ["low", "high"]}
    mdp = MDP.from_variables(lambda s, a: [(1, {}, 0)], states={"x": range(12)}, actions=actions)

    def policy(s):
        order = (9 - s.x) * (s.x <= 4)
        return {(0, "low"): 0.5, (0, "high"): 0.5} if s.x == 7 else (order, "low" if s.x > 7 else "high")

    assert Page([rule_section(evaluate(mdp, policy, Discounted(0.5)))]).text().splitlines() == [
        "Rule for order: it is 9 - x if x <= 4, and otherwise 0",
        "  This holds in every state.",
        "Rule for price: high if x <= 6, low if x >= 8",
        "  This holds in every state, except that it randomises at (x=7).",
    ]
