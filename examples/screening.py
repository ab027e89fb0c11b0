"""When to screen for a cancer, from the age of 40 to 99. The figures are illustrative."""

import numpy as np

from lpmdp import MDP, Horizon, expected, plot, solve

onset, dying = 0.0003 * 1.06 ** np.arange(60), 0.001 * 1.1 ** np.arange(60)  # in a year, by age


def step(s, a):
    """``s.years`` have passed since the last test. With each, a hidden tumour is likelier, and likelier to show."""
    well, test, alive = s.health == "well", a == "screen", 1 - dying[s.period] - 0.2 * (s.health == "late")
    found = alive * well * onset[s.period] * np.where(test, 0.7 * (s.years + 1), 0.2 + 0.15 * s.years)
    year = {"qaly": np.where(s.health == "late", 0.6, 0.9) - 0.001 * test, "cost": 400 * test}
    yield 1 - alive, {"health": "dead", "years": 0}, year
    treated = year | {"cost": year["cost"] + np.where(test, 12_000, 45_000)}
    yield found, {"health": np.where(test, "cured", "late"), "years": 0}, treated
    yield alive - found, {"years": np.minimum(s.years + 1, 9) * well * ~test}, year


states = {"health": ["well", "cured", "late", "dead"], "years": range(10)}
rules = {"valid": lambda s: (s.health == "well") | (s.years == 0), "terminal": lambda s: s.health == "dead"}
cohort = MDP.from_variables(step, states=states, actions=["wait", "screen"], periods=60, start=("well", 0), **rules)
benefit = 30_000 * expected("qaly") - expected("cost")
plan = solve(cohort, Horizon(60, discount={"cost": 0.96, "qaly": 0.985}), maximize=benefit)
print(plan, f"{plan.measure('qaly'):.3f} QALYs at a cost of {plan.measure('cost'):,.0f}", sep="\n")
plot.policy(plan, x="period", y="years", where={"health": "well"}).figure.savefig("screening.png")
