"""A ward of 50 beds: when should planned patients be turned away, so that at most 0.5% of emergencies find it full?"""

from lpmdp import MDP, Average, expected, plot, solve

BEDS, EMERGENCIES, PLANNED, STAY = 50, 6, 4, 5  # arrivals are per day, and a stay is in days


def step(s, a):
    full, admitted = s.patients == BEDS, a == "admit"
    yield EMERGENCIES, {"patients": s.patients + ~full}, {"emergencies": 1, "diverted": full}
    yield PLANNED, {"patients": s.patients + admitted}, {"postponed": ~admitted}
    yield s.patients / STAY, {"patients": s.patients - 1}, {}


ward = MDP.from_variables(
    step,
    states={"patients": range(BEDS + 1)},
    actions=["admit", "postpone"],
    allowed=lambda s, a: (s.patients < BEDS) | (a == "postpone"),
    metrics={"beds": lambda s: s.patients},
    rates=True,
)
diverted = expected("diverted") / expected("emergencies")
plan = solve(ward, Average(), minimize="postponed", limits={"diverted": diverted <= 0.005})
print(plan)
print(f"On average {plan.measure('beds'):.1f} beds are in use.")
plot.save(plan, "ward.png")
