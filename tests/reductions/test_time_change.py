"""Rates and semi-Markov averages, against closed forms and against every policy in fractions."""

import math
import pickle
import random
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from exact import closed_classes, eliminate, shares, simplex

import lpmdp
from lpmdp import MDP, Average, Discounted, Horizon, Total, evaluate, expected, probability, solve, verify
from lpmdp.backends import size

KINDS = ("average", "discounted", "per", "until")
NAMES = ("gain", "use")


class Events:
    """A random model with rates, which is often multichain, and its exact values."""

    def __init__(self, seed, spread):
        rng = self.rng = random.Random(seed)
        self.kind, self.n = KINDS[seed % 4], rng.randint(2, 4)
        self.pairs = [(state, action) for state in range(self.n) for action in range(rng.choice([1, 2, 2, 3]))]
        self.events, self.accruals = {}, {}
        for pair in self.pairs:
            targets = rng.choices(range(self.n), k=rng.randint(1, 3)) + [self.n] * (self.kind == "until")
            rates = [10 ** rng.uniform(-spread, spread) for _ in targets]
            lumps = [
                {"gain": rng.randint(-1, 2), "use": rng.choice([0, 0, 1]), "days": 1 + rng.random()} for _ in rates
            ]
            self.events[pair] = list(zip(rates, targets, lumps))
            self.accruals[pair] = {"gain": rng.uniform(-2, 2), "use": rng.choice([0, 1, 3]), "time": 1}
        self.criterion = {
            "average": Average(),
            "discounted": Discounted(rng.choice([0.5, 0.9, 0.999])),
            "per": Average(per="days"),
            "until": Total(until="end"),
        }[self.kind]
        self.mdp = MDP.from_function(
            lambda *pair: self.events[pair],
            actions=lambda state: [action for own, action in self.pairs if own == state],
            states=range(self.n + 1),
            start=0,
            terminal=[self.n],
            labels={"end": [self.n]},
            metrics={name: {pair: own[name] for pair, own in self.accruals.items()} for name in NAMES},
            rates=True,
        )

    def value(self, chances, name):
        """From state 0, if each pair is drawn with these chances at each decision."""
        interest = Fraction(-math.log(self.criterion.discount)) if self.kind == "discounted" else 0
        chain, earned, spent = [{} for _ in range(self.n + 1)], [0] * (self.n + 1), [0] * (self.n + 1)
        for pair, chance in zip(self.pairs, chances):
            state, events = pair[0], [(Fraction(rate), *rest) for rate, *rest in self.events[pair]]
            weight = chance / (sum(rate for rate, _, _ in events) + interest)
            for rate, target, _ in events if chance else ():
                chain[state][target] = chain[state].get(target, 0) + weight * rate
            for totals, key in ((earned, name), (spent, "days" if self.kind == "per" else "time")):
                lumps = sum(rate * Fraction(paid.get(key, 0)) for rate, _, paid in events)
                totals[state] += weight * (Fraction(self.accruals[pair].get(key, 0)) + lumps)
        if self.kind in ("discounted", "until"):
            return eliminate(chain, earned)[0]
        gains = {}
        for members in closed_classes(chain)[1]:
            visits = shares(chain, members).items()
            gains |= dict.fromkeys(
                members, sum(p * earned[s] for s, p in visits) / sum(p * spent[s] for s, p in visits)
            )
        return eliminate(
            [{} if s in gains else row for s, row in enumerate(chain)], [gains.get(s, 0) for s in range(5)]
        )[0]

    def points(self):
        choices = product(*([pair for pair in self.pairs if pair[0] == state] for state in range(self.n)))
        return [[self.value([Fraction(pair in chosen) for pair in self.pairs], n) for n in NAMES] for chosen in choices]

    def earned(self, policy, name):
        if isinstance(policy, lpmdp.Mixture):
            return sum(
                Fraction(weight) * self.earned(part, name) for weight, part in zip(policy.weights, policy.policies)
            )
        chances = [Fraction(policy[state].get(action, 0)) for state, action in self.pairs]
        sums = [sum(map(Fraction, policy[state].values())) for state, _ in self.pairs]
        return self.value([chance / total for chance, total in zip(chances, sums)], name)


