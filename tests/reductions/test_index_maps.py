"""Each reduction's index maps agree with its inverses, and pricing agrees with the flow LP."""

import numpy as np
import pytest
from exact import KINDS, random_case

from lpmdp import MDP, Average, Discounted, Horizon, LpmdpError, Total, expected
from lpmdp.dp.stopping import StoppingRule
from lpmdp.formulations import formulation_of
from lpmdp.question import ask


def posed_lps(kind):
    for seed in range(40):
        case = random_case(seed, kind, limits=seed % 2)
        question = ask(case.mdp, **case.question)
        try:
            yield formulation_of(case.criterion).pose(question, question.limits)
        except LpmdpError:  # the graph shows that the question has no answer
            continue


def assert_maps_match_inverses(lp):
    reduction = lp.reduction
    pairs, flow = reduction.pair_to_product, 1.0 + np.arange(len(lp.pair_state))
    lifted = reduction.lift_flow(flow).ravel()
    assert (lifted[pairs[pairs >= 0]] == flow[pairs >= 0]).all() and lifted.sum() == flow[pairs >= 0].sum()

    states, values = reduction.state_from_product, 1.0 + np.arange(len(lp.start))
    solved = states >= 0
    change = reduction.lift_values(values)[solved] - reduction.lift_values(0 * values)[solved]
    assert change == pytest.approx(values[states[solved]]) and solved.sum() == len(values)


@pytest.mark.parametrize("kind", KINDS)
def test_the_maps_match_the_inverses(kind):
    lps = list(posed_lps(kind))
    assert len(lps) > 10
    for lp in lps:
        assert_maps_match_inverses(lp)


@pytest.mark.parametrize("kind", KINDS)
def test_the_flow_of_a_priced_rule_earns_its_values(kind):
    for lp in (lp for lp in posed_lps(kind) if len(lp.rows) == 1):
        rule, values, _ = lp.pricing.optimise(lp.pricing.reward([1.0]), StoppingRule())
        assert lp.totals(rule.pairs, lp.visits(rule))[0][0] == pytest.approx(lp.at_start(values), abs=1e-8)
        assert lp.pricing.measure(rule)[0] == pytest.approx(lp.at_start(values), abs=1e-8)


@pytest.mark.parametrize("criterion", [Discounted(0.9), Horizon(3), Total(), Average()], ids=str)
def test_a_lifted_rule_avoids_the_banned_pair(criterion):
    rows = [[0, 1, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1]]
    mdp = MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], [5, 1, 0, 0], labels={"pit": [1]}, start=0)
    question = ask(mdp, "reward", limits=[expected("pit") <= 0])
    lp = formulation_of(criterion).pose(question, question.limits)
    assert [limit.row for limit in lp.ban.limits] == [1]
    assert_maps_match_inverses(lp)
    rule = lp.pricing.optimise(lp.pricing.reward([1.0]), StoppingRule()).rule
    assert lp.reduction.lift_rule(rule).pairs[0] == 1


def test_a_stay_action_has_no_pair_and_an_infinite_state_no_number():
    rows = [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1]]
    mdp = MDP.from_pairs(rows, [0, 0, 1, 2], [0, 1, 0, 0], [0, 1, 1, -1], start=0)
    reduction = formulation_of(Total()).pose(ask(mdp, "reward")).reduction
    assert reduction.pair_to_product.tolist() == [-1]
    assert reduction.state_from_product.tolist() == [0, -1, -1]
    assert reduction.lift_values(np.zeros(1)).tolist() == [0, np.inf, -np.inf]
