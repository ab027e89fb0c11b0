"""A fault in the solvers must cost an answer, never make a false one: the checker shares none of their code."""

from dataclasses import replace

import numpy as np
import pytest
from questions import CRITERIA, binding_limit, model

from lpmdp import MDP, Average, ConvergenceError, Horizon, Total, certify, expected, probability, solve
from lpmdp.bellman.reference import BellmanOperator
from lpmdp.formulations import formulation_of
from lpmdp.graph.analysis import Graph
from lpmdp.model.dynamics import Dynamics
from lpmdp.reductions.product import ProductMDP


def caught(mdp, criterion, **question):
    with pytest.raises(ConvergenceError, match=r"No answer could be certified|It seems that no policy"):
        solve(mdp, criterion, **question)


def plant(monkeypatch, owner, name, fault):
    """Passes what a method returns through ``fault``."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments, **options: fault(original(*arguments, **options)))


def corridor():
    """Moves between 0 and 1 are free. State 0 can end for 1. State 1 can earn 0.75, and ends half the time."""
    rows = [[0, 0, 1], [0, 1, 0], [1, 0, 0], [0.5, 0, 0.5], [0, 0, 1]]
    return MDP.from_pairs(rows, [0, 0, 1, 1, 2], [0, 1, 0, 1, 0], [1, 0, 0, 0.75, 0], terminal=[2], start=0)


def test_a_reduction_that_changes_a_probability(monkeypatch):
    assert solve(corridor(), Total()).objective == pytest.approx(1.5)
    plant(monkeypatch, Dynamics, "select", lambda part: replace(part, stored=0.999 * part.matrix))
    caught(corridor(), Total())


def test_a_reduction_that_drops_the_best_pair(monkeypatch):
    rows = [[1, 0, 0], [0, 0, 1], [0, 1, 0], [0, 0, 1], [0, 0, 1]]
    mdp = MDP.from_pairs(rows, [0, 0, 0, 1, 2], [0, 1, 2, 0, 0], [-1, -5, -1, -1, 0], labels={"end": [2]}, start=0)
    assert solve(mdp, Total(until="end")).objective == pytest.approx(-2)
    plant(monkeypatch, Graph, "almost_surely", lambda pairs: pairs & (np.arange(len(pairs)) != 2))
    caught(mdp, Total(until="end"))


def test_a_reduction_that_finds_no_way_to_the_label(monkeypatch):
    mdp = corridor().replace(labels={"end": [2]})
    plant(monkeypatch, Graph, "almost_surely", np.zeros_like)
    caught(mdp, Total(until="end"))


def test_a_product_that_forgets_an_event(monkeypatch):
    mdp = MDP.from_pairs([[0.5, 0.5], [1, 0], [1, 0]], [0, 0, 1], [0, 1, 0], [1, 0, 0], labels={"hit": [1]}, start=0)
    monkeypatch.setattr(ProductMDP, "_may_recur", lambda self, event: False)
    caught(mdp, Horizon(4), limits=[probability("hit") <= 0.6])


def test_end_components_that_are_wrong(monkeypatch):
    mdp = MDP.from_pairs([[1, 0], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0], [3, 0, 1], start=0)
    assert solve(mdp, Average()).objective == pytest.approx(3)

    def without_the_first(found):
        classes, inside = found
        return (np.array([-1, 0]), np.array([False, False, True])) if len(inside) == 3 else (classes, inside)

    plant(monkeypatch, Graph, "end_components", without_the_first)
    caught(mdp, Average())


def test_a_lift_that_never_leaves_a_component(monkeypatch):
    lifted = formulation_of(Total()).pose(solve(model(Total(), 12), Total()).question).reduction
    plant(monkeypatch, type(lifted), "lift_rule", lambda rule: replace(rule, pairs=np.array([1, 2, 4])))
    caught(corridor(), Total())


@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_a_lift_that_changes_one_action(monkeypatch, criterion):
    mdp = model(criterion, 12)
    limits = binding_limit(mdp, criterion)
    solution = solve(mdp, criterion, limits=limits)
    state = solution.occupancy.reshape(-1, 12, 3)[0].sum(axis=1)[:6].argmax()

    def changed(rule):
        pairs = rule.pairs.copy()
        own = rule.states == state
        pairs[own] = np.sort(3 * state + (pairs[own] + 1) % 3)
        return replace(rule, pairs=pairs)

    plant(monkeypatch, type(formulation_of(criterion).pose(solution.question).reduction), "lift_rule", changed)
    caught(mdp, criterion, limits=limits)


@pytest.mark.parametrize("criterion", [CRITERIA[0], *CRITERIA[2:]], ids=repr)
@pytest.mark.parametrize("n", [12, 1500], ids=["numpy", "compiled"])
def test_kernels_that_all_misread_the_matrix_alike(monkeypatch, criterion, n):
    """The solvers then agree with each other, and with their own error bounds."""
    mdp, build = model(criterion, n), BellmanOperator.__init__

    def misreading(self, dynamics, *rest):
        moved = dynamics.matrix.copy()
        moved.indices = (moved.indices + (moved.indices == 0)).astype(np.int32)  # state 0 is read as state 1
        build(self, replace(dynamics, stored=moved), *rest)

    monkeypatch.setattr(BellmanOperator, "__init__", misreading)
    caught(mdp, criterion)


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("criterion", CRITERIA, ids=repr)
def test_a_wrong_price(monkeypatch, criterion, factor):
    mdp = model(criterion, 12)
    limits = binding_limit(mdp, criterion)
    check = certify.Certifier.check
    monkeypatch.setattr(certify.Certifier, "check", lambda self, c: check(self, c._replace(prices=factor * c.prices)))
    caught(mdp, criterion, limits=limits)


def test_a_presolve_that_forbids_too_much(monkeypatch):
    mdp = MDP.from_pairs([[1.0]] * 3, [0, 0, 0], [0, 1, 2], [1, 2, 3], metrics={"risk": [0, 0, 1]}, start=0)
    assert solve(mdp, CRITERIA[0], limits=[expected("risk") <= 0]).objective == pytest.approx(20)
    plant(monkeypatch, Graph, "avoiding", lambda pairs: pairs & (np.arange(len(pairs)) != 1))
    caught(mdp, CRITERIA[0], limits=[expected("risk") <= 0])