def judge(seed, spread):
    model = Events(seed, spread)
    points, limited = model.points(), seed // 4 % 3 > 0
    cap = float(sum(use for _, use in model.rng.choices(points, k=2)) / 2) * 1.001
    rows = [([1] * len(points), 1), ([-1] * len(points), -1), *[([use for _, use in points], cap)] * limited]
    optimum = simplex([gain for gain, _ in points], rows)
    question = {"maximize": "gain", "limits": [expected("use") <= cap] * limited}
    method = model.rng.choice(["auto", "auto", "dual_lp", "primal_lp"])
    solution = solve(model.mdp, model.criterion, **question, method=method)
    gain, use = (model.earned(solution.policy, name) for name in NAMES)
    stored = 1e-13 * max(abs(value) for values in points for value in values)  # the model keeps rounded means
    assert abs(gain - Fraction(solution.objective)) <= solution.certificate.gap + stored
    assert optimum <= solution.certificate.bound + stored and (not limited or use <= cap * (1 + 2e-9))
    assert solution.objective == pytest.approx(float(optimum), rel=1e-7, abs=1e5 * stored)
    assert solution.measure("use") == pytest.approx(float(use), rel=1e-8, abs=stored)
    certificate = verify(model.mdp, model.criterion, solution.proof, **question, exact=True)
    assert certificate.lower - Fraction(stored) <= gain <= certificate.upper + Fraction(stored)


@pytest.mark.parametrize("spread", [1, 3])
@pytest.mark.parametrize("compiled", [False, True])
def test_against_every_policy(monkeypatch, compiled, spread):
    for name in ("SMALL_STATES", "MODEST_STATES") if compiled else ():
        monkeypatch.setattr(size, name, 0)
    for seed in range(36):
        judge(seed + 100 * spread + 1000 * compiled, spread)


def workshop():
    """A job takes an hour on average, or a third of that at a cost in power. The next comes after half an hour."""

    def step(state, action):
        yield (
            {"slow": 1, "quick": 3, "wait": 2}[action],
            "idle" if state == "busy" else "busy",
            {"jobs": state == "busy"},
        )

    return MDP.from_function(
        step,
        actions=lambda state: ["wait"] if state == "idle" else ["slow", "quick"],
        start="busy",
        rates=True,
        metrics={"power": lambda state, action: action == "quick"},
        labels={"working": ["busy"]},
    )


def test_a_policy_is_drawn_at_each_decision_and_the_occupancy_is_a_share_of_time():
    plan = solve(workshop(), Average(), maximize="jobs", limits=[expected("power") <= 0.25])
    assert plan.policy["busy"] == pytest.approx({"slow": 0.25, "quick": 0.75})
    assert plan.pair_occupancy == pytest.approx([0.25, 0.25, 0.5]) and plan.measure("working") == pytest.approx(0.5)
    assert plan.measure("time") == pytest.approx(1) and plan.limits["power"].price == pytest.approx(4 / 3)
    assert pickle.loads(pickle.dumps(plan)).measure("jobs") == pytest.approx(1)
    runs = lpmdp.simulate(plan.mdp, plan.policy, episodes=2000, steps=100, seed=0)
    power = expected("power") / expected("time")
    assert abs(runs.mean(power) - 0.25) < 4 * runs.standard_error(power) < 0.01


def test_the_bias_and_q_are_in_the_metric_s_own_units():
    plan = solve(workshop(), Average(), maximize="jobs")
    # The gain is 6/5. A quick job adds 1 - 6/5 / 3, and the bias has a mean of 0 over time.
    assert plan.bias == pytest.approx([0.36, -0.24]) and plan.pair_q == pytest.approx([-0.44, 0.36, -0.24])
    report = lpmdp.check(plan.mdp, Average(), policy={"busy": "slow", "idle": "wait"}, maximize="jobs")
    assert report.regret == pytest.approx(6 / 5 - 2 / 3) == report.mistakes[0].cost


