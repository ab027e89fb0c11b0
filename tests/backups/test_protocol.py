"""A new backup needs only the protocol: policy iteration runs unchanged on a soft one and on a worst-case one."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import entr, logsumexp, softmax

from lpmdp import MDP, UnsupportedError
from lpmdp.backends import size
from lpmdp.backups.protocol import Backup, Residual
from lpmdp.bellman.compiled import bellman_for
from lpmdp.dp.policy_iteration import policy_iteration
from lpmdp.dp.stopping import StoppingRule
from lpmdp.model.dynamics import Dynamics
from lpmdp.policy.rule import DecisionRule
from lpmdp.tolerances import NOISE

STATES, ACTIONS, DISCOUNT = 12, 3, 0.9
METHODS = ["auto", "policy_iteration", "value_iteration", "modified_policy_iteration"]


class LogSumExp(Backup):
    """``T v = temperature * log(sum(exp(q / temperature)))``. A policy is a table of probabilities."""

    def __init__(self, bellman, reward, temperature):
        self.bellman, self.reward, self.temperature = bellman, reward, temperature

    def improve(self, values, current, slack):
        q = self.reward + self.bellman.expect(values).reshape(STATES, ACTIONS)
        policy = softmax(q / self.temperature, axis=1)
        changes = STATES if current is None else np.count_nonzero(np.abs(policy - current).max(axis=1) > 1e-6)
        backed_up = self.temperature * logsumexp(q / self.temperature, axis=1)
        return policy, Residual(backed_up - values, 4 * NOISE * np.abs(backed_up), changes)

    def reward_of(self, policy):
        return (policy * self.reward + self.temperature * entr(policy)).sum(axis=1)

    def system_of(self, policy):
        rule = DecisionRule.proportional(np.arange(policy.size), policy.ravel(), self.bellman.dynamics.pair_state)
        return self.bellman.for_rule(rule).policy_system(np.arange(STATES))


class Contaminated(Backup):
    """With probability ``risk`` nature picks the worst next state. A policy is the pairs played, and that state."""

    def __init__(self, bellman, reward, risk):
        self.bellman, self.reward, self.risk = bellman, reward.ravel(), risk

    def improve(self, values, current, slack):
        q = self.reward + (1 - self.risk) * self.bellman.expect(values) + self.risk * DISCOUNT * values.min()
        choice, worst = self.bellman.best(q), values.argmin()
        changes = STATES if current is None or worst != current[1] else np.count_nonzero(choice != current[0])
        return (choice, worst), Residual(q[choice] - values, 4 * NOISE * np.abs(q[choice]), changes)

    def reward_of(self, policy):
        return self.reward[policy[0]]

    def system_of(self, policy):
        chain = (1 - self.risk) * self.bellman.dynamics.matrix[policy[0]].toarray()
        chain[:, policy[1]] += self.risk
        dynamics = Dynamics(sp.csr_array(chain), np.arange(STATES + 1))
        return bellman_for(dynamics, DISCOUNT).policy_system(np.arange(STATES))


@pytest.fixture(params=["numpy", "compiled"])
def model(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(size, "SMALL_STATES", 0)
    rng = np.random.default_rng(0)
    transitions, reward = rng.dirichlet(np.full(STATES, 0.3), (STATES, ACTIONS)), rng.normal(size=(STATES, ACTIONS))
    return bellman_for(MDP.from_arrays(transitions, reward).dynamics, DISCOUNT), transitions, reward


def solved(backup, method):
    return policy_iteration(backup, StoppingRule(method, tolerance=1e-10), np.zeros(STATES))


def fixed_point(operator):
    values = np.zeros(STATES)
    for _ in range(400):
        values = operator(values)
    return values


@pytest.mark.parametrize("method", METHODS)
def test_a_soft_backup_against_its_closed_form(model, method):
    bellman, _, reward = model
    same_everywhere = np.tile(reward[0], (STATES, 1))
    outcome = solved(LogSumExp(bellman, same_everywhere, 0.5), method)
    assert outcome.values == pytest.approx(0.5 * np.log(np.exp(reward[0] / 0.5).sum()) / (1 - DISCOUNT), rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_soft_backup_against_brute_force(model, method):
    bellman, transitions, reward = model
    expected = fixed_point(lambda v: 0.5 * np.log(np.exp((reward + DISCOUNT * transitions @ v) / 0.5).sum(axis=1)))
    assert solved(LogSumExp(bellman, reward, 0.5), method).values == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_worst_case_backup_against_brute_force(model, method):
    bellman, transitions, reward = model
    expected = fixed_point(lambda v: (reward + DISCOUNT * (0.8 * transitions @ v + 0.2 * v.min())).max(axis=1))
    assert solved(Contaminated(bellman, reward, 0.2), method).values == pytest.approx(expected, rel=1e-9)


def test_newtons_method_takes_far_fewer_rounds_than_value_iteration(model):
    backup = LogSumExp(model[0], model[2], 0.5)
    assert 2 * solved(backup, "policy_iteration").rounds < solved(backup, "value_iteration").rounds


def test_a_backup_without_a_sweep_refuses_gauss_seidel(model):
    with pytest.raises(UnsupportedError, match="value_iteration"):
        solved(LogSumExp(model[0], model[2], 0.5), "gauss_seidel")