def test_discounting_is_per_unit_of_time():
    interest, quick = -math.log(0.8), {"busy": "quick", "idle": "wait"}
    cycle = 3 / (3 + interest) * 2 / (2 + interest)
    jobs, power = 3 / (3 + interest) / (1 - cycle), 1 / (3 + interest) / (1 - cycle)
    evaluation = evaluate(workshop(), quick, Discounted(0.8))
    assert [evaluation.measure(name) for name in ("jobs", "power", "time")] == pytest.approx(
        [jobs, power, 1 / interest]
    )
    runs = lpmdp.simulate(workshop(), quick, episodes=4000, steps=200, seed=1, discount=0.8)
    for name, mean in (("jobs", jobs), ("power", power), ("working", power)):
        assert abs(runs.mean(name) - mean) < 4 * runs.standard_error(name) < 0.1 * mean
    assert runs.to_frame().query("state == 'idle'")["duration"].std() == pytest.approx(0.5, rel=0.02)


def test_a_race_of_two_events():
    def step(state, action):
        yield 1, "failed", {}
        yield 3, "done", {}

    labels = {"failed": ["failed"]}
    race = MDP.from_function(step, actions=["go"], start="on", terminal=["failed", "done"], labels=labels, rates=True)
    plan = solve(race, Total(), minimize="time")
    assert (plan.objective, plan.measure(probability("failed")), plan.measure("failed")) == pytest.approx([0.25] * 3)
    for criterion, message in ((Horizon(3), "Average"), (Discounted(0.5), "cannot be discounted")):
        with pytest.raises(lpmdp.UnsupportedError, match=message):
            solve(race, criterion, minimize=probability("failed"))


def test_a_limit_at_the_least_amount_per_unit_of_time_is_met_exactly():
    rates = np.random.default_rng(0).random((30, 2, 30))
    mdp = MDP.from_arrays(rates, np.tile([0, 1], (30, 1)), metrics={"staff": np.tile([3, 4], (30, 1))}, rates=True)
    plan = solve(mdp, Average(), limits=[expected("staff") <= 3])
    assert plan.objective == 0 and plan.policy.actions == [0] * 30


def test_every_tool_works_per_unit_of_time():
    mdp, question = workshop(), {"maximize": "jobs", "limits": [expected("power") <= 0.25]}
    for criterion in (Average(), Discounted(0.9)):
        best = solve(mdp, criterion, **question)
        assert lpmdp.cross_check(mdp, criterion, **question).ok
        assert lpmdp.check(mdp, criterion, policy=best.policy, **question).ok
        program = lpmdp.formulate(mdp, criterion, maximize="jobs")
        extended = program.solve(constraints=[program.expression("power") <= 0.25])
        assert extended.policy["busy"] == pytest.approx(best.policy["busy"], abs=1e-6)
        assert solve(mdp, criterion, **question, deterministic=True).policy["busy"] == {"slow": 1}
    corners = lpmdp.frontier(mdp, Average(), maximize="jobs", against="power").corners
    assert np.array(corners) == pytest.approx(np.array([(0, 2 / 3), (0.4, 1.2)]))


def test_shares_of_time_do_not_pass_for_a_policy():
    question = {"maximize": "jobs", "limits": [expected("power") <= 0.25]}
    proof = solve(workshop(), Average(), **question).proof
    false = replace(proof, policy=(replace(proof.policy[0], probabilities=np.array([0.5, 0.5, 1])),))
    with pytest.raises(lpmdp.ProofError):
        verify(workshop(), Average(), false, **question)


def test_an_average_needs_a_positive_metric_to_divide_by():
    mdp = MDP.from_pairs([[1.0]] * 2, [0, 0], [0, 1], [4, 3], metrics={"days": [2, 0]})
    with pytest.raises(lpmdp.ModelError, match=r"'days' is 0 in state 0.* action 1"):
        solve(mdp, Average(per="days"))
    with pytest.raises(lpmdp.ModelError, match="days"):
        solve(mdp, Average(per="dais"))
    assert solve(mdp.replace(metrics={"days": [2, 1]}), Average(per="days")).objective == pytest.approx(3)
